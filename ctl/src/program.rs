//! Runs other programs, within limits of time and output.

use std::io::{self, ErrorKind, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

/// `corosync -t` resolves every node's name, which can be slow.
const TIME_MAX: Duration = Duration::from_secs(60);
const OUTPUT_BYTES_MAX: u64 = 64 << 20;

pub struct Output {
    pub status: ExitStatus,
    pub text: String,
}

/// The stream to keep. The other is discarded.
pub enum Stream {
    Output,
    Errors,
}

/// A command in English, which is also looked for in sbin.
pub fn command(program: &str) -> Command {
    let mut path = env::var_os("PATH").unwrap_or("/usr/bin".into());
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path).env("LC_ALL", "C");
    command
}

pub fn run(command: &mut Command, stream: Stream) -> io::Result<Output> {
    run_within(command, stream, TIME_MAX)
}

fn run_within(command: &mut Command, stream: Stream, limit: Duration) -> io::Result<Output> {
    let (reader, writer) = io::pipe()?;
    match stream {
        Stream::Output => command.stdout(writer).stderr(Stdio::null()),
        Stream::Errors => command.stderr(writer).stdout(Stdio::null()),
    };
    let mut child = command.stdin(Stdio::null()).spawn()?;
    // The command holds the pipe's other end, and the reader waits until that is closed.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let read = reader.take(OUTPUT_BYTES_MAX + 1).read_to_end(&mut bytes);
        sender.send(read.map(|_| bytes))
    });
    let error = match receiver.recv_timeout(limit) {
        Ok(Ok(bytes)) if bytes.len() as u64 <= OUTPUT_BYTES_MAX => {
            return Ok(Output {
                status: child.wait()?,
                text: String::from_utf8_lossy(&bytes).into(),
            });
        }
        Ok(Ok(_)) => io::Error::other(format!("it printed over {} MiB", OUTPUT_BYTES_MAX >> 20)),
        Ok(Err(error)) => error,
        Err(_) => {
            let reason = format!("it did not end in {} s", limit.as_secs());
            io::Error::new(ErrorKind::TimedOut, reason)
        }
    };
    child.kill()?;
    child.wait()?;
    Err(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_never_ends_or_never_stops_printing_is_ended() {
        let error = |program, argument, limit| {
            let result = run_within(command(program).arg(argument), Stream::Output, limit);
            result.err().unwrap().to_string()
        };
        assert!(error("sleep", "1000", Duration::ZERO).contains("did not end"));
        assert!(error("cat", "/dev/zero", TIME_MAX).contains("over 64 MiB"));
    }
}
