//! `cargo xtask test`: every check, the cheapest first.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{c_tests, corosync, header, packages, paths, progress, rpm, run, scenarios};

#[derive(clap::Args)]
pub struct Options {
    /// Only the checks that need no guests and no corosync
    #[arg(long, conflicts_with = "full")]
    quick: bool,
    /// Also the soaks, and every scenario again on the newer kernel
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
    ("clippy on the fuzz targets", clippy_on_fuzz_targets),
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
    ("corosync", || corosync::build().map(drop)),
    (IN_BACKGROUND, || {
        rpm::build(&rpm::Options {
            source_only: false,
            check: true,
        })
    }),
    ("lab scenarios", || {
        on_kernel("6.1", &mut scenarios::command(&[]))
    }),
    (AFTER_BACKGROUND, rpm::form_a_ring),
];

/// The guests leave about one core idle, so this step runs beside them at the lowest priority.
const IN_BACKGROUND: &str = "RPMs: build";
/// The step that waits for [`IN_BACKGROUND`].
const AFTER_BACKGROUND: &str = "RPMs: ring";

const FULL: &[Step] = &[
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

pub fn run(options: &Options) -> Result<()> {
    let steps = match options {
        Options { quick: true, .. } => [LINTS, RUST_TESTS].concat(),
        Options { full: true, .. } => [LINTS, LAYOUTS, RUST_TESTS, IN_GUESTS, FULL].concat(),
        _ => [LINTS, LAYOUTS, RUST_TESTS, IN_GUESTS].concat(),
    };
    let steps = select(steps, &options.steps)?;
    let start = Instant::now();
    if options.quick {
        packages::install(packages::LIBRARY)?;
    } else {
        packages::install_all()?;
    }

    let outcomes = run_until_failure(steps);
    progress::step(format!("Finished after {} s", start.elapsed().as_secs()));
    for Outcome {
        name,
        seconds,
        result,
    } in &outcomes
    {
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        progress::note(format!("{name:<30}{seconds:>6} s  {verdict}"));
    }
    outcomes.into_iter().try_for_each(|outcome| outcome.result)
}

struct Outcome {
    name: &'static str,
    seconds: u64,
    result: Result<()>,
}

fn run_until_failure(steps: Vec<Step>) -> Vec<Outcome> {
    let (mut outcomes, mut background) = (Vec::new(), None);
    let finish = |thread: thread::JoinHandle<Outcome>| thread.join().expect("a step panicked");
    for step in steps {
        if step.0 == AFTER_BACKGROUND {
            outcomes.extend(background.take().map(finish));
        }
        if outcomes.iter().any(|outcome| outcome.result.is_err()) {
            break;
        }
        if step.0 == IN_BACKGROUND {
            background = Some(thread::spawn(move || {
                // On Linux a priority belongs to the thread, and to the programs that it starts.
                rustix::process::setpriority_process(None, 19).expect("anyone may yield the CPU");
                run_step(step)
            }));
        } else {
            outcomes.push(run_step(step));
        }
    }
    outcomes.extend(background.map(finish));
    outcomes
}

fn run_step((name, step): Step) -> Outcome {
    progress::step(name);
    let start = Instant::now();
    let result = step().with_context(|| format!("the step \"{name}\" failed"));
    Outcome {
        name,
        seconds: start.elapsed().as_secs(),
        result,
    }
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

fn clippy_on_fuzz_targets() -> Result<()> {
    // With our target directory and profile, the dependencies are checked only once.
    let mut clippy = cargo_command("clippy --locked --manifest-path fuzz/Cargo.toml --target-dir");
    clippy
        .arg(paths::target())
        .args(["--", "--deny", "warnings"])
        .env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only")
        // Clippy links nothing, so any path here spares the build of libFuzzer's C++.
        .env("CUSTOM_LIBFUZZER_PATH", "/dev/null");
    run::visibly(&mut clippy)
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

fn on_kernel(series: &str, scenarios: &mut Command) -> Result<()> {
    run::visibly(scenarios.env("TOTEMIBA_LAB_KERNEL", series))
}
