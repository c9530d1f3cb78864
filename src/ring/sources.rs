//! Keeps out the multicast of another cluster that shares a group with this one.
//!
//! A bare message names its sender by node id on corosync 3, and InfiniBand adds no IP address. Most
//! clusters have a node 1, so there a message counts only if it comes from the LID and queue pair of
//! a listed node. SIDR, heartbeats, probes and beacons tell those.

use std::net::IpAddr;
use std::time::Duration;

use super::peers::Software;
use super::state::Ring;
use crate::path::{Datagram, To, Worker};
use crate::report::DropCause;
use crate::wire::signal;
use crate::wire::totem::Dialect;

const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const INTRODUCTION_INTERVAL: Duration = Duration::from_millis(200);

impl<W: Worker> Ring<W> {
    fn needs_known_source(&self) -> bool {
        self.config.dialect == Dialect::V3
            && self.beside.is_none()
            && self.peers.nodelists[0].is_enforced()
    }

    /// Whether a Totem message at the data queue pair may be this cluster's. A drop is counted.
    #[inline]
    pub fn check_source(&mut self, index: usize, datagram: &Datagram) -> bool {
        datagram.ip.is_some()
            || !self.needs_known_source()
            || self.routing.plan.knows_source(index, datagram.source)
            || self.check_new_source(index, datagram)
    }

    #[cold]
    fn check_new_source(&mut self, index: usize, datagram: &Datagram) -> bool {
        // The frame that names the source may have come just before this one.
        self.replan();
        if self.routing.plan.knows_source(index, datagram.source) {
            return true;
        }
        let (it, now, pace) = (&mut self.routing.paths[index], self.now, self.peers.pace());
        it.on_stranger();
        it.path.counters.drops.count(match it.strangers.is_lasting {
            true => DropCause::Unlisted,
            false => DropCause::Unproven,
        });
        // A node of the first release does not tell its new address, so it must be asked.
        if now >= it.strangers.next_search {
            it.strangers.next_search = now + SEARCH_INTERVAL;
            let peers = self.peers.edit_all();
            for peer in peers.filter(|it| it.software != Software::Current) {
                peer.routes[index].search.renew();
                peer.look_for(pace);
            }
        }
        false
    }

    /// A listed node with another `mcastport` is no stranger. Its messages go on to the
    /// misconfiguration check, which keeps it out and names it.
    pub fn on_other_port(&mut self, index: usize, datagram: &Datagram, sender: IpAddr) {
        let peer = self.peers.find(sender).filter(|it| it.stopped_at.is_some());
        self.peers.observe(peer.map(|it| it.id), |peer| {
            peer.routes[index].beacon_source = Some(datagram.source);
        });
    }

    /// Call this before a multicast by which Totem looks for other nodes. It names this node's
    /// addresses to those that no unicast reaches, or that SIDR has yet to find.
    pub fn introduce(&mut self) {
        let is_needed = self.needs_known_source()
            && !self.config.protection.seals()
            && (self.is_gathering || self.peers.tracked().any(|it| !it.is_member));
        let Some(us) = self.routing.identity.filter(|_| is_needed) else {
            return;
        };
        for it in &mut self.routing.paths {
            let is_due = self.now >= it.strangers.next_introduction;
            if is_due && !it.path.is_on_ethernet() && it.path.has_handle(To::Group) {
                it.strangers.next_introduction = self.now + INTRODUCTION_INTERVAL;
                signal::write_signed_beacon(it.path.config.port, us, &mut self.schedule.frame);
                it.stage_padded(To::Group, &mut self.schedule.frame, None);
            }
        }
    }
}
