//! `cargo xtask test`: every check, the cheapest first.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{c_tests, corosync, header, packages, progress, rpm, run, scenarios};

#[derive(clap::Args)]
pub struct Options {
    /// Only the checks that need no guests and no corosync
    #[arg(long, conflicts_with = "full")]
    quick: bool,
    /// Also the soaks, and every scenario on the newer kernel
    #[arg(long)]
    full: bool,
    /// Only the steps whose names contain one of these
    #[arg(value_name = "STEP")]
    steps: Vec<String>,
}

type Step = (&'static str, fn() -> Result<()>);

const LINTS: &[Step] = &[
    ("rustfmt", rustfmt),
    ("clippy", clippy),
    ("C header", header::check),
];

const LAYOUTS: &[Step] = &[
    ("layouts with libclang 14", || layouts(14)),
    ("layouts with libclang 19", || layouts(19)),
];

const RUST_TESTS: &[Step] = &[
    ("Rust tests", || cargo(UNOPTIMISED_TESTS)),
    ("simulator", || cargo(SIMULATOR_TESTS)),
];

const IN_GUESTS: &[Step] = &[
    ("C tests", || {
        c_tests::run(&c_tests::Options { quick: false })
    }),
    ("RPMs", || {
        rpm::run(&rpm::Options {
            source_only: false,
            check: true,
        })
    }),
    ("corosync", || corosync::build().map(drop)),
    ("lab scenarios", || {
        on_kernel("6.1", &mut scenarios::command(&[]))
    }),
];

const NEWER_KERNEL_SAMPLE: &[Step] = &[("some scenarios on Linux 6.12", newer_kernel_sample)];

const FULL: &[Step] = &[
    ("fuzz targets compile", || {
        cargo("check --manifest-path fuzz/Cargo.toml")
    }),
    ("lab scenarios on Linux 6.12", || {
        on_kernel("6.12", &mut scenarios::command(&[]))
    }),
    ("simulator soaks", || {
        cargo(&format!("{SIMULATOR_TESTS} -- --ignored"))
    }),
    ("lab soaks", || {
        on_kernel("6.1", scenarios::command(&[]).arg("--ignored"))
    }),
];

const UNOPTIMISED_TESTS: &str = "test --workspace --exclude totemiba-lab --exclude totemiba-sim";
const SIMULATOR_TESTS: &str = "test --profile sim --package totemiba-sim";

/// Parts of the names of the scenarios that always run on the newer kernel too.
const SAMPLE: [&str; 2] = ["a_node_leaves_when_its_cable", "late_manager"];

pub fn run(options: &Options) -> Result<()> {
    let steps = match options {
        Options { quick: true, .. } => [LINTS, RUST_TESTS].concat(),
        Options { full: true, .. } => [LINTS, LAYOUTS, RUST_TESTS, IN_GUESTS, FULL].concat(),
        _ => [LINTS, LAYOUTS, RUST_TESTS, IN_GUESTS, NEWER_KERNEL_SAMPLE].concat(),
    };
    let steps = select(steps, &options.steps)?;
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
            "{name:<30}{:>6} s  {verdict}",
            start.elapsed().as_secs()
        ));
        outcome.with_context(|| format!("the step \"{name}\" failed"))
    });
    progress::step(format!("Finished after {} s", start.elapsed().as_secs()));
    summary.iter().for_each(progress::note);
    outcome
}

fn select(mut steps: Vec<Step>, parts: &[String]) -> Result<Vec<Step>> {
    let names = Vec::from_iter(steps.iter().map(|&(name, _)| name));
    for part in parts {
        ensure!(
            names.iter().any(|name| name.contains(part)),
            "no step's name contains {part:?}; the steps are {names:?}"
        );
    }
    steps.retain(|(name, _)| parts.is_empty() || parts.iter().any(|part| name.contains(part)));
    Ok(steps)
}

fn cargo_command(arguments: &str) -> Command {
    let mut cargo = run::cargo();
    cargo.args(arguments.split_whitespace());
    cargo
}

fn cargo(arguments: &str) -> Result<()> {
    run::visibly(&mut cargo_command(arguments))
}

fn rustfmt() -> Result<()> {
    cargo("fmt --all --check")?;
    // The fuzz targets are a workspace of their own.
    cargo("fmt --check --manifest-path fuzz/Cargo.toml")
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
    // A new LIBCLANG_PATH rebuilds bindgen, and so the bindings. With the packages of the Rust
    // tests, and so their features, the other dependencies are built only once.
    run::visibly(
        cargo_command(&format!("{UNOPTIMISED_TESTS} --test layout"))
            .env("LIBCLANG_PATH", &library_dir),
    )
}

fn newer_kernel_sample() -> Result<()> {
    on_kernel("6.12", &mut scenarios::named(&SAMPLE)?)
}

fn on_kernel(series: &str, scenarios: &mut Command) -> Result<()> {
    run::visibly(scenarios.env("TOTEMIBA_LAB_KERNEL", series))
}
