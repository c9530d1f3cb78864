//! `cargo xtask c-tests`: the cmocka tests in c_tests/, on a stand-in host of each old ABI.

mod exports;
mod mismatch;
mod stand_in;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use totemiba_lab::Lab;
use totemiba_lab::shell::quote;
use totemiba_lab::wait::{self, Check};

use crate::{archive, packages, paths, progress, run};
use stand_in::{ABIS, Abi, StandIn};

/// The host that the `COROSYNC_SRC` form is built for. Each further one would cost a cargo build.
const BUILT_IN_ABI: Abi = ABIS[1];
/// Beside the guest's own, so that two nodes can share its device.
const SECOND_ADDRESS: &str = "10.77.0.2";
const GUEST_LIMIT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Options {
    /// Only the tests that need no device, on the archive that suits every host
    #[arg(long)]
    pub quick: bool,
}

/// The tests, linked for one host.
struct Program {
    name: String,
    path: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    packages::install(&[packages::LIBRARY, packages::C_TESTS].concat())?;
    let built_in = StandIn::configure("built-in", BUILT_IN_ABI, &[])?;
    // First, so that the plain archive is the one that cargo is left with.
    let glued_archive = (!options.quick)
        .then(|| archive::build_with_glue(built_in.tree(), built_in.tree()))
        .transpose()?;
    let archive = archive::stage()?.join(archive::INSTALLED);

    progress::step("Compiling the C tests");
    let mut programs = thread::scope(|scope| {
        let builds = ABIS.map(|abi| {
            let archive = &archive;
            scope.spawn(move || build_with_swapped_glue(abi, archive))
        });
        builds
            .into_iter()
            .map(|build| build.join().expect("a build panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    mismatch::check_compiling()?;
    if let Some(glued_archive) = glued_archive {
        mismatch::check_linking(BUILT_IN_ABI, &glued_archive)?;
        programs.push(build_with_built_in_glue(&built_in, &glued_archive)?);
    }

    progress::step("Running the C tests that need no device");
    for program in &programs {
        let log_name = format!("c-tests-{}", program.name);
        run::logged(&mut Command::new(&program.path), &log_name)?;
        report(program, &fs::read_to_string(paths::log(&log_name))?)?;
    }
    if options.quick {
        return Ok(());
    }
    run_on_device(&programs)
}

fn build_with_swapped_glue(abi: Abi, archive: &Path) -> Result<Program> {
    let host = StandIn::configure(abi.name, abi, &[])?;
    let (tests, glue) = (host.compile_tests()?, host.compile_glue()?);
    exports::check(archive, &glue, &tests)?;
    let objects = [tests, host.compile_host(false)?, vec![glue]].concat();
    Ok(Program {
        name: abi.name.into(),
        path: host.link_program(&objects, archive)?,
    })
}

fn build_with_built_in_glue(host: &StandIn, archive: &Path) -> Result<Program> {
    let objects = [host.compile_tests()?, host.compile_host(true)?].concat();
    Ok(Program {
        name: format!("{}-built-in", BUILT_IN_ABI.name),
        path: host.link_program(&objects, archive)?,
    })
}

fn run_on_device(programs: &[Program]) -> Result<()> {
    progress::step("Running the C tests that need a device");
    packages::install(packages::LAB)?;
    let lab = Lab::named("c-tests").boot()?;
    let guest = lab.guest(1);
    let (interface, address) = (guest.port(0).interface(), guest.port(0).address());
    guest.run(&format!(
        "ip address add {SECOND_ADDRESS}/24 dev {interface}"
    ))?;
    for program in programs {
        let script = format!(
            "exec {} {address} {SECOND_ADDRESS} 2>&1",
            quote(&program.path)
        );
        let process = guest.spawn(&program.name, &script)?;
        let status = wait::within(GUEST_LIMIT, "the C tests to finish", || {
            Ok(match process.status()? {
                Some(status) => Check::Done(status),
                None => Check::Pending(format!("{} is still running", program.name)),
            })
        })?;
        let output = process.stdout()?;
        ensure!(
            status.success(),
            "{output}\n{} failed in the guest: {status}",
            program.name
        );
        report(program, &output)?;
    }
    Ok(())
}

fn report(program: &Program, output: &str) -> Result<()> {
    let passed = output.matches("[       OK ]").count();
    ensure!(passed > 0, "{} ran no tests:\n{output}", program.name);
    progress::note(format!("{}: {passed} passed", program.name));
    Ok(())
}
