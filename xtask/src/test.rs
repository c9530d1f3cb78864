//! `cargo xtask test`: every check, the cheapest first.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{c_tests, corosync, header, packages, paths, progress, run};

#[derive(clap::Args)]
pub struct Options {
    /// Only the checks that need no guests and no corosync
    #[arg(long, conflicts_with = "full")]
    quick: bool,
    /// Also the soaks, and every scenario on the newer kernel
    #[arg(long)]
    full: bool,
}

type Step = (&'static str, fn() -> Result<()>);

const QUICK: &[Step] = &[
    ("rustfmt", || cargo("fmt --all --check")),
    ("clippy", clippy),
    ("C header", header::check),
    ("Rust tests", || {
        cargo("test --workspace --exclude totemiba-lab")
    }),
];

const USUAL: &[Step] = &[
    ("layouts with libclang 14", || layouts(14)),
    ("layouts with libclang 19", || layouts(19)),
    ("C tests", || {
        c_tests::run(&c_tests::Options { quick: false })
    }),
    ("corosync", || corosync::build().map(drop)),
    ("lab scenarios", || scenarios("6.1", "")),
];

const FULL: &[Step] = &[
    ("lab scenarios on Linux 6.12", || scenarios("6.12", "")),
    ("simulator soaks", || {
        cargo("test --package totemiba-sim -- --ignored")
    }),
    ("lab soaks", || scenarios("6.1", "--ignored")),
];

pub fn run(options: &Options) -> Result<()> {
    let steps = match options {
        Options { quick: true, .. } => QUICK.to_vec(),
        Options { full: true, .. } => [QUICK, USUAL, FULL].concat(),
        _ => [QUICK, USUAL].concat(),
    };
    let start = Instant::now();
    if options.quick {
        packages::install(packages::LIBRARY)?;
    } else {
        packages::install_all()?;
    }

    let mut summary = Vec::new();
    let outcome = steps.into_iter().try_for_each(|(name, step)| {
        progress::step(name);
        let start = Instant::now();
        let outcome = step();
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        summary.push(format!(
            "{name:<28}{:>6} s  {verdict}",
            start.elapsed().as_secs()
        ));
        outcome.with_context(|| format!("the step \"{name}\" failed"))
    });
    progress::step(format!("Finished after {} s", start.elapsed().as_secs()));
    summary.iter().for_each(progress::note);
    outcome
}

fn cargo_command(arguments: &str) -> Command {
    let mut cargo = run::cargo();
    cargo.args(arguments.split_whitespace());
    cargo
}

fn cargo(arguments: &str) -> Result<()> {
    run::visibly(&mut cargo_command(arguments))
}

fn clippy() -> Result<()> {
    cargo("clippy --workspace --all-targets -- --deny warnings")?;
    // `--all-targets` leaves out tests that run only when named.
    cargo("clippy --workspace --test * -- --deny warnings")
}

/// Generates rdma-sys's bindings with one libclang, and compares them with the C compiler's.
fn layouts(libclang: u32) -> Result<()> {
    let library_dir = format!("/usr/lib/llvm-{libclang}/lib");
    ensure!(Path::new(&library_dir).is_dir(), "{library_dir} is missing");
    // Cargo does not rebuild rdma-sys when libclang changes, so it is cleaned out each time, in a
    // directory of its own to spare the everyday build.
    for arguments in [
        "clean --package rdma-sys",
        "test --package totemiba --test layout",
    ] {
        run::visibly(
            cargo_command(arguments)
                .env("CARGO_TARGET_DIR", paths::target().join("libclang"))
                .env("LIBCLANG_PATH", &library_dir),
        )?;
    }
    Ok(())
}

fn scenarios(kernel: &str, harness_arguments: &str) -> Result<()> {
    // Labs take turns anyway; one thread keeps the harness from calling the waiting ones slow.
    let arguments = "test --package totemiba-lab --no-fail-fast -- --test-threads 1";
    run::visibly(
        cargo_command(&format!("{arguments} {harness_arguments}"))
            .env("TOTEMIBA_LAB_KERNEL", kernel)
            .env_remove("TOTEMIBA_LAB_COROSYNC"),
    )
}
