//! Running other programs, with errors that say what failed and where to look.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::paths;

/// How much of a failed command's log goes into the error.
const TAIL_LINES: usize = 40;

/// The cargo that started us, in the workspace root.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(paths::root());
    cargo
}

/// A goal of our own Makefile.
pub fn make(goal: &str) -> Command {
    let mut make = Command::new("make");
    make.current_dir(paths::root())
        .env_remove("DESTDIR")
        .arg(goal);
    make
}

/// Runs `command` with its output on the terminal.
pub fn visibly(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(status.success(), "{} failed: {status}", describe(command));
    Ok(())
}

/// Runs `command` with its output in `target/logs/<log_name>.log`, whose end is shown on failure.
pub fn logged(command: &mut Command, log_name: &str) -> Result<()> {
    let path = paths::log(log_name);
    fs::create_dir_all(path.parent().context("the log has no directory")?)?;
    let log = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let status = command.status().with_context(|| cannot_start(command))?;
    ensure!(
        status.success(),
        "{} failed: {status}\n{}\nThe whole output is in {}",
        describe(command),
        tail(&String::from_utf8_lossy(&fs::read(&path)?)),
        path.display()
    );
    Ok(())
}

/// Runs `command` and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| cannot_start(command))?;
    ensure!(
        output.status.success(),
        "{} failed: {}\n{}",
        describe(command),
        output.status,
        tail(&String::from_utf8_lossy(&output.stderr))
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", describe(command))
}

fn describe(command: &Command) -> String {
    let words: Vec<_> = std::iter::once(command.get_program())
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    format!("`{}`", words.join(" "))
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}
