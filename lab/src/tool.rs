//! Running programs on the machine itself.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::mutex::lock;

pub const SETUP_HINT: &str = "`cargo xtask setup` installs what the lab needs";

/// A command that is also looked for in sbin, which an ordinary user's path lacks.
pub fn command(program: &str) -> Command {
    let mut path: OsString = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path);
    command
}

/// Runs `command` and returns its standard output.
pub fn run(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&filter(command, "")?).into_owned())
}

/// Runs `command` on `input`, which must be small enough for a pipe, and returns its output.
pub fn filter(command: &mut Command, input: &str) -> Result<Vec<u8>> {
    let name = crate::shell::join(
        [command.get_program()]
            .into_iter()
            .chain(command.get_args()),
    );
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot start `{name}`; {SETUP_HINT}"))?;
    let written = child
        .stdin
        .take()
        .context("no pipe to the command")?
        .write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "`{name}` failed: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    written?;
    Ok(output.stdout)
}

/// Compiles C for a guest to run, with warnings as errors. `flags` follow the sources.
pub fn compile_c(sources: &[PathBuf], output: &Path, flags: &[OsString]) -> Result<()> {
    run(command("cc")
        .args([
            "-std=gnu11",
            "-O2",
            "-g",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-o",
        ])
        .arg(output)
        .args(sources)
        .args(flags))?;
    Ok(())
}

/// As [`compile_c`], for a program that every lab needs a copy of. The compiler runs only once in
/// this process for the same sources and flags.
pub fn compile_c_once(sources: &[PathBuf], output: &Path, flags: &[OsString]) -> Result<()> {
    type Recipe = (Vec<PathBuf>, Vec<OsString>);
    static PROGRAMS: Mutex<BTreeMap<Recipe, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let mut programs = lock(&PROGRAMS);
    let recipe = (sources.to_vec(), flags.to_vec());
    if let Some(program) = programs.get(&recipe) {
        fs::write(output, program)?;
        fs::set_permissions(output, fs::Permissions::from_mode(0o755))?;
    } else {
        compile_c(sources, output, flags)?;
        programs.insert(recipe, fs::read(output)?);
    }
    Ok(())
}

/// The files in `dir` that have this extension.
pub fn files(dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        files.push(entry?.path());
    }
    files.retain(|path| path.extension().is_some_and(|found| found == extension));
    Ok(files)
}

/// Makes `dir` exist and be empty.
pub fn fresh_dir(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::create_dir_all(dir),
    }
    .with_context(|| format!("cannot empty {}", dir.display()))
}
