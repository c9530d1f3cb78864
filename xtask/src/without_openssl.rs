//! Checks of the library and the tool as they are built without OpenSSL.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::run;

const PROTECTED: &str = "\
totem {
    version: 2
    cluster_name: example
    transport: iba
    secauth: on
}
nodelist {
    node {
        nodeid: 1
        name: HOST
        ring0_addr: 192.0.2.1
    }
}
";

/// `built` is cargo's directory that holds both.
pub fn check(built: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    // It links with nothing but the pkg-config file's flags, and allows no undefined symbol.
    run::logged(
        run::make("install-devel")
            .arg("installcheck")
            .arg(format!("archive={}", built.join("libtotemiba.a").display()))
            .arg(format!("prefix={}", scratch.path().display())),
        "without-openssl",
    )?;
    let module = fs::read_to_string(scratch.path().join("lib/pkgconfig/totemiba.pc"))?;
    ensure!(
        !module.contains("libcrypto"),
        "totemiba.pc asks for OpenSSL"
    );

    let file = scratch.path().join("corosync.conf");
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    fs::write(&file, PROTECTED.replace("HOST", host.trim()))?;
    let output = Command::new(built.join("totemiba-ctl"))
        .args(["check", "--corosync=3", "--config"])
        .arg(file)
        .output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    ensure!(
        !output.status.success()
            && said.contains("secauth asks for protection, but totemiba was built without OpenSSL"),
        "totemiba-ctl check does not refuse protection by name:\n{said}"
    );
    Ok(())
}
