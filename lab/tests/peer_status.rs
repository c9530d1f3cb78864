//! Expectations about what `totemiba-ctl status` says of a node's peers.
//!
//! They hold at once on the other transports, which `cargo xtask bench` runs for their figures.

use anyhow::Result;
use serde_json::{Value, json};
use totemiba_lab::Cluster;
use totemiba_lab::wait::Check;

use crate::ctl::tool::{self, items};

/// Whether `found` has all that `wanted` has. Objects may have more fields, and arrays more items.
fn has(found: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, field)| has(&found[name], field)),
        Value::Array(wanted) => wanted
            .iter()
            .all(|wanted| items(found).iter().any(|item| has(item, wanted))),
        _ => found == wanted,
    }
}

/// Waits until the status of this node's ring has all that `wanted` has.
pub fn expect_status(cluster: &Cluster, node: u8, wanted: &Value) -> Result<()> {
    if !cluster.node(node).has_counters() {
        return Ok(());
    }
    cluster.wait_until(&format!("node {node}'s status to have {wanted}"), || {
        let (_, status) = tool::ask(cluster.node(node), "totemiba-ctl status --json")?;
        let is_there = has(&status["rings"][0], wanted);
        Ok(Check::that(is_there, || status.to_string()))
    })
}

/// Waits until `field` of this node's routes on path 0 has the value that is given for each peer.
pub fn expect_routes<T: Clone + Into<Value>>(
    cluster: &Cluster,
    node: u8,
    field: &str,
    routes: &[(u8, T)],
) -> Result<()> {
    let peer = |(peer, value): &(u8, T)| {
        let route = json!({"path": 0, field: value.clone().into()});
        json!({"nodeid": peer, "state": "reachable", "paths": [route]})
    };
    let peers: Vec<_> = routes.iter().map(peer).collect();
    expect_status(cluster, node, &json!({"peers": peers}))
}

/// Waits until each node is `ok`, and sends whole datagrams to all others by multicast on path 0.
pub fn expect_sound(cluster: &Cluster, members: &[u8]) -> Result<()> {
    members.iter().try_for_each(|&node| {
        let route = json!({"path": 0, "carrier": "multicast", "datagram_limit": 4096});
        let peer = |peer| json!({"nodeid": peer, "state": "reachable", "paths": [route]});
        let peers: Vec<_> = members.iter().filter(|&&n| n != node).map(peer).collect();
        expect_status(cluster, node, &json!({"health": "ok", "peers": peers}))
    })
}
