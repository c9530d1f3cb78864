//! A distribution's corosync package, rebuilt with its own patches and then ours.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{VERSION, buildpackage, changelog_entry, collect, copy_tree};
use crate::corosync::source;
use crate::trial::Root;
use crate::{packages, progress, run};

/// The call in debian/rules that takes the options of `configure`.
const CONFIGURE: &str = "\tdh_auto_configure -- ";

pub fn check_tree(tree: &Path) -> Result<()> {
    for file in ["exec/totemnet.c", "debian/changelog", "debian/rules"] {
        ensure!(
            tree.join(file).is_file(),
            "{} is not an unpacked source package of corosync: it has no {file}",
            tree.display()
        );
    }
    Ok(())
}

/// Builds a copy of `given`, or else Debian's source, against our packages in `root`.
pub fn build(root: &Root, given: Option<&Path>, output: &Path) -> Result<Vec<PathBuf>> {
    packages::install(&[packages::COROSYNC, packages::DEB_COROSYNC].concat())?;
    let work = root.work.join("corosync");
    let tree = work.join("tree");
    match given {
        Some(given) => copy_tree(&given.canonicalize()?, &tree)?,
        None => source::unpack_debian(&tree)?,
    }
    let debian = tree.join("debian");
    add_patches(&debian, &source::patches(&root.prefix())?)?;
    enable_rdma(&debian)?;
    // The daemon now holds the crates, whose licences ask for their notices.
    let notices = root
        .prefix()
        .join("share/doc/libtotemiba-dev/LICENSE.dependencies");
    fs::copy(notices, debian.join("LICENSE.totemiba-dependencies"))?;
    append_line(
        &debian.join("corosync.docs"),
        "debian/LICENSE.totemiba-dependencies",
    )?;
    let version = add_version(&tree)?;

    progress::step(format!("Building corosync {version}"));
    run::logged(root.expose_to(&mut buildpackage(&tree))?, "deb-corosync")?;
    collect(&work, output)
}

fn add_patches(debian: &Path, patches: &[PathBuf]) -> Result<()> {
    let directory = debian.join("patches");
    fs::create_dir_all(&directory)?;
    for patch in patches {
        let name = patch.file_name().context("a patch has no name")?;
        let name = format!("totemiba-{}", name.display());
        fs::copy(patch, directory.join(&name))?;
        append_line(&directory.join("series"), &name)?;
    }
    Ok(())
}

fn enable_rdma(debian: &Path) -> Result<()> {
    let path = debian.join("rules");
    let rules = fs::read_to_string(&path)?;
    ensure!(
        rules.contains(CONFIGURE),
        "corosync's debian/rules has no `{}` to give --enable-rdma to",
        CONFIGURE.trim()
    );
    let rules = rules.replace(CONFIGURE, &format!("{CONFIGURE}--enable-rdma "));
    Ok(fs::write(path, rules)?)
}

/// The new version sorts after the distribution's, and before that package's next update.
fn add_version(tree: &Path) -> Result<String> {
    let theirs = run::output(
        Command::new("dpkg-parsechangelog")
            .arg("--show-field=Version")
            .current_dir(tree),
    )?;
    // A copy of a git submodule, as Proxmox's tree is, cannot ask git for its version.
    let release = theirs.trim().split('-').next().unwrap_or_default();
    fs::write(tree.join(".tarball-version"), format!("{release}\n"))?;
    let version = format!("{}+totemiba{VERSION}", theirs.trim());
    let entry = changelog_entry(
        "corosync",
        &version,
        &format!("Add the RDMA transport of totemiba {VERSION}."),
    )?;
    let path = tree.join("debian/changelog");
    let earlier = fs::read(&path)?;
    fs::write(path, [entry.as_bytes(), b"\n", &earlier].concat())?;
    Ok(version)
}

fn append_line(path: &Path, line: &str) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    // The last line may lack its end, and these lists allow empty lines.
    Ok(writeln!(file, "\n{line}")?)
}
