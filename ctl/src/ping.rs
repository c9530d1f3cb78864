//! `totemiba-ctl ping`: each node queries each peer by unicast, and the peer answers by unicast and
//! by multicast, if it is in the group. Ping has its own group and port, so no daemon sees its
//! traffic.

mod message;
mod peer;
mod session;
mod socket;
mod tally;

use std::net::IpAddr;
use std::time::Duration;
use std::{fmt, thread};

use clap::value_parser;
use serde::Serialize;

use crate::conf::{self, Fallback, Source};
use crate::machine::Machine;
use crate::outcome::{Exit, Printout, Problem, Stop};
use crate::{endpoint, status};
use tally::Figures;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    conf: conf::Options,
    /// Queries to each node
    #[arg(short = 'n', long, default_value_t = 20, value_parser = value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// Time between queries; longer if there are many nodes
    #[arg(short, long, value_name = "MS", default_value_t = 200, value_parser = value_parser!(u16).range(10..))]
    interval: u16,
    /// Bytes in a datagram, if both ports take that many
    #[arg(short, long, value_name = "BYTES", default_value_t = 4096, value_parser = value_parser!(u16).range(64..=4096))]
    size: u16,
    /// How long to wait for the other nodes to start
    #[arg(short, long, value_name = "SECONDS", default_value_t = 30)]
    wait: u16,
    /// The multicast group [default: 239.253.73.1, and .2 on path 1]
    #[arg(long, value_name = "ADDRESS")]
    group: Option<IpAddr>,
    /// The RDMA port
    #[arg(long, default_value_t = 4321, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// Every node's name or address, including this one [default: those in the configuration]
    nodes: Vec<String>,
}

/// What to do on one path.
struct Plan {
    local: IpAddr,
    /// The peers to query. If empty, they are discovered by multicast.
    peers: Vec<IpAddr>,
    group: IpAddr,
    port: u16,
    count: u32,
    interval: Duration,
    size: u16,
    /// The value of `iba_mtu`. Port MTUs may differ above it.
    mtu_limit: u16,
    fallback: Fallback,
    options: totemiba::ring::Options,
    wait: Duration,
}

#[derive(Serialize)]
struct Results {
    ok: bool,
    paths: Vec<PathResult>,
}

#[derive(Default, Serialize)]
struct PathResult {
    path: usize,
    address: Option<IpAddr>,
    mtu: Option<u16>,
    error: Option<Problem>,
    warning: Option<Problem>,
    peers: Vec<PeerResult>,
}

#[derive(Serialize)]
struct PeerResult {
    address: IpAddr,
    mtu: Option<u16>,
    datagram_bytes: Option<u16>,
    unicast: Figures,
    multicast: Figures,
    error: Option<Problem>,
    /// A fault that the configured ring can bear.
    warning: Option<Problem>,
}

/// This node's address on a path, and all the nodes'.
type Addresses = Result<(IpAddr, Vec<IpAddr>), Problem>;

pub fn run(options: &Options, json: bool) -> Result<Printout, Stop> {
    let machine = Machine::this()?;
    let configured = Source::find(&options.conf).and_then(|source| {
        let configuration = source.read(&machine);
        configuration.map_err(|problem| problem.stop(Exit::Fault))
    });
    let configured = configured.map(|configuration| configuration.paths);
    let known = configured.as_deref().unwrap_or_default();
    let taken = status::in_use(known);
    let first = known.first().cloned();
    let addresses: Vec<Addresses> = if options.nodes.is_empty() {
        let of_path = |path: &conf::Path| Ok((path.local(&machine)?.ip, path.nodes.clone()));
        configured?.iter().map(of_path).collect()
    } else {
        let named = named_nodes(&options.nodes, &machine);
        vec![Ok(named.map_err(|problem| problem.stop(Exit::Usage))?)]
    };
    let plans: Vec<_> = (1..)
        .zip(addresses)
        .map(|(number, addresses)| {
            addresses.map(|addresses| options.plan(number, addresses, first.as_ref()))
        })
        .collect();
    for plan in plans.iter().flatten() {
        plan.keep_clear_of(&taken)
            .map_err(|problem| problem.stop(Exit::Usage))?;
    }

    let paths: Vec<_> = thread::scope(|scope| {
        let start = |(index, plan)| scope.spawn(move || ping_path(index, plan));
        let threads: Vec<_> = plans.into_iter().enumerate().map(start).collect();
        let finish = |thread: thread::ScopedJoinHandle<_>| thread.join().expect("a path panicked");
        threads.into_iter().map(finish).collect()
    });
    let is_sound = |path: &PathResult| {
        path.error.is_none() && path.peers.iter().all(|peer| peer.error.is_none())
    };
    let ok = paths.iter().all(is_sound);
    Ok(Printout::of(
        &Results { ok, paths },
        json,
        Exit::well_if(ok),
    ))
}

fn ping_path(index: usize, plan: Result<Plan, Problem>) -> PathResult {
    let mut result = PathResult {
        path: index,
        ..PathResult::default()
    };
    result.error = plan.and_then(|plan| session::run(&plan, &mut result)).err();
    result
}

fn named_nodes(names: &[String], machine: &Machine) -> Addresses {
    let resolve = |name: &String| {
        let found = conf::resolve_any(name).into_iter();
        found
            .min_by_key(IpAddr::is_ipv6)
            .ok_or_else(|| Problem::new(format!("cannot resolve {name:?}"), "Give an IP address."))
    };
    let nodes = names.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
    let local = nodes.iter().find(|&&ip| machine.address(ip).is_some());
    let local = local.ok_or(Problem::new(
        "none of the nodes is this machine",
        "List its RDMA address too, so that every node can run the same command.",
    ))?;
    Ok((*local, nodes))
}

impl Options {
    fn plan(
        &self,
        number: u8,
        (local, mut peers): (IpAddr, Vec<IpAddr>),
        configured: Option<&conf::Path>,
    ) -> Plan {
        let mtu_limit = configured.map_or(u16::MAX, |path| path.config.mtu_limit);
        peers.retain(|&peer| peer != local);
        peers.sort_unstable();
        peers.dedup();
        Plan {
            local,
            peers,
            group: self.group.unwrap_or(endpoint::test_group(local, number)),
            port: self.port,
            count: self.count,
            interval: Duration::from_millis(self.interval.into()),
            size: self.size.min(mtu_limit),
            mtu_limit,
            fallback: configured.map_or(Fallback::UNKNOWN, |path| path.fallback),
            options: configured.map(|path| path.options).unwrap_or_default(),
            wait: Duration::from_secs(self.wait.into()),
        }
    }
}

impl Plan {
    fn keep_clear_of(&self, (groups, ports): &(Vec<IpAddr>, Vec<u16>)) -> Result<(), Problem> {
        let (group, port) = (self.group, self.port);
        let (detail, option) = if ports.contains(&port) {
            (format!("port {port} is corosync's"), "--port")
        } else if groups.contains(&group) {
            (format!("the group {group} is corosync's"), "--group")
        } else if !group.is_multicast() || group.is_ipv4() != self.local.is_ipv4() {
            let local = self.local;
            (
                format!("{group} is no multicast group for {local}"),
                "--group",
            )
        } else {
            return Ok(());
        };
        let remedy = format!("Give every node another {option}.");
        Err(Problem::new(detail, remedy))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for path in &self.paths {
            write!(f, "path {}", path.path)?;
            if let Some(address) = path.address {
                write!(f, ": {address}")?;
            }
            if let Some(mtu) = path.mtu {
                write!(f, ", MTU {mtu}")?;
            }
            writeln!(f)?;
            for peer in &path.peers {
                let address = peer.address.to_string();
                if peer.unicast.sent > 0 {
                    writeln!(f, "  {address:<15} unicast    {}", peer.unicast)?;
                }
                if peer.multicast.sent > 0 {
                    writeln!(f, "  {address:<15} multicast  {}", peer.multicast)?;
                }
                if let Some(warning) = &peer.warning {
                    writeln!(f, "  {address:<15} warning    {warning}")?;
                }
                if let Some(error) = &peer.error {
                    writeln!(f, "  {address:<15} FAILED     {error}")?;
                }
            }
            if let Some(warning) = &path.warning {
                writeln!(f, "  warning {warning}")?;
            }
            if let Some(error) = &path.error {
                writeln!(f, "  FAILED  {error}")?;
            }
        }
        Ok(())
    }
}
