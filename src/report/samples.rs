//! Built values, for the tests of a report's forms.

use std::time::Duration;

use super::peer::{Carrier, PeerStatus, Reach, RouteStatus};
use super::snapshot::{Profile, Report};
use crate::config::Multicast;
use crate::time::Time;
use crate::wire::seal::Protection;

pub const NOW: Time = Duration::from_secs(10);

/// The report of a ring that has only these peers to tell of.
pub fn json(peers: Vec<PeerStatus>) -> String {
    let profile = Profile {
        host_major: 3,
        ring_number: 0,
        protection: Protection::Off,
        multicast: Multicast::Auto,
        link_mode: None,
        ports: Vec::new(),
        knet: None,
    };
    let report = Report {
        profile: &profile,
        now: NOW,
        net_mtu: 1500,
        multicast_failures: 0,
        failover: None,
        carrier: None,
        paths: Vec::new(),
        carriage: Vec::new(),
        peers,
    };
    report.json()
}

/// A peer with every value known on path 0, and none on path 1.
pub fn relayed_peer() -> PeerStatus {
    let address = [192, 0, 2, 2].into();
    let known = RouteStatus {
        address: Some(address),
        carrier: Some(Carrier::Unicast),
        datagram_limit: Some(2048),
        round_trip: Some(Duration::from_micros(42)),
        last_heard: Some(NOW - Duration::from_millis(1500)),
    };
    let unknown = RouteStatus {
        address: None,
        carrier: None,
        datagram_limit: None,
        round_trip: None,
        last_heard: None,
    };
    PeerStatus {
        address,
        node_id: Some(2),
        is_listed: true,
        is_member: false,
        reach: Reach::Relayed([192, 0, 2, 3].into()),
        is_running: None,
        routes: vec![known, unknown],
    }
}
