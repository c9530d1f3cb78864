//! The longest delivery gap when the fabric that carries the ring dies silently.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::wait::Check;
use totemiba_lab::{Cluster, Config, Fault, Lab, Launch, Load, Node, Transport};

use super::{Hosts, Results};

const ALL: &[u8] = &[1, 2, 3];
/// Both gaps are the longest in this time, which covers the slowest contender's.
const WATCH: Duration = Duration::from_secs(3);

pub fn run(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-failover").guests(3).fabrics(2).boot()?;
    for _ in 0..rounds {
        for mode in ["passive", "active"] {
            for transport in [Transport::Iba, Transport::Knet] {
                let config = Config::new(transport).links(2).set("totem.link_mode", mode);
                let cluster = Cluster::of(&lab, &Launch::new(hosts.current.clone(), config));
                let ring = cluster.start_all()?;
                expect_both_links(&cluster, transport)?;
                cluster.start_load(ALL, Load::continuous().paced(Duration::from_millis(10)))?;
                cluster.expect_delivery(ALL, ALL, 50)?;

                for (phase, fault) in [
                    ("no fault", None),
                    ("fabric 0 dies", Some(Fault::on_fabric(0))),
                ] {
                    let gap = cluster.longest_gap(ALL, || {
                        fault.map_or(Ok(()), |fault| lab.inject(fault))?;
                        lab.endure(WATCH);
                        Ok(())
                    })?;
                    let name = format!("Longest gap, {mode}, {phase}");
                    results.add(&name, "ms", transport.name(), gap.as_secs_f64() * 1000.0);
                }
                cluster.expect_unchanged(&ring)?;
                lab.heal()?;
                cluster.ask(ALL, Node::kill)?;
            }
        }
    }
    Ok(())
}

fn expect_both_links(cluster: &Cluster, transport: Transport) -> Result<()> {
    if transport == Transport::Iba {
        return cluster.expect_both_paths_armed();
    }
    cluster.wait_until("knet's links to be up", || {
        let links = cluster
            .ask(ALL, |node| node.run("corosync-cfgtool -s"))?
            .concat();
        Ok(Check::that(!links.contains("disconnected"), || {
            links.clone()
        }))
    })
}
