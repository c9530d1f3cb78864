//! Runs the recovery scenarios, and collects what they measure on their way.

use std::fs;

use anyhow::{Result, ensure};
use totemiba_lab::figure::{self, Figure};
use totemiba_lab::{Install, LinkLayer, Transport, wait};

use super::{Hosts, Results};
use crate::scenarios;

/// Parts of scenarios' names. These measure any transport.
const EITHER_LAYER: &[&str] = &[
    "deaf_or_mute",
    "its_multicast_or_its_unicast",
    "third_node_relays",
    "drops_large_frames",
    "gives_up_quorum",
    "another_mcastport",
];
const SUBNET_MANAGER: &[&str] = &[
    "forty_restarts_change",
    "absent_manager",
    "swap_lids",
    "lost_joins",
    "only_manager_dies",
    "cannot_rejoin",
];
const RELOAD: &[&str] = &["reload_unlists"];

/// These ask for our own settings or log messages before they measure anything.
const OURS_ON_INFINIBAND: &[&str] = &[
    "without_the_pin",
    "stands_aside",
    "blackout_under_load",
    "blocks_for_5_s",
];
const OURS_ON_ROCE: &[&str] = &[
    "stands_aside",
    "piece_that_it_lacks",
    "splits_and_merges",
    "device_is_deleted",
    "survivors_stay_flat",
    "changed_its_mac",
];

/// Another transport fails some scenarios, and a figure that is missing means just that.
const OTHERS_PATIENCE_S: u32 = 45;

struct Contender<'hosts> {
    name: &'static str,
    install: &'hosts Install,
    transport: Transport,
    layer: LinkLayer,
}

/// Each scenario runs once, as it takes a minute.
pub fn run(hosts: &Hosts, layers: &[LinkLayer], results: &mut Results) -> Result<()> {
    let mut passed = true;
    for &layer in layers {
        let (names, shared, only_ours) = match layer {
            LinkLayer::InfiniBand => (
                [
                    "ours on InfiniBand",
                    "knet over IPoIB",
                    "upstream's C on InfiniBand",
                ],
                [SUBNET_MANAGER, EITHER_LAYER, RELOAD].concat(),
                OURS_ON_INFINIBAND,
            ),
            LinkLayer::Roce => (
                ["ours", "knet", "upstream's C"],
                EITHER_LAYER.to_vec(),
                OURS_ON_ROCE,
            ),
        };
        let contender = |name, install, transport| Contender {
            name,
            install,
            transport,
            layer,
        };
        let ours = contender(names[0], &hosts.current, Transport::Iba);
        passed &= ours.collect(&[&shared, only_ours].concat(), None, results)?;

        let knet = contender(names[1], &hosts.current, Transport::Knet);
        let upstream =
            (hosts.upstream.as_ref()).map(|host| contender(names[2], host, Transport::Iba));
        for other in [knet].into_iter().chain(upstream) {
            other.collect(&shared, Some(OTHERS_PATIENCE_S), results)?;
        }
    }
    ensure!(passed, "a scenario failed on our transport");
    Ok(())
}

impl Contender<'_> {
    /// Returns whether all scenarios passed.
    fn collect(
        &self,
        names: &[&str],
        patience_s: Option<u32>,
        results: &mut Results,
    ) -> Result<bool> {
        let file = super::directory().join("figures.jsonl");
        fs::create_dir_all(super::directory())?;
        fs::write(&file, "")?;
        let status = scenarios::named(names)?
            .env("TOTEMIBA_LAB_COROSYNC", self.install.prefix())
            .env(Transport::VARIABLE, self.transport.name())
            .env(LinkLayer::VARIABLE, self.layer.name())
            .env(figure::VARIABLE, &file)
            .envs(patience_s.map(|seconds| (wait::PATIENCE_VARIABLE, seconds.to_string())))
            .status()?;
        for line in fs::read_to_string(file)?.lines() {
            let figure: Figure = serde_json::from_str(line)?;
            results.add(&figure.name, &figure.unit, self.name, figure.value);
        }
        Ok(status.success())
    }
}
