//! `cargo xtask bench`: the contenders side by side, in turns, in the same guests.

mod beside;
mod chart;
mod cluster;
mod counts;
mod earlier;
mod failover;
mod heat;
mod profile;
mod recovery;
mod results;
mod sampling;
mod transport;

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use totemiba_lab::Install;
use totemiba_lab::history::RELEASES;

use self::results::Results;
use crate::scenarios::LinkLayers;
use crate::{archive, corosync, history, packages, paths, progress};

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: transport counts cluster scale frames]
    suites: Vec<Suite>,
    /// How often the contenders are started anew, for several turns each
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// A corosync 2.x with its own C transport, to compare with
    #[arg(long, value_name = "PREFIX")]
    upstream: Option<PathBuf>,
    /// The same release, linked with our library
    #[arg(long, value_name = "PREFIX", requires = "upstream")]
    ours: Option<PathBuf>,
    /// What the earlier suite compares with [default: the last release]
    #[arg(long, default_value = RELEASES[RELEASES.len() - 1], hide_default_value = true)]
    commit: String,
    /// Run the transport suite over ssh, on two hosts that have this checkout at the same path
    #[arg(
        long,
        num_args = 2,
        value_name = "RDMA_ADDRESS",
        conflicts_with = "suites"
    )]
    hosts: Vec<Ipv4Addr>,
    #[command(
        flatten,
        next_help_heading = "The fabrics of the cluster, scale and recovery suites"
    )]
    layers: LinkLayers,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Token rotations, CPU time and system calls, without Totem
    Transport,
    /// Instructions, system calls and wake-ups for each message, and an idle ring's wake-ups
    Counts,
    /// CPG throughput and latency on three nodes
    Cluster,
    /// CPG throughput on two to eight nodes
    Scale,
    /// CPG throughput by frame size, port MTU and loss
    Frames,
    /// Instructions and throughput beside an earlier commit's
    Earlier,
    /// CPG throughput with RDMA beside knet, and with iba_link absent
    BesideKnet,
    /// Where a node's CPU time goes
    Profile,
    /// Delivery gaps and recovery times under each fabric fault
    Recovery,
    /// The delivery gap when one of two paths dies silently
    Failover,
}

/// The corosync builds that take part.
struct Hosts {
    current: Install,
    upstream: Option<Install>,
    old_ours: Option<Install>,
}

pub fn run(options: &Options) -> Result<()> {
    let installed = |prefix: &Option<PathBuf>| prefix.as_ref().map(Install::at).transpose();
    let (upstream, old_ours) = (installed(&options.upstream)?, installed(&options.ours)?);
    if let Some((upstream, ours)) = upstream.as_ref().zip(old_ours.as_ref()) {
        ensure!(
            upstream.version() == ours.version(),
            "--ours and --upstream must be one release"
        );
    }
    if let [first, second] = options.hosts[..] {
        packages::install(&["libqb-dev", "valgrind"])?;
        archive::build()?;
        let mut results = Results::default();
        transport::over_ssh([first, second], upstream, options.rounds, &mut results)?;
        return publish("hosts", &results);
    }

    packages::install_all()?;
    archive::build()?;
    let hosts = Hosts {
        current: Install::at(corosync::build()?)?,
        upstream,
        old_ours,
    };
    let speed = [
        Suite::Transport,
        Suite::Counts,
        Suite::Cluster,
        Suite::Scale,
        Suite::Frames,
    ];
    for &suite in if options.suites.is_empty() {
        &speed[..]
    } else {
        &options.suites
    } {
        let name = suite.to_possible_value().expect("no suite is hidden");
        progress::step(format!(
            "Measuring \"{}\" on RDMA in software, which is no adapter",
            name.get_name()
        ));
        let (rounds, mut results) = (options.rounds, Results::default());
        let layers = options.layers.chosen();
        let outcome = match suite {
            Suite::Transport => transport::in_guests(&hosts, rounds, &mut results),
            Suite::Counts => counts::run(&hosts, rounds, &mut results),
            Suite::Cluster => cluster::three_nodes(&hosts, layers, rounds, &mut results),
            Suite::Scale => cluster::scale(&hosts, layers, rounds, &mut results),
            Suite::Frames => cluster::frames(&hosts, rounds, &mut results),
            Suite::Earlier => earlier::run(
                &hosts,
                &history::build(&options.commit)?,
                rounds,
                &mut results,
            ),
            Suite::BesideKnet => {
                beside::run(&hosts, &history::build(RELEASES[0])?, rounds, &mut results)
            }
            Suite::Profile => profile::run(&hosts, rounds, &mut results),
            Suite::Recovery => recovery::run(&hosts, layers, &mut results),
            Suite::Failover => failover::run(&hosts, rounds, &mut results),
        };
        publish(name.get_name(), &results)?;
        outcome?;
        if suite == Suite::Cluster {
            fs::write(
                directory().join("throughput.svg"),
                chart::draw(&results, cluster::RATE),
            )?;
        }
    }
    Ok(())
}

fn directory() -> PathBuf {
    paths::target().join("bench")
}

fn publish(name: &str, results: &Results) -> Result<()> {
    println!("{}", results.table());
    fs::create_dir_all(directory())?;
    let file = directory().join(format!("{name}.json"));
    fs::write(&file, format!("{:#}\n", results.json()))?;
    progress::note(format!("As JSON: {}", file.display()));
    Ok(())
}
