//! A ring's report. The daemon has its own copy of the library, which may be a later one, so
//! states are left as text and unknown fields are passed on. Fields that the first release lacks
//! are passed on only if they are there.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::carrier::BesideKnet;
use super::peer::{self, Peer};

#[derive(Deserialize, Serialize)]
pub struct Ring {
    #[serde(skip_deserializing)]
    pub health: Health,
    pub pid: u32,
    pub ring: u8,
    pub version: String,
    pub corosync_major: u8,
    pub uptime_seconds: f64,
    pub protection: String,
    pub net_mtu: u32,
    pub link_mode: Option<String>,
    pub migrations: u64,
    pub multicast_failures: u64,
    pub cut_off: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multicast: Option<String>,
    pub paths: Vec<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peers: Option<Vec<Peer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beside_knet: Option<BesideKnet>,
    #[serde(flatten)]
    later: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
pub struct Path {
    pub path: u8,
    pub address: Option<IpAddr>,
    pub mcastaddr: IpAddr,
    pub mcastport: u16,
    pub device: Option<String>,
    pub port: Option<u8>,
    pub link_layer: Option<String>,
    pub mtu: Option<u16>,
    pub state: String,
    pub state_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unicast_data: Option<bool>,
    pub active: bool,
    pub failover: Option<Failover>,
    pub last_error: Option<LastError>,
    pub frames_sent: u64,
    pub frames_received: u64,
    pub rejoins: u64,
    pub queue_pairs_revived: u64,
    pub ports_opened: u64,
    pub drops: BTreeMap<String, u64>,
    #[serde(flatten)]
    later: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
pub struct Failover {
    pub state: String,
    pub state_seconds: f64,
}

#[derive(Deserialize, Serialize)]
pub struct LastError {
    pub message: String,
    pub age_seconds: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Degraded,
    #[default]
    Down,
}

impl Ring {
    pub fn parse(line: &[u8]) -> serde_json::Result<Self> {
        let mut ring: Self = serde_json::from_slice(line)?;
        ring.health = ring.judge();
        Ok(ring)
    }

    pub fn peers(&self) -> &[Peer] {
        self.peers.as_deref().unwrap_or_default()
    }

    fn judge(&self) -> Health {
        let peers = self.peers();
        let misses_a_peer = peers.iter().any(Peer::is_behind_a_fault) || peer::are_all_lost(peers);
        // A path is armed by the peers' probes, so a lone node's cannot be.
        let is_alone = self.peers.is_some() && peers.iter().all(Peer::is_unreachable);
        let is_sound = |path: &Path| path.is_settled() && (path.is_armed() || is_alone);
        if self
            .beside_knet
            .as_ref()
            .is_some_and(BesideKnet::has_fallen_back)
        {
            Health::Degraded
        } else if self.cut_off || !self.paths.iter().any(Path::can_send) {
            Health::Down
        } else if misses_a_peer || !self.paths.iter().all(is_sound) {
            Health::Degraded
        } else {
            Health::Ok
        }
    }
}

impl Path {
    fn can_send(&self) -> bool {
        self.unicast_data == Some(true)
            || ["joined", "rejoining", "unicast"].contains(&self.state.as_str())
    }

    fn is_settled(&self) -> bool {
        ["joined", "unicast"].contains(&self.state.as_str())
    }

    fn is_armed(&self) -> bool {
        self.failover.iter().all(|now| now.state == "armed")
    }
}
