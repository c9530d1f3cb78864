//! `cargo xtask rpm`: the source RPM, and the binary RPMs that are built offline from it.

mod sources;
mod trial;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{packages, paths, progress, run};

/// Macros with which Debian's rpm does what Fedora's does unasked.
const AS_ON_FEDORA: [&str; 2] = [
    "install %{debug_package}\\\n%%install\\\n%{nil}",
    // Debian runs this bash script with sh, and so leaves man pages uncompressed.
    "__brp_compress bash %{_rpmconfigdir}/brp-compress %{_prefix}",
];

#[derive(clap::Args)]
pub struct Options {
    /// Only the source RPM, to be built on another machine
    #[arg(long, conflicts_with = "check")]
    pub source_only: bool,
    /// Then install the RPMs into a scratch root, build corosync's from them, and form a ring
    #[arg(long)]
    pub check: bool,
}

pub use trial::form_a_ring;

pub fn run(options: &Options) -> Result<()> {
    build(options)?;
    if options.check {
        form_a_ring()?;
    }
    Ok(())
}

/// Does all that `options` ask for except [`form_a_ring`], which needs guests.
pub fn build(options: &Options) -> Result<()> {
    packages::install(&[packages::LIBRARY, packages::RPM].concat())?;
    let output = paths::target().join("rpm");
    paths::make_empty(&output)?;
    // Outside the checkout, where cargo would find our workspace and its configuration.
    let work = tempfile::Builder::new().prefix("totemiba-rpm-").tempdir()?;
    let builder = Builder {
        work: work.path(),
        output: &output,
    };

    let spec = sources::prepare(builder.work)?;
    progress::step("Building the source RPM");
    run::logged(builder.rpmbuild().arg("-bs").arg(spec), "rpm-source")?;
    if !options.source_only {
        progress::step("Building the binary RPMs from the source RPM");
        let mut rebuild = builder.rebuild(&paths::only(&output, ".src.rpm")?);
        for definition in AS_ON_FEDORA {
            rebuild.args(["--define", definition]);
        }
        run::logged(&mut rebuild, "rpm-binary")?;
    }

    let rpms = paths::list(&output, |name| name.ends_with(".rpm"))?;
    lint(&rpms)?;
    rpms.iter().for_each(|rpm| println!("{}", rpm.display()));
    if options.check {
        trial::install(&output)?;
    }
    Ok(())
}

struct Builder<'a> {
    /// Holds the sources, and the trees that rpmbuild makes.
    work: &'a Path,
    output: &'a Path,
}

impl Builder<'_> {
    fn rpmbuild(&self) -> Command {
        let mut rpmbuild = Command::new("rpmbuild");
        // What the specs need came as Debian packages, of which rpm knows nothing.
        rpmbuild.arg("--nodeps");
        for (name, value) in [
            ("_topdir", self.work),
            ("_dbpath", &self.work.join("database")),
            ("_srcrpmdir", self.output),
            ("_rpmdir", self.output),
            ("_rpmfilename", Path::new("%%{NVRA}.rpm")),
        ] {
            rpmbuild
                .arg("--define")
                .arg(format!("{name} {}", value.display()));
        }
        for variable in ["CARGO_TARGET_DIR", "COROSYNC_SRC"] {
            rpmbuild.env_remove(variable);
        }
        rpmbuild
    }

    /// Nothing but `source_rpm` goes into this build.
    fn rebuild(&self, source_rpm: &Path) -> Command {
        let mut rpmbuild = self.rpmbuild();
        rpmbuild
            .arg("--define")
            .arg(format!(
                "_sourcedir {}",
                self.work.join("unpacked").display()
            ))
            .arg("--rebuild")
            .arg(source_rpm);
        rpmbuild
    }
}

fn lint(rpms: &[PathBuf]) -> Result<()> {
    progress::step("Running rpmlint");
    run::logged(
        Command::new("rpmlint")
            .args(["--strict", "--config"])
            .arg(paths::root().join("packaging/rpmlint.toml"))
            .args(rpms),
        "rpmlint",
    )
}
