//! `cargo xtask test`: every check.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{
    c_tests, corosync, deb, header, history, packages, paths, progress, rpm, run, scenarios,
    without_openssl,
};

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

const FORMATS: &[Step] = &[("rustfmt", rustfmt), ("C header", header::check)];

const RUST_CHECKS: &[Step] = &[
    ("clippy", clippy),
    ("clippy on the fuzz targets", clippy_on_fuzz_targets),
    ("Rust tests", || {
        cargo(&format!("test {UNOPTIMISED_PACKAGES}"))
    }),
    ("simulator", || cargo(SIMULATOR_TESTS)),
];

const BEFORE_LAB: &[Step] = &[
    ("C tests", || {
        c_tests::run(&c_tests::Options { quick: false })
    }),
    ("corosync", || corosync::build().map(drop)),
];

const LAB: &[Step] = &[("lab scenarios", || {
    on_kernel("6.1", &mut scenarios::command(&[]))
})];

const PREBUILD: &[Step] = &[
    ("programs for the guests", build_guest_programs),
    ("earlier releases", history::build_releases),
];

const BESIDE_LAB: &[Step] = &[
    ("build without OpenSSL", build_without_openssl),
    ("layouts with libclang 14", || layouts(14)),
    ("layouts with libclang 19", || layouts(19)),
    ("RPMs: build", || {
        rpm::build(&rpm::Options {
            source_only: false,
            check: true,
        })
    }),
    ("Debian packages: build", || {
        deb::build(&deb::Options {
            corosync: Some(None),
            check: true,
        })
    }),
];

const AFTER_LAB: &[Step] = &[
    ("RPMs: ring", rpm::form_a_ring),
    ("Debian packages: ring, boot", deb::try_in_guests),
];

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

/// Builds that select the same packages share their dependencies.
const UNOPTIMISED_PACKAGES: &str = "--workspace --exclude totemiba-lab --exclude totemiba-sim";
const SIMULATOR_TESTS: &str = "test --profile sim --package totemiba-sim";

pub fn run(options: &Options) -> Result<()> {
    let mut plan = Plan::new(options);
    plan.select(&options.steps)?;
    let start = Instant::now();
    if options.quick {
        packages::install(packages::LIBRARY)?;
    } else {
        packages::install_all()?;
    }

    let outcomes = plan.run();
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

/// The steps in their stages. Guests spend most of their time waiting for Totem's timeouts, so
/// the steps that need no guest run beside the lab, at the lowest priority.
#[derive(Default)]
struct Plan {
    first: Vec<Step>,
    lab: Vec<Step>,
    beside_lab: Vec<Step>,
    last: Vec<Step>,
}

impl Plan {
    fn new(options: &Options) -> Self {
        if options.quick {
            let first = [FORMATS, RUST_CHECKS].concat();
            return Self {
                first,
                ..Self::default()
            };
        }
        Self {
            first: [FORMATS, BEFORE_LAB].concat(),
            lab: LAB.to_vec(),
            beside_lab: [PREBUILD, RUST_CHECKS, BESIDE_LAB].concat(),
            last: [AFTER_LAB, if options.full { FULL } else { &[] }].concat(),
        }
    }

    /// Keeps the steps whose names contain one of `parts`, or all if there are none.
    fn select(&mut self, parts: &[String]) -> Result<()> {
        let stages = [
            &mut self.first,
            &mut self.lab,
            &mut self.beside_lab,
            &mut self.last,
        ];
        let names = Vec::from_iter(stages.iter().flat_map(|it| it.iter().map(|step| step.0)));
        for part in parts {
            ensure!(
                names.iter().any(|name| name.contains(part)),
                "no step's name contains {part:?}; the steps are {names:?}"
            );
        }
        for steps in stages.into_iter().filter(|_| !parts.is_empty()) {
            steps.retain(|(name, _)| parts.iter().any(|part| name.contains(part)));
        }
        Ok(())
    }

    fn run(&self) -> Vec<Outcome> {
        let mut outcomes = run_until_failure(&self.first);
        if all_passed(&outcomes) {
            thread::scope(|scope| {
                let beside = scope.spawn(|| {
                    // On Linux a priority belongs to the thread, and to the programs that it starts.
                    rustix::process::setpriority_process(None, 19)
                        .expect("anyone may yield the CPU");
                    run_until_failure(&self.beside_lab)
                });
                outcomes.extend(run_until_failure(&self.lab));
                outcomes.extend(beside.join().expect("a step panicked"));
            });
        }
        if all_passed(&outcomes) {
            outcomes.extend(run_until_failure(&self.last));
        }
        outcomes
    }
}

fn all_passed(outcomes: &[Outcome]) -> bool {
    outcomes.iter().all(|outcome| outcome.result.is_ok())
}

fn run_until_failure(steps: &[Step]) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for &step in steps {
        if all_passed(&outcomes) {
            outcomes.push(run_step(step));
        }
    }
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

/// Builds in a directory of its own, so that the lab's builds never wait for its lock.
fn cargo_command(arguments: &str) -> Command {
    let mut cargo = run::cargo();
    cargo.args(arguments.split_whitespace());
    cargo.env("CARGO_TARGET_DIR", checks_directory());
    cargo
}

fn checks_directory() -> PathBuf {
    paths::target().join("checks")
}

fn cargo(arguments: &str) -> Result<()> {
    run::visibly(&mut cargo_command(arguments))
}

/// Builds `totemiba-ctl` and the verbs tests as their scenarios will, so that no guest waits.
fn build_guest_programs() -> Result<()> {
    ["build --bin totemiba-ctl", "test --test verbs --no-run"]
        .iter()
        .try_for_each(|goal| {
            let mut cargo = cargo_command(&format!("{goal} {UNOPTIMISED_PACKAGES}"));
            run::visibly(cargo.env("CARGO_TARGET_DIR", paths::target()))
        })
}

fn build_without_openssl() -> Result<()> {
    // With a test among the goals, the dependencies have the features that are already built.
    cargo(&format!(
        "build --no-default-features --lib --bin totemiba-ctl --test layout {UNOPTIMISED_PACKAGES}"
    ))?;
    without_openssl::check(&checks_directory().join("debug"))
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
    let mut clippy = cargo_command("clippy --locked --manifest-path fuzz/Cargo.toml");
    clippy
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
        cargo_command(&format!("test {UNOPTIMISED_PACKAGES} --test layout"))
            .env("LIBCLANG_PATH", &library_dir),
    )
}

fn on_kernel(series: &str, scenarios: &mut Command) -> Result<()> {
    run::visibly(scenarios.env("TOTEMIBA_LAB_KERNEL", series))
}
