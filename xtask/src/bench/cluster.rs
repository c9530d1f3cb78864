//! CPG throughput and latency through whole daemons.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result};
use totemiba_lab::{Carrier, Cluster, Config, Fault, Install, Lab, Launch, Meter, Node, Transport};

use super::{Hosts, Results};
use crate::progress;

pub const RATE: &str = "messages a second";

pub const SIZES: [(&str, usize); 3] = [("64 B", 64), ("1 KB", 1024), ("64 KB", LARGE)];
const LARGE: usize = 64 << 10;
/// On each node. An open loop would starve the client and measure nothing.
pub const IN_FLIGHT: u32 = 4;
pub const TURN: Duration = Duration::from_secs(2);
pub const THREE: &[u8] = &[1, 2, 3];

pub struct Entrant {
    pub name: String,
    transport: Transport,
    is_rival: bool,
    launch: Launch,
}

impl Entrant {
    pub fn new(install: &Install, transport: Transport) -> Self {
        let is_rival = !matches!(transport, Transport::Iba | Transport::BesideKnet);
        Self {
            name: if is_rival { transport.name() } else { "ours" }.into(),
            transport,
            is_rival,
            launch: Launch::new(install.clone(), Config::new(transport)),
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.launch.config = self.launch.config.set(key, value);
        self
    }
}

fn plain(install: &Install) -> Vec<Entrant> {
    [Transport::Iba, Transport::Knet, Transport::Udp]
        .map(|transport| Entrant::new(install, transport))
        .into()
}

/// Starts a ring of `members`, measures it and stops it.
pub fn turn(
    lab: &Lab,
    entrant: &Entrant,
    members: &[u8],
    measure: impl FnOnce(&Meter) -> Result<()>,
) -> Result<()> {
    let Entrant { name, launch, .. } = entrant;
    progress::note(format!(
        "{name} on corosync {}, {} nodes",
        launch.install.version(),
        members.len()
    ));
    let mut launch = launch.clone();
    launch.config = launch.config.listing(members);
    let cluster = Cluster::of(lab, &launch);
    let form = || {
        cluster.ask(members, Node::start)?;
        cluster.expect_ring(members)
    };
    // corosync on udp can abort while a ring forms. A failure of ours gets no second try.
    match form() {
        Err(error) if entrant.is_rival => {
            progress::note(format!("{name} formed no ring, and tries again: {error:#}"));
            cluster.ask(members, Node::kill)?;
            form()?
        }
        outcome => outcome?,
    };
    if entrant.transport == Transport::Knet {
        // It sends small datagrams until it has probed the path's MTU.
        cluster.ask(members, |node| node.expect_log("PMTUD link change"))?;
    }
    if entrant.transport == Transport::BesideKnet {
        cluster.expect_carrier(members, Carrier::Rdma)?;
    }
    measure(&Meter::start(lab, &cluster, members)?)?;
    cluster.ask(members, Node::kill).map(drop)
}

/// The entrants that are compared with each other, and what they have in common.
pub fn heats(lab: &Lab, hosts: &Hosts) -> Result<Vec<(String, Vec<Entrant>)>> {
    let current = &hosts.current;
    Cluster::of(lab, &plain(current)[0].launch).install_key()?;
    let encrypted = |transport| {
        Entrant::new(current, transport)
            .set("totem.crypto_cipher", "aes256")
            .set("totem.crypto_hash", "sha256")
    };
    let sealed = vec![encrypted(Transport::Iba), encrypted(Transport::Knet)];
    let mut heats = vec![
        (current.version().to_owned(), plain(current)),
        (format!("{}, encrypted", current.version()), sealed),
    ];
    if let Some((ours, upstream)) = hosts.old_ours.as_ref().zip(hosts.upstream.as_ref()) {
        let upstream = Entrant {
            name: "upstream's C".into(),
            is_rival: true,
            ..Entrant::new(upstream, Transport::Iba)
        };
        let entrants = vec![Entrant::new(ours, Transport::Iba), upstream];
        heats.push((ours.version().to_owned(), entrants));
    }
    Ok(heats)
}

pub fn three_nodes(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-cluster").guests(3).boot()?;
    let heats = heats(&lab, hosts)?;
    for _ in 0..rounds {
        for (heat, entrants) in &heats {
            for entrant in entrants {
                turn(&lab, entrant, THREE, |meter| {
                    for (size, bytes) in SIZES {
                        let mut add = |measure, unit, value| {
                            results.add(
                                &format!("{heat}, {size}: {measure}"),
                                unit,
                                &entrant.name,
                                value,
                            )
                        };
                        add(
                            "throughput",
                            RATE,
                            meter.saturate(bytes, IN_FLIGHT, TURN)?.per_second,
                        );
                        let light = meter.ping(bytes, TURN)?;
                        let (median, p99) = light
                            .median_ms
                            .zip(light.p99_ms)
                            .context("no message came back")?;
                        add("median latency", "ms", median);
                        add("99th percentile", "ms", p99);
                    }
                    Ok(())
                })?;
            }
        }
    }
    Ok(())
}

pub fn scale(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-scale").guests(5).boot()?;
    let mut entrants = plain(&hosts.current);
    let unicast = Entrant::new(&hosts.current, Transport::Iba).set("totem.iba_multicast", "no");
    entrants.push(unicast.named("ours, without multicast"));
    for nodes in 2..=5 {
        let members: Vec<_> = (1..=nodes).collect();
        for entrant in (0..rounds).flat_map(|_| &entrants) {
            turn(&lab, entrant, &members, |meter| {
                for (size, bytes) in &SIZES[1..] {
                    let rate = meter.saturate(*bytes, IN_FLIGHT, TURN)?.per_second;
                    results.add(&format!("{nodes} nodes, {size}"), RATE, &entrant.name, rate);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

pub fn frames(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    for (link_mtu, port_mtu) in [(4500, 4096), (1500, 1024)] {
        let lab = Lab::named("bench-frames")
            .guests(3)
            .link_mtu(link_mtu)
            .boot()?;
        let ours = [16, 4, 1].map(|datagrams| {
            Entrant::new(&hosts.current, Transport::Iba)
                .named(&format!("ours, frames of {datagrams}"))
                .set("totem.netmtu", datagrams * port_mtu)
        });
        let knet = Entrant::new(&hosts.current, Transport::Knet);
        let entrants: Vec<_> = ours.into_iter().chain([knet]).collect();
        for entrant in (0..rounds).flat_map(|_| &entrants) {
            turn(&lab, entrant, THREE, |meter| {
                let name = format!("64 KB, port MTU {port_mtu}");
                results.add(
                    &name,
                    RATE,
                    &entrant.name,
                    meter.saturate(LARGE, IN_FLIGHT, TURN)?.per_second,
                );
                let loss = Fault::on_fabric(0).percent(5);
                // A lost token stops the ring for most of a second, so a short turn is all luck.
                let rate = meter
                    .saturate_under(&lab, loss, LARGE, IN_FLIGHT, 4 * TURN)?
                    .per_second;
                results.add(&format!("{name}, 5% loss"), RATE, &entrant.name, rate);
                Ok(())
            })?;
        }
    }
    Ok(())
}
