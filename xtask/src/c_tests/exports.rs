//! The archive's functions, the header's and those that the tests call must be one list.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{paths, run};

const HEADER: &str = "include/totemiba_ffi.h";

type Names = BTreeSet<String>;

pub fn check(archive: &Path, glue: &Path, tests: &[PathBuf]) -> Result<()> {
    let exported = c_functions(&nm("--defined-only", &[archive])?);
    ensure!(
        !exported.is_empty(),
        "{} exports nothing",
        archive.display()
    );
    let declared = declared(&fs::read_to_string(paths::root().join(HEADER))?);
    require_all(
        &exported,
        &declared,
        &format!("exported, but not in {HEADER}"),
    )?;
    require_all(
        &declared,
        &exported,
        &format!("in {HEADER}, but not exported"),
    )?;

    let called = symbols(&nm("--undefined-only", tests)?)
        .map(|(_, name, _)| name.into())
        .collect();
    let from_glue = c_functions(&nm("--defined-only", &[glue])?);
    require_all(&(&exported | &from_glue), &called, "called by no C test")
}

fn require_all(wanted: &Names, present: &Names, problem: &str) -> Result<()> {
    let missing = wanted - present;
    ensure!(missing.is_empty(), "{problem}: {missing:?}");
    Ok(())
}

fn nm(selection: &str, files: &[impl AsRef<Path>]) -> Result<String> {
    run::output(
        Command::new("nm")
            .args([
                "--portability",
                "--print-file-name",
                "--extern-only",
                selection,
            ])
            .args(files.iter().map(AsRef::as_ref)),
    )
}

/// Each symbol's object file, name and type.
fn symbols(listing: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    listing.lines().filter_map(|line| {
        let (path, rest) = line.rsplit_once(": ")?;
        let mut words = rest.split(' ');
        Some((
            path.rsplit(['[', '/']).next()?,
            words.next()?,
            words.next()?,
        ))
    })
}

/// Those in our own objects. Names that start with an underscore are mangled, or the compiler's.
fn c_functions(listing: &str) -> Names {
    symbols(listing)
        .filter(|&(object, name, kind)| {
            object.starts_with("totemiba") && kind == "T" && !name.starts_with('_')
        })
        .map(|(_, name, _)| name.into())
        .collect()
}

/// Besides a typedef, only a prototype starts in the first column and has a parenthesis.
fn declared(header: &str) -> Names {
    header
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("typedef"))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .map(Into::into)
        .collect()
}
