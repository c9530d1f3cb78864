//! Our end of `softib/switch`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::mutex::lock;
use crate::network::Link;
use crate::sandbox::Sandbox;
use crate::{paths, tool};

/// A running switch. Guest N's cable is in port N.
pub struct Switch {
    process: Mutex<Child>,
    log: File,
}

impl Switch {
    /// Starts the switch, and logs its commands and answers in `dir`.
    pub fn start(sandbox: &Sandbox, dir: &Path, fabric: u8, guests: u8, mtu: u32) -> Result<Self> {
        let program = dir.join("softib-switch");
        if !program.exists() {
            let sources = tool::files(&paths::softib().join("switch"), "c")?;
            tool::compile_c_once(&sources, &program, &[])?;
        }
        let log = File::create(dir.join(format!("switch{fabric}.log")))?;
        let process = sandbox
            .command(&program)
            .args([fabric.to_string(), mtu.to_string()])
            .args((1..=guests).map(|guest| Link { guest, fabric }.tap()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .spawn()?;
        let process = Mutex::new(process);
        let switch = Self { process, log };
        switch.command("show")?;
        Ok(switch)
    }

    /// Returns the switch's state after the command.
    pub fn command(&self, command: &str) -> Result<Value> {
        let mut process = lock(&self.process);
        let input = process.stdin.as_mut().context("no pipe to the switch")?;
        input.write_all(format!("{command}\n").as_bytes())?;
        let output = process.stdout.as_mut().context("no pipe from the switch")?;
        let mut answer = String::new();
        BufReader::new(output).read_line(&mut answer)?;
        write!(&self.log, "$ {command}\n{answer}")?;
        serde_json::from_str(&answer).context("the switch has ended; its log says why")
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        // Waiting closes its input, at which it exits.
        if let Ok(process) = self.process.get_mut() {
            let _ = process.wait();
        }
    }
}
