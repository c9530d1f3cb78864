//! The names and values of corosync 3's `stats.iba.node*` keys.
//!
//! Scripts rely on the names here. Add to them, but never change or remove one.

use std::ops::Range;

use super::peer::{Carrier, PeerStatus, Reach, RouteStatus};
use crate::time::Time;

type OfNode = (&'static str, fn(&PeerStatus) -> u64);
type OfLink = (&'static str, fn(&RouteStatus, Time) -> Option<u64>);

const OF_NODE: [OfNode; 2] = [
    ("reachable", |peer| {
        (peer.reach != Reach::Unreachable).into()
    }),
    ("relayed", |peer| {
        matches!(peer.reach, Reach::Relayed(_)).into()
    }),
];

/// A time is at least 1, so that 0 can mean that it is unknown.
const OF_LINK: [OfLink; 5] = [
    ("reachable", |route, _| route.carrier.map(|_| 1)),
    ("unicast", |route, _| {
        Some((route.carrier? == Carrier::Unicast).into())
    }),
    ("datagram_limit", |route, _| {
        route.datagram_limit.map(u64::from)
    }),
    ("round_trip_us", |route, _| {
        Some(route.round_trip?.as_micros().max(1) as u64)
    }),
    ("last_heard_ms", |route, now| {
        Some(now.saturating_sub(route.last_heard?).as_millis().max(1) as u64)
    }),
];

/// The keys that each node has, such as `link0.reachable` for `node2.link0.reachable`.
pub(crate) fn names(links: Range<usize>) -> Vec<String> {
    let of_link = |link| OF_LINK.map(|(name, _)| format!("link{link}.{name}"));
    let of_node = OF_NODE.into_iter().map(|(name, _)| name.into());
    of_node.chain(links.flat_map(of_link)).collect()
}

/// The value for one of the [`names`], or 0 if it is unknown. Path 0 is on `first_link`.
pub(crate) fn value(peer: &PeerStatus, first_link: usize, now: Time, name: &str) -> u64 {
    let of_link = || {
        let (link, name) = name.strip_prefix("link")?.split_once('.')?;
        let route = peer
            .routes
            .get(link.parse::<usize>().ok()?.checked_sub(first_link)?)?;
        let (_, read) = OF_LINK.iter().find(|(each, _)| *each == name)?;
        read(route, now)
    };
    let of_node = OF_NODE.iter().find(|(each, _)| *each == name);
    let of_node = of_node.map(|(_, read)| read(peer));
    of_node.or_else(of_link).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::super::samples::{NOW, relayed_peer};
    use super::*;

    #[test]
    fn each_name_has_its_value() {
        let peer = relayed_peer();
        let pair = |name: String| format!("{name}={}", value(&peer, 0, NOW, &name));
        let pairs: Vec<_> = names(0..2).into_iter().map(pair).collect();
        assert_eq!(
            pairs.join(" "),
            "reachable=1 relayed=1 \
             link0.reachable=1 link0.unicast=1 link0.datagram_limit=2048 link0.round_trip_us=42 \
             link0.last_heard_ms=1500 \
             link1.reachable=0 link1.unicast=0 link1.datagram_limit=0 link1.round_trip_us=0 \
             link1.last_heard_ms=0"
        );
        let heard_at = peer.routes[0].last_heard.unwrap();
        assert_eq!(value(&peer, 3, heard_at, "link3.last_heard_ms"), 1);
    }
}
