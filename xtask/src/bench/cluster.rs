//! CPG throughput and latency through whole daemons.

use std::time::Duration;

use anyhow::{Context, Result};
use totemiba_lab::{Fault, Install, Lab, LinkLayer, OpenSm, Transport};

use super::heat::{Entrant, Heat, IN_FLIGHT, Ring};
use super::{Hosts, Results};

pub const RATE: &str = "messages a second";

pub const SIZES: [(&str, usize); 3] = [("64 B", 64), ("1 KB", 1024), ("64 KB", LARGE)];
const LARGE: usize = 64 << 10;
/// A turn's length for each node, since a larger ring takes longer to go round.
const TURN: Duration = Duration::from_millis(140);
const TURNS_IN_A_ROUND: u32 = 5;
/// A ring's first messages are slow, while the emulator translates their code.
const WARM_UP: Duration = Duration::from_millis(100);

pub fn plain(install: &Install) -> Vec<Entrant> {
    use Transport::{BesideKnet, Iba, Knet, Udp};
    let entrants = [Iba, Knet, Udp, BesideKnet].map(|it| Entrant::new(install, it));
    entrants.into()
}

/// The entrants that are compared with each other, and what they have in common.
pub fn heats(hosts: &Hosts) -> Vec<(String, Vec<Entrant>)> {
    let current = &hosts.current;
    let sealed = [Transport::Iba, Transport::Knet].map(|it| Entrant::new(current, it).encrypted());
    let mut heats = vec![
        (current.version().to_owned(), plain(current)),
        (format!("{}, encrypted", current.version()), sealed.into()),
    ];
    if let Some((ours, upstream)) = hosts.old_ours.as_ref().zip(hosts.upstream.as_ref()) {
        let entrants = [
            Entrant::new(ours, Transport::Iba),
            Entrant::upstream(upstream),
        ];
        heats.push((ours.version().to_owned(), entrants.into()));
    }
    heats
}

/// Halted labs, and their fabric's name. On InfiniBand that is the MTU at which knet and udp run.
fn boot(layer: LinkLayer, opensm: OpenSm, guests: u8, count: usize) -> Result<(Vec<Lab>, String)> {
    let lab = Lab::named(&format!("bench-{}", layer.name())).guests(guests);
    let lab = lab.link_layer(layer).subnet_manager(Some(opensm));
    let labs = lab.with_ethernet().boot_several(count)?;
    let name = match layer {
        LinkLayer::Roce => "Soft-RoCE".to_owned(),
        LinkLayer::InfiniBand => {
            let guest = labs[0].guest(1);
            let script = format!("cat /sys/class/net/{}/mtu", guest.port(0).interface());
            let mtu = labs[0].running(|| guest.run(&script))?;
            format!("IPoIB MTU {}", mtu.trim())
        }
    };
    Ok((labs, name))
}

/// Measures the rings' throughput at each of the sizes.
pub fn throughput(
    heat: &Heat,
    name: &str,
    sizes: &[(&str, usize)],
    results: &mut Results,
) -> Result<()> {
    for &(size, bytes) in sizes {
        heat.saturate(bytes, WARM_UP)?;
        for _ in 0..TURNS_IN_A_ROUND {
            for (ring, rate) in heat.saturate(bytes, TURN * heat.nodes())? {
                results.add(&format!("{name}, {size}"), RATE, ring, rate);
            }
        }
    }
    Ok(())
}

/// Runs each entrant alone in the first lab, for `turns` turns at the smallest size and at the largest.
pub fn each_alone(
    labs: &[Lab],
    entrants: &[Entrant],
    turns: u32,
    mut measure: impl FnMut(&Ring, (&str, usize)) -> Result<()>,
) -> Result<()> {
    for entrant in entrants.chunks(1) {
        Heat::run(labs, entrant, 1, |heat| {
            let mut sizes = [SIZES[0], SIZES[2]].into_iter();
            sizes.try_for_each(|size| heat.take_turns(turns, |ring| measure(ring, size)))
        })?;
    }
    Ok(())
}

/// A halt would lengthen the message that is on its way, so these turns are not cut into slices.
fn latency(heat: &Heat, name: &str, results: &mut Results) -> Result<()> {
    SIZES.into_iter().try_for_each(|(size, bytes)| {
        heat.take_turns(TURNS_IN_A_ROUND, |ring| {
            let light = ring.meter.ping(bytes, TURN * heat.nodes())?;
            let measures = [
                ("median", light.median_ms),
                ("99th percentile", light.p99_ms),
            ];
            for (measure, ms) in measures {
                let ms = ms.context("no message came back")?;
                results.add(&format!("{name}, {size}: {measure}"), "ms", ring.name, ms);
            }
            Ok(())
        })
    })
}

pub fn three_nodes(
    hosts: &Hosts,
    layers: &[LinkLayer],
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let plain = plain(&hosts.current);
    for &layer in layers {
        let (labs, fabric) = boot(layer, OpenSm::default(), 3, plain.len())?;
        for (name, entrants) in heats(hosts) {
            let name = format!("{fabric}, {name}");
            Heat::run(&labs, &entrants, rounds, |heat| {
                throughput(heat, &name, &SIZES, results)?;
                latency(heat, &name, results)
            })?;
        }
    }
    if layers.contains(&LinkLayer::InfiniBand) {
        // IPoIB's MTU is nothing to RDMA, so one entrant of ours is enough.
        let entrants = [Transport::Iba, Transport::Knet, Transport::Udp];
        let entrants = entrants.map(|it| Entrant::new(&hosts.current, it));
        let opensm = OpenSm::default().with_large_mtu();
        let (labs, fabric) = boot(LinkLayer::InfiniBand, opensm, 3, entrants.len())?;
        let name = format!("{fabric}, {}", hosts.current.version());
        Heat::run(&labs, &entrants, rounds, |heat| {
            throughput(heat, &name, &SIZES, results)
        })?;
    }
    Ok(())
}

pub fn scale(
    hosts: &Hosts,
    layers: &[LinkLayer],
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let entrants = plain(&hosts.current);
    for &layer in layers {
        for nodes in [2, 3, 5, 8] {
            let (labs, fabric) = boot(layer, OpenSm::default(), nodes, entrants.len())?;
            let name = format!("{fabric}, {nodes} nodes");
            Heat::run(&labs, &entrants, rounds, |heat| {
                throughput(heat, &name, &SIZES, results)
            })?;
        }
    }
    Ok(())
}

pub fn frames(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    // A lost token stops the ring for most of a second, so a short turn is all luck.
    const LOSSY_TURN: Duration = Duration::from_secs(8);
    for (link_mtu, port_mtu) in [(4500, 4096), (1500, 1024)] {
        let ours = || Entrant::new(&hosts.current, Transport::Iba);
        let smaller = [4, 1].map(|datagrams| {
            ours()
                .named(&format!("ours, frames of {datagrams}"))
                .set("totem.netmtu", datagrams * port_mtu)
        });
        let usual = [ours(), Entrant::new(&hosts.current, Transport::Knet)];
        let entrants = Vec::from_iter(usual.into_iter().chain(smaller));
        let lab = Lab::named("bench-frames").guests(3).link_mtu(link_mtu);
        let (labs, name) = (
            lab.boot_several(entrants.len())?,
            format!("Port MTU {port_mtu}"),
        );
        Heat::run(&labs, &entrants, rounds, |heat| {
            throughput(heat, &name, &SIZES[2..], results)?;
            heat.take_turns(1, |ring| {
                let (meter, loss) = (&ring.meter, Fault::on_fabric(0).percent(5));
                let lossy = meter.saturate_under(ring.lab, loss, LARGE, IN_FLIGHT, LOSSY_TURN)?;
                let name = format!("{name}, 64 KB, 5% loss");
                results.add(&name, RATE, ring.name, lossy.per_second);
                Ok(())
            })
        })?;
    }
    Ok(())
}
