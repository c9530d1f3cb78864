//! Debian's OpenSM and diagnostic tools. Installing them would start a service on the machine.

use anyhow::{Context, Result};

use crate::shell::quote;
use crate::{Port, debian};

const PACKAGES: &str = "opensm libopensm9 libosmcomp5 libosmvendor5 libibumad3 libwrap0 \
    infiniband-diags libibmad5";

/// A starved guest must not be taken for dead, and a standby should take over in seconds.
const TIMEOUTS: &str = "transaction_timeout 2000\nlong_transaction_timeout 2000\n\
    sminfo_polling_timeout 2500\npolling_retry_number 2\n";

/// How one OpenSM starts. By default it has priority 0, keeps the LIDs that it finds, and makes
/// every port a full member of the default partition.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct OpenSm {
    priority: u8,
    reassign_lids: bool,
    has_large_mtu: bool,
    groups: String,
    partitions: String,
}

impl OpenSm {
    /// From 0 to 15. The highest becomes the master.
    pub fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    /// OpenSM's `-r`. Its own port gets the first LID, so LIDs move if it runs on a new port.
    pub fn reassigning_lids(self) -> Self {
        Self {
            reassign_lids: true,
            ..self
        }
    }

    /// Gives the default partition's groups an MTU of 4096 in place of 2048, and so IPoIB 4092.
    pub fn with_large_mtu(self) -> Self {
        Self {
            has_large_mtu: true,
            ..self
        }
    }

    /// Has it make a group of the default partition beforehand. `entry` starts with `mgid=`.
    pub fn group(mut self, entry: &str) -> Self {
        self.groups += &format!("{entry}\n");
        self
    }

    /// Adds a partition to its partition file.
    pub fn partition(mut self, definition: &str) -> Self {
        self.partitions += &format!("{definition}\n");
        self
    }

    /// A script that becomes OpenSM on `port`, and logs to its standard output.
    pub(super) fn script(&self, port: Port) -> String {
        let fabric = port.link.fabric;
        let options = quote(format!("{TIMEOUTS}subnet_prefix 0xfe80{fabric:012x}\n"));
        let (groups, others) = (&self.groups, &self.partitions);
        let mtu = if self.has_large_mtu { ", mtu=5" } else { "" };
        let partitions = quote(format!(
            "Default=0x7fff, ipoib{mtu}:\n{groups}ALL=full;\n{others}"
        ));
        let (guid, priority) = (port.guid(), self.priority);
        let reassign = if self.reassign_lids { "-r" } else { "" };
        format!(
            "set -e
            export OSM_CACHE_DIR=/run/opensm{fabric} OSM_TMP_DIR=/run/opensm{fabric}
            [ -d $OSM_CACHE_DIR ] || mkdir $OSM_CACHE_DIR; cd $OSM_CACHE_DIR
            printf %s {options} > opensm.conf
            printf %s {partitions} > partitions.conf
            exec opensm -F opensm.conf -P partitions.conf -f stdout -d 2 \
                -g {guid} -p {priority} {reassign} 2>&1"
        )
    }
}

/// A shell command after which OpenSM and the diagnostic tools are found.
pub(super) fn environment() -> Result<String> {
    let packages = || Ok(PACKAGES.split_whitespace().map(str::to_owned).collect());
    let root = debian::unpacked("opensm", packages, |_| Ok(()))
        .context("cannot get OpenSM; try `apt-get update`")?;
    let root = quote(root);
    Ok(format!(
        "export PATH={root}/usr/sbin:$PATH LD_LIBRARY_PATH={root}/usr/lib/x86_64-linux-gnu"
    ))
}
