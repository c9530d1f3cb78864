use anyhow::{Context, Result};
use serde_json::{Value, json};
use totemiba_lab::shell::quote;
use totemiba_lab::wait::Check;
use totemiba_lab::{Cluster, Config, Lab, Load, Node, Transport};

use super::tool::{self, items, says};

const ALL: &[u8] = &[1, 2, 3];
const STATUS: &str = "totemiba-ctl status --json";

/// Connects 200 times, and neither reads nor hangs up.
const IDLE_READER: &str = r#"
use IO::Socket::UNIX;
my @held = map { IO::Socket::UNIX->new(glob "/run/totemiba/*.sock") or die } 1 .. 200;
$| = 1; print "connected\n"; sleep;
"#;

/// Waits for the exit code and each path's state, failover state and whether it is active.
fn expect_status(cluster: &Cluster, node: u8, expected: Value) -> Result<Value> {
    cluster.wait_until(&format!("the status {expected}"), || {
        let (code, json) = tool::ask(cluster.node(node), STATUS)?;
        let ring = &json["rings"][0];
        let of_path = |path: &Value| {
            let armed = path["failover"]["state"] == "armed";
            json!([path["state"], armed, path["active"]])
        };
        let paths: Vec<_> = items(&ring["paths"]).iter().map(of_path).collect();
        Ok(if json!([code, ring["health"], paths]) == expected {
            Check::Done(ring.clone())
        } else {
            Check::Pending(json.to_string())
        })
    })
}

/// Waits for the health, and each peer's node id, state and carrier on each path.
pub fn expect_peers(cluster: &Cluster, node: u8, health: &str, expected: Value) -> Result<Value> {
    cluster.wait_until(&format!("{health}, with the peers {expected}"), || {
        let (_, json) = tool::ask(cluster.node(node), STATUS)?;
        let ring = &json["rings"][0];
        let of_peer = |peer: &Value| {
            let carriers: Value = items(&peer["paths"])
                .iter()
                .map(|path| path["carrier"].clone())
                .collect();
            json!([peer["nodeid"], peer["state"], carriers])
        };
        let peers: Value = items(&ring["peers"]).iter().map(of_peer).collect();
        Ok(if ring["health"] == health && peers == expected {
            Check::Done(ring.clone())
        } else {
            Check::Pending(json.to_string())
        })
    })
}

/// Waits until `corosync-cfgtool -sb` shows this for each link.
fn expect_links(cluster: &Cluster, node: u8, expected: [&str; 2]) -> Result<()> {
    cluster.wait_until(&format!("the links {expected:?}"), || {
        let text = cluster.node(node).run("corosync-cfgtool -sb")?;
        let links = text
            .lines()
            .filter_map(|line| line.strip_prefix("\tstatus\t= "));
        Ok(Check::that(links.eq(expected), || text.clone()))
    })
}

pub fn statistic(node: &Node, name: &str) -> Result<u64> {
    let line = node.run(&format!("corosync-cmapctl -m stats -g stats.iba.{name}"))?;
    Ok(line
        .split_once("= ")
        .context(line.clone())?
        .1
        .trim()
        .parse()?)
}

#[test]
fn every_tool_shows_each_peer_on_each_path_through_a_failover() -> Result<()> {
    let lab = tool::boot(Lab::named("ctl-status").guests(3).fabrics(2))?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba).links(2))?;
    let (one, two) = (cluster.node(1), cluster.node(2));
    let sound = json!([0, "ok", [["joined", true, true], ["joined", true, false]]]);

    let before = expect_status(&cluster, 2, sound.clone())?;
    let path = &before["paths"][1];
    assert_eq!(
        json!([
            before["pid"],
            before["protection"],
            path["address"],
            path["device"],
            path["mtu"]
        ]),
        json!([two.pid()?, "off", "10.77.1.2", "rxe1", 4096])
    );
    expect_links(&cluster, 1, ["n33", "n33"])?;
    let on_both = |node| json!([node, "reachable", ["multicast", "multicast"]]);
    let peers = expect_peers(&cluster, 1, "ok", json!([on_both(2), on_both(3)]))?;
    let (peer, route) = (&peers["peers"][0], &peers["peers"][0]["paths"][1]);
    assert_eq!(
        json!([
            peer["member"],
            peer["running"],
            route["address"],
            route["datagram_limit"]
        ]),
        json!([true, true, "10.77.1.2", 4096])
    );
    cluster.wait_until("a round trip to node 2", || {
        let is_known = statistic(one, "node2.link1.round_trip_us")? > 0;
        Ok(Check::that(is_known, || "it is 0".into()))
    })?;

    lab.guest(2).port(0).pull_cable()?;
    let failed = json!([
        1,
        "degraded",
        [["down", false, false], ["joined", true, true]]
    ]);
    let after = expect_status(&cluster, 2, failed)?;
    assert!(after["migrations"].as_u64() > before["migrations"].as_u64());
    assert!(after["paths"][0]["last_error"]["message"].is_string());
    expect_links(&cluster, 1, ["n13", "n33"])?;
    expect_links(&cluster, 2, ["1n1", "3n3"])?;
    let on_path_1 = json!([2, "reachable", [null, "multicast"]]);
    expect_peers(&cluster, 1, "degraded", json!([on_path_1, on_both(3)]))?;
    let reachable = |link| statistic(one, &format!("node2.link{link}.reachable"));
    assert_eq!([reachable(0)?, reachable(1)?], [0, 1]);
    let nodes = one.run("corosync-cfgtool -n")?;
    for line in [
        "0.1->10.77.0.2) enabled mtu: 4096",
        "1.1->10.77.1.2) enabled connected mtu",
    ] {
        assert!(nodes.contains(line), "{nodes}");
    }
    let metrics = two.run("totemiba-ctl status --prometheus || [ $? = 1 ]")?;
    for line in [
        r#"totemiba_path_active{group="239.77.0.1",ring="0",path="1"} 1"#,
        r#"totemiba_peer_path_reachable{group="239.77.0.1",ring="0",peer="10.77.0.1",path="0"} 0"#,
    ] {
        assert!(metrics.lines().any(|each| each == line), "{metrics}");
    }

    assert_eq!(after["migrations"], statistic(two, "migrations")?);
    let listing = two.run("corosync-cmapctl -m stats stats.iba.")?;
    for line in [
        "link0.joined (u64) = 0",
        "link1.active (u64) = 1",
        "link1.drops.forged",
    ] {
        assert!(listing.contains(line), "{listing}");
    }
    assert!(statistic(two, "link1.frames_received")? > 0);
    two.run("corosync-cmapctl -C iba")?;
    assert_eq!(
        [statistic(two, "migrations")?, statistic(two, "link1.mtu")?],
        [0, 4096]
    );

    lab.guest(2).port(0).plug_cable()?;
    expect_status(&cluster, 2, sound)?;
    cluster.node(3).kill()?;
    expect_links(&cluster, 1, ["n31", "n31"])?;
    let lost = |node| json!([node, "unreachable", [null, null]]);
    expect_peers(&cluster, 1, "ok", json!([on_both(2), lost(3)]))?;
    let text = one.run("totemiba-ctl status")?;
    assert!(text.contains("unreachable node 3 at 10.77.0.3"), "{text}");

    // A node cannot tell whether it is the one that is cut off, until the other is seen to stop.
    (0..2).try_for_each(|fabric| lab.isolate(1, fabric))?;
    cluster.expect_ring(&[1])?;
    cluster.wait_until("node 1 to miss node 2", || {
        let text = one.run("totemiba-ctl status || [ $? = 1 ]")?;
        let is_so = text.contains("this node may be cut off") && !text.contains(": ok");
        Ok(Check::that(is_so, || text.clone()))
    })?;
    two.stop()?;
    lab.heal()?;
    expect_peers(&cluster, 1, "ok", json!([lost(2), lost(3)])).map(drop)
}

#[test]
fn only_root_reads_the_status_and_no_reader_holds_up_the_daemon() -> Result<()> {
    let lab = tool::boot(Lab::named("ctl-readers"))?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    let (guest, node) = (lab.guest(1), cluster.node(1));
    let sound = || json!([0, "ok", [["joined", false, true]]]);

    let as_nobody = format!("setpriv --reuid 65534 --regid 65534 --clear-groups {STATUS}");
    for preparation in ["", "chmod -R a+rwx /run/totemiba"] {
        let (code, json) = tool::ask(node, &format!("{preparation}\n{as_nobody}"))?;
        assert!(
            code == 4 && says(&json["error"]["detail"], "only root"),
            "{json}"
        );
    }

    let descriptors = format!("ls /proc/{}/fd | wc -l", node.pid()?);
    let reader = guest.spawn(
        "idle-reader",
        &format!("exec perl -e {}", quote(IDLE_READER)),
    )?;
    cluster.wait_until("the reader to connect", || {
        let connected = reader.stdout()?.contains("connected");
        Ok(Check::that(connected, || format!("{:?}", reader.stderr())))
    })?;
    cluster.exchange(&ALL[..1], Load::messages(20))?;
    expect_status(&cluster, 1, sound())?;
    assert!(guest.run(&descriptors)?.trim().parse::<u32>()? < 100);

    guest.run(&format!("kill -STOP {}", node.pid()?))?;
    let (code, json) = tool::ask(node, &format!("{STATUS} --timeout 1"))?;
    assert!(
        code == 1 && says(&json["unanswered"][0]["error"]["detail"], "no answer"),
        "{json}"
    );

    node.kill()?;
    assert_eq!(tool::ask(node, STATUS)?.0, 3);
    node.start()?;
    expect_status(&cluster, 1, sound())?;
    assert_eq!(
        guest.run("ls /run/totemiba")?,
        format!("{}-0.sock\n", node.pid()?)
    );
    node.stop()?;
    assert_eq!(guest.run("ls /run/totemiba")?, "");
    Ok(())
}
