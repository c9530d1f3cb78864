//! `cargo xtask guest`: one command in one guest.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{Lab, LinkLayer, shell};

use crate::packages;

/// Runs `command` in the current directory, showing its output as it comes.
pub fn run(command: &[String], layer: LinkLayer, limit: Duration) -> Result<()> {
    packages::install(packages::LAB)?;
    let lab = Lab::named("guest").link_layer(layer).boot()?;
    let (dir, command) = (shell::quote(std::env::current_dir()?), shell::join(command));
    let script = format!("cd {dir} && exec {command} </dev/null 2>&1");
    let process = lab.guest(1).spawn("command", &script)?;

    let mut shown = 0;
    let status = wait::within(limit, "the command to finish", || {
        let status = process.status()?;
        io::stdout().write_all(process.new_lines(&mut shown)?.as_bytes())?;
        Ok(match status {
            Some(status) => Check::Done(status),
            None => Check::Pending("--timeout allows more".into()),
        })
    })?;
    // A last line that lacks its newline has not been shown.
    print!(
        "{}",
        process.stdout()?.rsplit('\n').next().unwrap_or_default()
    );
    ensure!(
        status.success(),
        "`{command}` failed in the guest: {status}"
    );
    Ok(())
}
