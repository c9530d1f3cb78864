//! Compiles the glue into the archive when `COROSYNC_SRC` names a configured corosync 1.4 or 2.x
//! tree. Otherwise the archive suits every host, and the host compiles the glue itself.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const GLUE: &str = "host/totemiba.c";

fn main() {
    println!("cargo::rerun-if-env-changed=COROSYNC_SRC");
    let Some(tree) = env::var_os("COROSYNC_SRC").filter(|tree| !tree.is_empty()) else {
        return;
    };
    let tree = PathBuf::from(tree);
    if let Err(problem) = check_tree(&tree).and_then(|()| compile_glue(&tree)) {
        println!("cargo::error=COROSYNC_SRC={}: {problem}", tree.display());
    }
}

fn check_tree(tree: &Path) -> Result<(), String> {
    // Cargo runs this script in our directory, not the one that the variable was set in.
    if tree.is_relative() {
        return Err("the path must be absolute".into());
    }
    let totem = fs::read_to_string(tree.join("include/corosync/totem/totem.h"))
        .map_err(|error| format!("not a corosync source tree (totem.h: {error})"))?;
    if totem.contains("TOTEM_MH_MAGIC") {
        return Err("this is corosync 3: unset the variable and apply patches/ instead".into());
    }
    if !tree.join("exec/totemiba.h").is_file() {
        return Err("exec/totemiba.h is missing: corosync 1.4 or 2.x is needed".into());
    }
    let config = fs::read_to_string(tree.join("include/corosync/config.h"))
        .map_err(|error| format!("run ./configure in that tree first (config.h: {error})"))?;
    // Such a tree compiles its own transport, and the linker would silently prefer it to ours.
    if config.contains("#define HAVE_RDMA") && tree.join("exec/totemiba.c").exists() {
        return Err("configure that tree again without --enable-rdma".into());
    }
    Ok(())
}

fn compile_glue(tree: &Path) -> Result<(), String> {
    for input in [GLUE, "include"] {
        println!("cargo::rerun-if-changed={input}");
    }
    for input in ["include", "exec/totemiba.h"] {
        println!("cargo::rerun-if-changed={}", tree.join(input).display());
    }

    let mut build = cc::Build::new();
    // As system headers, because the host's own warnings are not ours to fix.
    for directory in ["include", "include/corosync", "exec"] {
        build.flag("-isystem").flag(tree.join(directory));
    }
    build
        .flags(libqb_flags())
        .include("include")
        .define("_GNU_SOURCE", None)
        .define("TOTEMIBA_GLUE_IN_ARCHIVE", None)
        .file(GLUE)
        .pic(true)
        .warnings_into_errors(true)
        .try_compile("totemiba_glue")
        .map_err(|error| format!("{GLUE} does not compile against that tree: {error}"))
}

/// Empty if pkg-config does not know libqb, which corosync 1.4 does without.
fn libqb_flags() -> Vec<String> {
    let pkg_config = env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let output = Command::new(pkg_config)
        .args(["--cflags", "libqb"])
        .output();
    let flags = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&flags)
        .split_whitespace()
        .map(Into::into)
        .collect()
}
