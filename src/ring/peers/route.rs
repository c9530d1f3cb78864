//! How one peer is reached on one path, and what arrives from it there.

use std::net::IpAddr;
use std::time::Duration;

use super::search::Search;
use crate::fabric::{SourceAddress, Traffic};
use crate::path::FabricAddress;
use crate::time::Time;
use crate::wire::heartbeat::Sizes;

/// The sizes of datagram that are tested. They are the MTUs that a port or a group can have, and
/// the smallest holds any heartbeat.
pub(crate) const LADDER: [u16; 4] = [512, 1024, 2048, 4096];
/// How many rounds in a row may be lost before that counts as a failure.
pub(super) const MISSED_ROUNDS: u8 = 3;

#[derive(Default)]
pub(crate) struct Route {
    pub address: Option<IpAddr>,
    /// The source address of the peer's probes, and of its beacons.
    pub source: Option<SourceAddress>,
    pub beacon_source: Option<SourceAddress>,
    /// The queue pair from which the peer's last join came.
    pub(super) join_qpn: Option<u32>,
    /// Where the peer's queue pairs were last known to be.
    pub fabric: Option<FabricAddress>,
    /// Whether the path has an address handle for `fabric`, or is making one.
    pub has_handle: bool,
    /// The earliest time for a heartbeat's source to replace the handle.
    pub next_adoption: Time,
    pub search: Search,
    /// Our last round before LIDs may have moved, until the peer has had a later one on this route.
    pub doubted_after: Option<u32>,
    /// The largest datagram that the peer's port takes.
    pub mtu: Option<u16>,
    /// What the peer has reported to arrive from us.
    pub sizes: Sizes,
    pub arrivals: Arrivals,
    pub round_trip: Option<Duration>,
    pub heard_at: Option<Time>,
}

impl Route {
    /// The size that no datagram to the peer may exceed, if our own port allows `mtu`.
    pub fn ceiling(&self, mtu: u16) -> u16 {
        self.mtu.map_or(mtu, |theirs| theirs.min(mtu))
    }

    /// The largest datagram to send to the peer by unicast.
    pub fn unicast_limit(&self, mtu: u16) -> u16 {
        self.ceiling(self.sizes.unicast.map_or(mtu, |size| size.min(mtu)))
    }

    /// The source addresses that SIDR or heartbeats, probes, and beacons have told.
    pub(super) fn sources(&self) -> [Option<SourceAddress>; 3] {
        let resolved = self.fabric.map(FabricAddress::source_by_lid);
        [resolved, self.source, self.beacon_source]
    }

    /// Returns each join's queue pair only once, so that a dead peer is not tried for ever.
    pub fn take_join_qpn(&mut self) -> Option<u32> {
        self.join_qpn.take()
    }

    /// Whether the peer's last report has confirmed our unicast.
    pub fn carries_unicast(&self) -> bool {
        self.has_handle && self.sizes.unicast.is_some() && self.doubted_after.is_none()
    }

    /// A report that is not judged yet shows only what does arrive. The rest is assumed to.
    pub(super) fn on_report(&mut self, heard: Sizes, is_judged: bool) {
        let largest = LADDER.last().copied();
        self.sizes = match is_judged {
            true => heard,
            false => Sizes {
                unicast: self.sizes.unicast.or(heard.unicast.and(largest)),
                multicast: self.sizes.multicast.or(largest),
            },
        };
    }
}

/// For each kind of traffic and each size, how many more of the peer's rounds may come without it.
///
/// Only the peer's rounds count, never time. So a peer that is busy or dead loses no route.
pub(crate) struct Arrivals([[u8; LADDER.len()]; 2]);

/// Multicast is taken to work until it has been tested, which beside older nodes it never is.
impl Default for Arrivals {
    fn default() -> Self {
        let mut credits = [[0; LADDER.len()]; 2];
        credits[Traffic::Multicast as usize].fill(MISSED_ROUNDS + 1);
        Self(credits)
    }
}

impl Arrivals {
    pub fn on_datagram(&mut self, traffic: Traffic, len: usize) {
        let rung = LADDER.iter().rposition(|&size| usize::from(size) <= len);
        self.0[traffic as usize][rung.unwrap_or(0)] = MISSED_ROUNDS + 1;
    }

    /// A heartbeat on the other path can begin a round between two of its sizes. So a smaller size that
    /// has only that one round more fails with the larger, or a short outage would look like a limit.
    pub(super) fn on_round(&mut self, traffic: Traffic) {
        let mut has_larger_failed = false;
        for credit in self.0[traffic as usize].iter_mut().rev() {
            has_larger_failed |= *credit == 1;
            *credit = match *credit {
                2 if has_larger_failed => 0,
                left => left.saturating_sub(1),
            };
        }
    }

    pub fn sizes(&self) -> Sizes {
        let largest = |traffic: Traffic| {
            let rung = self.0[traffic as usize].iter().rposition(|&it| it > 0);
            rung.map(|rung| LADDER[rung])
        };
        Sizes {
            unicast: largest(Traffic::Unicast),
            multicast: largest(Traffic::Multicast),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_fails_when_it_has_missed_four_rounds_and_is_back_at_once() {
        let mut arrivals = Arrivals::default();
        arrivals.on_datagram(Traffic::Unicast, 4096);
        let after_each_round = [0; 5].map(|_| {
            Traffic::BOTH
                .into_iter()
                .for_each(|it| arrivals.on_round(it));
            arrivals.on_datagram(Traffic::Unicast, 1500);
            arrivals.sizes().unicast
        });
        assert_eq!(after_each_round, [4096, 4096, 4096, 1024, 1024].map(Some));
        arrivals.on_datagram(Traffic::Unicast, 2048);
        arrivals.on_datagram(Traffic::Multicast, 32);
        let Sizes { unicast, multicast } = arrivals.sizes();
        assert_eq!((unicast, multicast), (Some(2048), Some(512)));
    }

    #[test]
    fn an_outage_is_no_limit_even_if_the_last_round_began_between_two_sizes() {
        let mut arrivals = Arrivals::default();
        arrivals.on_datagram(Traffic::Unicast, 4096);
        arrivals.on_round(Traffic::Unicast);
        arrivals.on_datagram(Traffic::Unicast, 2048);
        let after_each_round = [0; 4].map(|_| {
            arrivals.on_round(Traffic::Unicast);
            arrivals.sizes().unicast
        });
        assert_eq!(after_each_round, [Some(4096), Some(4096), None, None]);
    }
}
