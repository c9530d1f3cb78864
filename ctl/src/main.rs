//! The operator's tool. docs/operating.md is its manual.

mod check;
mod conf;
mod endpoint;
mod machine;
mod outcome;
mod ping;
mod program;
mod status;
mod umad;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use outcome::{Exit, Printout};

const EXIT_CODES: &str = "\
Exit codes:
  0  All is well
  1  A fault was found
  2  The arguments are wrong
  3  There is nothing to examine: no configuration, or no running daemon
  4  Permission was denied";

/// Checks an RDMA fabric for corosync, and shows what its iba transport is doing
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Arguments {
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Test this node's configuration and RDMA ports, before corosync starts
    Check(check::Options),
    /// Measure loss and latency to the other nodes, which must run this too
    Ping(ping::Options),
    /// Show the state and counters of each running ring (root only)
    Status(status::Options),
}

fn main() -> ExitCode {
    let Arguments { json, command } = Arguments::parse();
    let result = match command {
        Command::Check(options) => check::run(&options, json),
        Command::Ping(options) => ping::run(&options, json),
        Command::Status(options) => status::run(&options, json),
    };
    let printout = result.unwrap_or_else(|stop| {
        if json {
            return Printout::json(&serde_json::json!({ "error": stop.problem }), stop.exit);
        }
        eprintln!("totemiba-ctl: {}", stop.problem);
        Printout {
            text: String::new(),
            exit: stop.exit,
        }
    });
    match io::stdout().write_all(printout.text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            eprintln!("totemiba-ctl: cannot write the output: {error}");
            ExitCode::from(Exit::Fault as u8)
        }
        _ => ExitCode::from(printout.exit as u8),
    }
}
