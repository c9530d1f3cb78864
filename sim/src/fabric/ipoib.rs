//! IPoIB's membership of its broadcast group, on which joins and ARP both depend.

use std::time::Duration;

use totemiba::fabric::Gid;

use super::fault::{Fault, Flow};
use super::topology::{InterfaceId, PortId};
use super::world::{Step, World, trace};
use crate::agenda::ms;

pub(super) const BROADCAST_MGID: Gid = 0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes();
const ARP_BYTES: usize = 60;
const BACKOFF_FIRST: Duration = ms(2000);
const BACKOFF_MAX: Duration = ms(16_000);
const NEIGHBOUR_LIFETIME: Duration = ms(30_000);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Record {
    #[default]
    Present,
    /// IPoIB's join is pending, so the record is empty.
    Blank,
    Absent,
}

#[derive(Default)]
pub(super) struct Ipoib {
    pub record: Record,
    backoff: Duration,
    /// Counts rejoins, so that the steps of an earlier one can be ignored.
    round: u32,
}

impl World {
    /// The broadcast record as a join finds it. A group pin keeps its last contents.
    pub(super) fn broadcast_record(&self, port: PortId) -> Record {
        match self.ports[port].ipoib.record {
            Record::Present => Record::Present,
            _ if self.is_referenced(port, BROADCAST_MGID) => Record::Present,
            record => record,
        }
    }

    /// IPoIB drops its membership and, if it can, asks for a new one.
    pub(super) fn ipoib_restart(&mut self, port: PortId) {
        if !self.is_infiniband(port) {
            return;
        }
        let round = self.ports[port].ipoib.round + 1;
        self.ports[port].ipoib = Ipoib {
            record: Record::Absent,
            backoff: BACKOFF_FIRST,
            round,
        };
        if self.ports[port].active && !self.has(Fault::InterfaceDown(self.ports[port].interface)) {
            let delay = self.between(100, 2000);
            self.after(delay, Step::JoinBroadcast(port, round));
        }
    }

    pub(super) fn ipoib_join(&mut self, port: PortId, round: u32) {
        if self.ports[port].ipoib.round == round {
            self.ports[port].ipoib.record = Record::Blank;
            let delay = self.administrator_delay(port);
            self.after(delay, Step::AnswerBroadcast(port, round));
        }
    }

    pub(super) fn ipoib_answer(&mut self, port: PortId, round: u32) {
        if self.ports[port].ipoib.round != round {
            return;
        }
        let interface = self.ports[port].interface;
        let busy = self.faults.iter().any(|fault| match *fault {
            Fault::JoinsRefused(it, _) => it == interface,
            _ => false,
        });
        if self.refusal(port).is_none() && !busy {
            self.ports[port].ipoib.record = Record::Present;
            trace!(self, "IPoIB on interface {interface} has rejoined");
            return;
        }
        let ipoib = &mut self.ports[port].ipoib;
        let backoff = ipoib.backoff;
        ipoib.record = Record::Absent;
        ipoib.backoff = BACKOFF_MAX.min(2 * backoff);
        trace!(
            self,
            "IPoIB on interface {interface} backs off for {backoff:?}"
        );
        self.impose(backoff);
        self.after(backoff, Step::JoinBroadcast(port, round));
    }

    /// Resolves a peer by ARP, from the cache or over the wire.
    pub(super) fn find_neighbour(&mut self, port: PortId, peer: InterfaceId) -> bool {
        let (own, peer_port, now) = (
            self.ports[port].interface,
            self.interfaces[peer].port,
            self.now,
        );
        let broadcasts = |port: PortId| self.ports[port].ipoib.record == Record::Present;
        let answered = self.reaches(port, peer_port)
            && self.reaches(peer_port, port)
            && !self.is_dropped(peer_port, port, Flow::Unicast, ARP_BYTES)
            && !self.is_dropped(port, peer_port, Flow::Any, ARP_BYTES)
            && broadcasts(port)
            && broadcasts(peer_port);
        let cache = &mut self.interfaces[own].neighbours;
        if answered {
            cache.retain(|(known, _)| *known != peer);
            cache.push((peer, now));
        }
        cache
            .iter()
            .any(|(known, since)| *known == peer && now < *since + NEIGHBOUR_LIFETIME)
    }
}
