//! A host and a transport of different ABIs must fail to build, since together they would crash.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::stand_in::{ABIS, Abi, StandIn};
use crate::progress;

/// How a host departs from what the glue knows, and what the compiler must say to that.
const UNKNOWN_HOSTS: [(&str, &str); 3] = [
    (
        "STAND_IN_UNANNOUNCED_ARGUMENT",
        "conflicting types for 'totemiba_initialize'",
    ),
    (
        "STAND_IN_WIDE_LENGTH",
        "conflicting types for 'totemiba_token_send'",
    ),
    ("STAND_IN_WIDE_FAMILY", "totem_ip_address is not the one"),
];

const LINK_ERROR: &str = "undefined reference to `totemiba_abi_h_of_corosync";

/// The glue, swapped into a host whose prototypes or address layout it does not know.
pub fn check_compiling() -> Result<()> {
    for (variation, diagnostic) in UNKNOWN_HOSTS {
        let host = StandIn::configure("mismatch", ABIS[0], &[variation])?;
        expect_failure(host.compile_glue(), variation, diagnostic)?;
    }
    progress::note(format!(
        "{} unknown hosts fail to compile",
        UNKNOWN_HOSTS.len()
    ));
    Ok(())
}

/// An archive with the glue for `own` inside, linked into every other host.
pub fn check_linking(own: Abi, archive: &Path) -> Result<()> {
    let link = |abi, variations: &[&str], abi_header| {
        let host = StandIn::configure("mismatch", abi, variations)?;
        host.link_shared_library(&host.compile_host(abi_header)?, archive)
    };
    link(own, &[], true)?;
    for abi in ABIS.into_iter().filter(|&abi| abi != own) {
        expect_failure(link(abi, &[], true), abi.name, LINK_ERROR)?;
    }
    let small = "STAND_IN_SMALL_FOOTPRINT";
    expect_failure(link(own, &[small], true), small, LINK_ERROR)?;
    expect_failure(link(own, &[], false), "no totemiba_abi.h", LINK_ERROR)?;
    progress::note(format!(
        "the archive for {} links into no other host",
        own.name
    ));
    Ok(())
}

fn expect_failure<T>(build: Result<T>, host: &str, diagnostic: &str) -> Result<()> {
    let Err(error) = build else {
        bail!("a mismatched host ({host}) was built");
    };
    ensure!(
        format!("{error:#}").contains(diagnostic),
        "a mismatched host ({host}) failed without \"{diagnostic}\": {error:#}"
    );
    Ok(())
}
