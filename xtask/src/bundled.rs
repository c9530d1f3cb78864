//! The crates that are linked into a package, and what their licences oblige it to say.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::{paths, run};

const OUR_LICENSE: &str = env!("CARGO_PKG_LICENSE");
const STANDARD_LIBRARY_LICENSE: &str = "Apache-2.0 OR MIT";

/// Each binary package's suffix, as the RPM has it, and the crate that it ships.
const PACKAGES: [(&str, &str); 2] = [("devel", "totemiba"), ("ctl", "totemiba-ctl")];

/// Crates whose manifest names only a file, and the licence that the file holds.
const UNDECLARED: [(&str, &str); 1] = [("rdma-sys", "MIT")];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Crate {
    name: String,
    version: String,
    license: String,
}

#[derive(Debug)]
pub struct Crates(BTreeSet<Crate>);

/// Writes every dependency's source into `work`/vendor, and the lists of each binary package into
/// `work`/bundled/SUFFIX. Returns each suffix with its crates.
pub fn write(work: &Path) -> Result<Vec<(&'static str, Crates)>> {
    let vendor = work.join("vendor");
    run::logged(
        run::cargo()
            .args(["vendor", "--locked", "--versioned-dirs"])
            .arg(&vendor),
        "vendor",
    )?;
    let mut packages = Vec::new();
    for (suffix, root) in PACKAGES {
        let crates = linked_into(root, &PACKAGES.map(|(_, root)| root))?;
        let lists = work.join("bundled").join(suffix);
        fs::create_dir_all(&lists)?;
        fs::write(lists.join("cargo-vendor.txt"), crates.manifest())?;
        fs::write(lists.join("LICENSE.dependencies"), crates.notices(&vendor)?)?;
        packages.push((suffix, crates));
    }
    Ok(packages)
}

/// Crates that are built together share features, which can add dependencies.
fn linked_into(root: &str, built_together: &[&str]) -> Result<Crates> {
    let mut cargo = run::cargo();
    cargo
        .args(["tree", "--locked", "--no-dedupe", "--prefix=none"])
        .args(["--edges=normal,no-proc-macro", "--format={p}|{l}"])
        .args(
            built_together
                .iter()
                .map(|name| format!("--package={name}")),
        );
    let trees = run::output(&mut cargo)?;
    let tree = trees
        .split("\n\n")
        .find(|tree| tree.split(' ').next() == Some(root))
        .with_context(|| format!("cargo tree does not list {root}"))?;
    Crates::parse(tree)
}

impl Crates {
    fn parse(tree: &str) -> Result<Self> {
        let mut crates = BTreeSet::new();
        for line in tree.lines() {
            let (package, declared) = line.rsplit_once('|').unwrap_or_default();
            let Some((name, version)) = package.split_once(" v") else {
                bail!("cargo tree printed {line:?}");
            };
            // A path follows the version of our own crates.
            if version.contains(" (/") {
                continue;
            }
            crates.insert(Crate {
                name: name.into(),
                version: version.into(),
                license: license_of(name, declared)?,
            });
        }
        Ok(Self(crates))
    }

    /// The package's `License` tag. packaging/rpmlint.toml lists the licences that it may name.
    pub fn license(&self) -> String {
        let theirs = self.0.iter().map(|linked| linked.license.as_str());
        let terms: BTreeSet<_> = theirs
            .chain([OUR_LICENSE, STANDARD_LIBRARY_LICENSE])
            .map(|term| match term.contains(' ') {
                true => format!("({term})"),
                false => term.into(),
            })
            .collect();
        Vec::from_iter(terms).join(" AND ")
    }

    /// Lines for the spec. To rpm, a tilde is what marks a pre-release.
    pub fn provides(&self) -> String {
        let lines = self.0.iter().map(|Crate { name, version, .. }| {
            let version = version.replace('-', "~");
            format!("Provides:       bundled(crate({name})) = {version}")
        });
        Vec::from_iter(lines).join("\n")
    }

    /// `cargo-vendor.txt`, in the form that Fedora's tools read.
    fn manifest(&self) -> String {
        (self.0.iter())
            .map(|Crate { name, version, .. }| format!("{name} v{version}\n"))
            .collect()
    }

    /// Each crate's licence, then each distinct text that they ship in the directory `vendor`.
    fn notices(&self, vendor: &Path) -> Result<String> {
        let mut notices = format!("{STANDARD_LIBRARY_LICENSE}: Rust's standard library\n");
        let mut users_by_text = BTreeMap::<_, BTreeSet<_>>::new();
        for linked in &self.0 {
            let Crate { name, version, .. } = linked;
            writeln!(notices, "{}: {name} v{version}", linked.license)?;
            let files = paths::list(&vendor.join(format!("{name}-{version}")), is_notice)?;
            ensure!(!files.is_empty(), "{name} ships no licence text");
            for file in files {
                let text = fs::read_to_string(&file)
                    .with_context(|| format!("cannot read {}", file.display()))?;
                users_by_text.entry(text).or_default().insert(name.as_str());
            }
        }
        for (text, users) in users_by_text {
            let users = Vec::from_iter(users).join(", ");
            write!(notices, "\n======== {users}\n\n{text}")?;
        }
        Ok(notices)
    }
}

fn is_notice(file_name: &str) -> bool {
    [
        "LICENSE",
        "LICENCE",
        "UNLICENSE",
        "COPYING",
        "COPYRIGHT",
        "NOTICE",
    ]
    .iter()
    .any(|start| file_name.to_uppercase().starts_with(start))
}

/// An SPDX expression, spelled the same way for every crate that offers the same choice.
fn license_of(name: &str, declared: &str) -> Result<String> {
    let expression = match UNDECLARED.iter().find(|(known, _)| *known == name) {
        Some((_, license)) if declared.is_empty() => license.to_string(),
        // A slash is cargo's old way to write a choice.
        _ => declared.replace('/', " OR "),
    };
    ensure!(!expression.is_empty(), "{name} declares no licence");
    if expression.contains(" AND ") {
        return Ok(expression);
    }
    let choices: BTreeSet<_> = (expression.split(" OR "))
        .map(|choice| choice.trim_matches([' ', '(', ')']))
        .collect();
    Ok(Vec::from_iter(choices).join(" OR "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TREE: &str = "\
totemiba v0.1.0 (/src/totemiba)|BSD-3-Clause
libc v0.2.1|MIT OR Apache-2.0
old v1.0.0-rc.1|MIT/Apache-2.0
libc v0.2.1|MIT OR Apache-2.0
rdma-sys v0.3.0|
tables v2.0.0|(MIT OR Apache-2.0) AND Unicode-3.0
";

    #[test]
    fn the_tag_names_each_distinct_licence_once() -> Result<()> {
        assert_eq!(
            Crates::parse(TREE)?.license(),
            "((MIT OR Apache-2.0) AND Unicode-3.0) AND (Apache-2.0 OR MIT) AND BSD-3-Clause AND MIT"
        );
        Ok(())
    }

    #[test]
    fn only_other_peoples_crates_are_bundled() -> Result<()> {
        let crates = Crates::parse(TREE)?;
        assert_eq!(
            crates.manifest(),
            "libc v0.2.1\nold v1.0.0-rc.1\nrdma-sys v0.3.0\ntables v2.0.0\n"
        );
        assert!(
            crates
                .provides()
                .contains("bundled(crate(old)) = 1.0.0~rc.1")
        );
        Ok(())
    }

    #[test]
    fn a_missing_licence_is_refused() {
        let error = Crates::parse("quiet v1.0.0|").unwrap_err();
        assert_eq!(error.to_string(), "quiet declares no licence");
    }

    #[test]
    fn every_crate_must_ship_its_text_and_equal_texts_appear_once() -> Result<()> {
        let vendor = tempfile::tempdir()?;
        let crates = Crates::parse("a v1.0.0|MIT\nb v1.0.0|MIT\n")?;
        let [a, b] = ["a-1.0.0", "b-1.0.0"].map(|name| vendor.path().join(name));
        fs::create_dir(&a)?;
        fs::create_dir(&b)?;
        fs::write(a.join("LICENSE"), "Use it.\n")?;
        let error = crates.notices(vendor.path()).unwrap_err();
        assert_eq!(error.to_string(), "b ships no licence text");

        fs::write(b.join("license-mit"), "Use it.\n")?;
        let notices = crates.notices(vendor.path())?;
        assert!(notices.ends_with("MIT: b v1.0.0\n\n======== a, b\n\nUse it.\n"));
        Ok(())
    }
}
