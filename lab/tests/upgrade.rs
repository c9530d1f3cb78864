//! Nodes of each release share a ring with current ones, through an upgrade and its rollback.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use totemiba_lab::history::{EarlierBuild, RELEASES};
use totemiba_lab::wait::Check;
use totemiba_lab::{Cluster, Config, Fault, Install, Lab, Launch, Load, Node, Transport, capture};

const ALL: &[u8] = &[1, 2, 3];
/// Node 1 is always current, and node 3 always released.
const UPGRADED: u8 = 2;
const HEARTBEAT: u8 = 0x48;
/// Long enough for each frame that a node sends by the clock.
const IDLE: Duration = Duration::from_millis(2500);

struct MixedRing<'lab> {
    lab: &'lab Lab,
    cluster: Cluster<'lab>,
    current: Launch,
    released: Launch,
}

fn with_each_release(
    name: &str,
    fabrics: u8,
    config: &Config,
    story: impl Fn(&MixedRing) -> Result<()>,
) -> Result<()> {
    RELEASES.iter().try_for_each(|commit| {
        let release = EarlierBuild::of(commit);
        let released = Launch::new(release.install()?, config.clone());
        let current = Launch::new(Install::from_env()?, config.clone());
        let name = format!("upgrade-{name}-{}", release.name());
        let lab = Lab::named(&name).guests(3).fabrics(fabrics).boot()?;
        let cluster = Cluster::of(&lab, &released);
        cluster.install_key()?;
        cluster.node(1).start_with(current.clone())?;
        cluster.ask(&[2, 3], Node::start)?;
        let ring = MixedRing {
            lab: &lab,
            cluster,
            current,
            released,
        };
        ring.expect_to_work()?;
        story(&ring)
    })
}

/// A released node counts an unknown kind of frame as foreign, or if sealed as malformed.
fn unknown_frames(node: &Node) -> Result<u64> {
    let statistics = node.run("corosync-cmapctl -m stats stats.iba.")?;
    let causes = [".drops.foreign ", ".drops.malformed "];
    let is_of_cause = |line: &&str| causes.iter().any(|cause| line.contains(cause));
    let lines = Vec::from_iter(statistics.lines().filter(is_of_cause));
    ensure!(
        lines.len() >= causes.len(),
        "a counter is missing: {statistics}"
    );
    let count = |line: &str| line.rsplit(' ').next()?.parse::<u64>().ok();
    let total: Option<_> = lines.into_iter().map(count).sum();
    total.with_context(|| format!("a counter is no number: {statistics}"))
}

impl MixedRing<'_> {
    fn expect_to_work(&self) -> Result<()> {
        let ring = self.cluster.expect_ring(ALL)?;
        let load = Load::messages(30).sizes(1..=100_000);
        self.cluster.exchange(ALL, load)?;
        self.lab.endure(IDLE);
        self.cluster.expect_unchanged(&ring)?;
        self.expect_nothing_unknown()
    }

    fn expect_nothing_unknown(&self) -> Result<()> {
        for node in self.cluster.nodes() {
            if node.launch().install.prefix() == self.released.install.prefix() {
                let (count, node) = (unknown_frames(node)?, node.number());
                ensure!(count == 0, "node {node} was sent {count} unknown frames");
            }
        }
        Ok(())
    }

    /// Replaces a daemon while the other two are under load, which must stay together.
    fn replace(&self, launch: &Launch) -> Result<()> {
        let (others, node) = (&[1, 3], self.cluster.node(UPGRADED));
        let earlier = self.cluster.node(1).rings()?.len();
        self.cluster.start_steady_load(others)?;
        node.stop()?;
        node.start_with(launch.clone())?;
        self.cluster.expect_ring(ALL)?;
        self.cluster.stop_load(others)?;
        let rings = self.cluster.node(1).rings()?.split_off(earlier);
        ensure!(
            rings.iter().all(|ring| ring.members.contains(&3)),
            "nodes 1 and 3 were apart: {rings:?}"
        );
        self.expect_to_work()
    }

    fn upgrade(&self) -> Result<()> {
        self.replace(&self.current).context("in the upgrade")
    }

    fn roll_back(&self) -> Result<()> {
        self.replace(&self.released).context("in the rollback")
    }

    /// A killed daemon says no goodbye, so its peers must find out what its successor knows.
    fn roll_back_after_a_crash(&self) -> Result<()> {
        let node = self.cluster.node(UPGRADED);
        node.kill()?;
        node.start_with(self.released.clone())?;
        self.cluster.expect_ring(ALL)?;
        self.cluster.exchange(ALL, Load::messages(30))?;
        self.lab.endure(IDLE);

        let at_first = unknown_frames(node)?;
        self.lab.endure(IDLE);
        let later = unknown_frames(node)?;
        println!("After the crash, {at_first} unknown frames");
        ensure!(
            later == at_first,
            "unknown frames keep coming: {at_first}, then {later}"
        );
        Ok(())
    }

    /// The released node refuses a new authkey, so the others must go on with the old one.
    fn try_a_new_key(&self) -> Result<()> {
        let (cluster, config) = (&self.cluster, &self.current.config);
        cluster.start_steady_load(ALL)?;
        let ring = cluster.expect_ring(ALL)?;
        cluster.ask(ALL, |node| node.install_key(2))?;
        cluster.reload(ALL, config)?;
        cluster.node(3).expect_log("cannot change the authkey")?;
        let line = "since node 3 at 10.77.0.3 has not proven the new one";
        cluster.ask(&[1, UPGRADED], |node| node.expect_log(line))?;
        cluster.expect_no_harm(ALL, &ring)?;

        cluster.install_key()?;
        cluster.reload(ALL, config)
    }

    /// Silences fabric 0 under load and heals it. Every node must follow, in the same ring.
    fn fail_over_and_back(&self) -> Result<()> {
        let cluster = &self.cluster;
        cluster.expect_both_paths_armed()?;
        cluster.start_steady_load(ALL)?;
        let ring = cluster.expect_ring(ALL)?;
        let moved = "path 1: now carries the ring";
        let before = cluster.ask(ALL, |node| node.times_logged(moved))?;

        self.lab.inject(Fault::on_fabric(0))?;
        for (node, times) in cluster.nodes().iter().zip(before) {
            node.expect_nth_log(times + 1, moved)?;
        }
        cluster.expect_delivery(ALL, ALL, 20)?;
        self.lab.heal()?;
        cluster.expect_both_paths_armed()?;

        cluster.stop_load(ALL)?;
        cluster.expect_unchanged(&ring)?;
        self.expect_nothing_unknown()
    }
}

#[test]
fn a_plain_ring_is_upgraded_and_rolled_back_even_after_a_crash() -> Result<()> {
    with_each_release("plain", 1, &Config::new(Transport::Iba), |ring| {
        let capture = ring.lab.guest(1).port(0).capture()?;
        ring.upgrade()?;
        // So there is something that the released node is being spared.
        ring.cluster.wait_until("a heartbeat at node 1", || {
            let datagrams = capture::datagrams(&capture)?;
            let is_seen = datagrams
                .iter()
                .any(|it| it.payload.starts_with(&[HEARTBEAT]));
            Ok(Check::that(is_seen, || "none so far".into()))
        })?;
        ring.roll_back()?;
        ring.upgrade()?;
        ring.roll_back_after_a_crash()
    })
}

#[test]
fn a_sealed_ring_is_upgraded_keeps_the_key_that_all_have_and_is_rolled_back() -> Result<()> {
    let config = Config::new(Transport::Iba).protected();
    with_each_release("sealed", 1, &config, |ring| {
        ring.upgrade()?;
        ring.try_a_new_key()?;
        ring.roll_back()
    })
}

#[test]
fn a_ring_on_two_paths_fails_over_between_its_upgrade_and_rollback() -> Result<()> {
    let config = Config::new(Transport::Iba).links(2);
    let config = config.set("totem.iba_failback_ms", 100);
    with_each_release("two-paths", 2, &config, |ring| {
        ring.upgrade()?;
        ring.fail_over_and_back()?;
        ring.roll_back()?;
        ring.fail_over_and_back()
    })
}
