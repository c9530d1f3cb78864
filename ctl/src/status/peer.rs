//! What a ring reports of one of its peers. As in the ring's report, states are left as text and
//! unknown fields are passed on.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Deserialize, Serialize)]
pub struct Peer {
    pub address: IpAddr,
    pub nodeid: Option<u32>,
    pub listed: bool,
    pub member: bool,
    pub state: String,
    pub relay: Option<IpAddr>,
    pub running: Option<bool>,
    pub paths: Vec<Route>,
    #[serde(flatten)]
    later: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
pub struct Route {
    pub path: u8,
    pub address: Option<IpAddr>,
    pub reachable: bool,
    pub carrier: Option<String>,
    pub datagram_limit: Option<u16>,
    pub round_trip_seconds: Option<f64>,
    pub last_heard_seconds: Option<f64>,
    #[serde(flatten)]
    later: Map<String, Value>,
}

impl Peer {
    pub fn is_unreachable(&self) -> bool {
        self.state == "unreachable"
    }

    pub fn is_relayed(&self) -> bool {
        self.state == "relayed"
    }

    /// Whether a fault is known to lie between the two nodes.
    pub fn is_behind_a_fault(&self) -> bool {
        self.is_relayed() || self.is_unreachable() && self.running == Some(true)
    }

    /// Whether the peer was there, and went without a word.
    pub fn has_fallen_silent(&self) -> bool {
        let heard = |route: &Route| route.last_heard_seconds.is_some();
        let was_there = self.member || self.paths.iter().any(heard);
        self.is_unreachable() && self.running.is_none() && was_there
    }
}

/// Whether the node may be cut off from all others. Nobody is left to say if they still run.
pub fn are_all_lost(peers: &[Peer]) -> bool {
    peers.iter().all(Peer::is_unreachable) && peers.iter().any(Peer::has_fallen_silent)
}
