//! A stand-in for a configured corosync tree, and compiling and linking against it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{paths, run};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Abi {
    pub name: &'static str,
    major: u8,
    /// Whether `initialize` is passed the host's statistics.
    stats: bool,
}

/// Those of corosync 1.4.0, 1.4.5, 2.0.0 and 2.1.0.
pub const ABIS: [Abi; 4] = [
    Abi {
        name: "1a",
        major: 1,
        stats: false,
    },
    Abi {
        name: "1b",
        major: 1,
        stats: true,
    },
    Abi {
        name: "2a",
        major: 2,
        stats: false,
    },
    Abi {
        name: "2b",
        major: 2,
        stats: true,
    },
];

const WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];
const SANITIZERS: [&str; 2] = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"];
const LIBRARIES: [&str; 7] = [
    "-lrdmacm",
    "-libverbs",
    "-lssl",
    "-lcrypto",
    "-lpthread",
    "-lm",
    "-ldl",
];

pub struct StandIn {
    tree: PathBuf,
}

impl StandIn {
    /// Lays out a fresh tree whose config.h selects `abi`, and defines each of `variations`.
    pub fn configure(name: &str, abi: Abi, variations: &[&str]) -> Result<Self> {
        let tree = paths::target().join("c-tests").join(name);
        if tree.exists() {
            fs::remove_dir_all(&tree)?;
        }
        fs::create_dir_all(&tree)?;
        let headers = ["host/include", "host/exec"].map(|directory| sources().join(directory));
        run::output(Command::new("cp").arg("-R").args(headers).arg(&tree))?;

        let mut config = format!(
            "#define STAND_IN_MAJOR {}\n#define STAND_IN_STATS {}\n",
            abi.major,
            u8::from(abi.stats)
        );
        config.extend(variations.iter().map(|name| format!("#define {name} 1\n")));
        fs::write(tree.join("include/corosync/config.h"), config)?;
        Ok(Self { tree })
    }

    pub fn tree(&self) -> &Path {
        &self.tree
    }

    pub fn compile_glue(&self) -> Result<PathBuf> {
        let glue = paths::root().join("host/totemiba.c");
        Ok(self.compile(&[glue], &[])?.remove(0))
    }

    /// The loop, the log and the address look-up. An archive with the glue inside needs
    /// `abi_header`.
    pub fn compile_host(&self, abi_header: bool) -> Result<Vec<PathBuf>> {
        let flags: &[&str] = if abi_header {
            &["-include", "totemiba_abi.h"]
        } else {
            &[]
        };
        self.compile(&c_files("host")?, flags)
    }

    pub fn compile_tests(&self) -> Result<Vec<PathBuf>> {
        self.compile(&[c_files("support")?, c_files("tests")?].concat(), &[])
    }

    pub fn link_program(&self, objects: &[PathBuf], archive: &Path) -> Result<PathBuf> {
        self.link("c-tests", objects, archive, &["-lcmocka"])
    }

    /// As a real host links its Totem library.
    pub fn link_shared_library(&self, objects: &[PathBuf], archive: &Path) -> Result<PathBuf> {
        let flags = ["-shared", "-Wl,-z,text,--undefined=totemiba_initialize"];
        self.link("libtotem.so", objects, archive, &flags)
    }

    fn compile(&self, files: &[PathBuf], flags: &[&str]) -> Result<Vec<PathBuf>> {
        let mut cc = self.cc();
        cc.args(["-c", "-g", "-fPIC", "-std=gnu11", "-D_GNU_SOURCE"])
            .args(WARNINGS);
        for directory in ["include", "include/corosync", "exec"] {
            cc.arg("-I").arg(self.tree.join(directory));
        }
        for directory in ["include", "c_tests/host", "c_tests/support"] {
            cc.arg("-I").arg(paths::root().join(directory));
        }
        run::output(cc.args(flags).args(files))?;
        let names = files.iter().filter_map(|file| file.file_name());
        Ok(names
            .map(|name| self.tree.join(name).with_extension("o"))
            .collect())
    }

    fn link(
        &self,
        name: &str,
        objects: &[PathBuf],
        archive: &Path,
        flags: &[&str],
    ) -> Result<PathBuf> {
        let mut cc = self.cc();
        cc.args(["-o", name, "-Wl,--gc-sections"])
            .args(objects)
            .arg(archive);
        run::output(cc.args(flags).args(LIBRARIES))?;
        Ok(self.tree.join(name))
    }

    fn cc(&self) -> Command {
        let mut cc = Command::new("cc");
        // Some checks read the diagnostics.
        cc.current_dir(&self.tree)
            .env("LC_ALL", "C")
            .args(SANITIZERS);
        cc
    }
}

fn sources() -> PathBuf {
    paths::root().join("c_tests")
}

fn c_files(directory: &str) -> Result<Vec<PathBuf>> {
    let directory = sources().join(directory);
    let mut files = fs::read_dir(&directory)
        .and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>, _>>()
        })
        .with_context(|| format!("cannot list {}", directory.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    files.sort();
    Ok(files)
}
