//! The address handles that sends can name: the group's, a reply's, and one for each peer.

use std::net::IpAddr;

use super::task::{Garbage, Jobs};
use super::types::{Audience, FabricAddress, PeerId, To};
use crate::fabric::Fabric;

pub(super) struct Destination<F: Fabric> {
    pub ah: F::Ah,
    pub address: FabricAddress,
    /// The IP address of the peer or the group.
    pub ip: IpAddr,
}

pub(super) struct Destinations<F: Fabric> {
    /// The group's, the reply's, and then the peers' in the order of their ids.
    table: Vec<Option<Destination<F>>>,
    audiences: [Vec<To>; 2],
    /// Replaced handles, each with the count of requests that must complete before it can go.
    retired: Vec<(F::Ah, Option<u64>)>,
}

const FIRST_PEER: usize = 2;

impl<F: Fabric> Destinations<F> {
    pub fn new() -> Self {
        Self {
            table: Vec::new(),
            audiences: [vec![To::Group], vec![To::Group]],
            retired: Vec::new(),
        }
    }

    /// The destination, and the queue pair to send to there. `None` for an audience.
    #[inline]
    pub fn get(&self, to: To) -> Option<(&Destination<F>, u32)> {
        let destination = self.table.get(index(to)?)?.as_ref()?;
        let qpn = match to {
            To::Data(_) => destination.address.data_qpn?,
            _ => destination.address.remote.qpn,
        };
        Some((destination, qpn))
    }

    pub fn has(&self, to: To) -> bool {
        self.get(to).is_some()
    }

    /// The single destinations that `to` stands for.
    #[inline]
    pub fn expand<'a>(&'a self, to: &'a To) -> &'a [To] {
        match to {
            To::All(audience) => &self.audiences[*audience as usize],
            single => std::slice::from_ref(single),
        }
    }

    pub fn set(&mut self, to: To, new: Option<Destination<F>>) {
        let Some(index) = index(to) else { return };
        if self.table.len() <= index {
            self.table.resize_with(index + 1, || None);
        }
        let old = std::mem::replace(&mut self.table[index], new);
        self.retired.extend(old.map(|old| (old.ah, None)));
    }

    pub fn clear_peers(&mut self) {
        let peers = self.table.drain(FIRST_PEER.min(self.table.len())..);
        self.retired.extend(peers.flatten().map(|it| (it.ah, None)));
    }

    /// Has datagrams for the audience go to the group, and to each of these peers.
    pub fn set_audience(&mut self, audience: Audience, peers: &[PeerId]) {
        let members = &mut self.audiences[audience as usize];
        members.truncate(1);
        members.extend(peers.iter().copied().map(To::Data));
    }

    /// Destroys the retired handles that no outstanding request can name. Call it after a change,
    /// before anything more is posted.
    #[inline]
    pub fn release(&mut self, jobs: &mut impl Jobs<F>, completed: u64, posted: u64) {
        if self.retired.is_empty() {
            return;
        }
        let is_unused = |old: &mut (_, Option<u64>)| *old.1.get_or_insert(posted) <= completed;
        let unused = Vec::from_iter(self.retired.extract_if(.., is_unused).map(|old| old.0));
        if !unused.is_empty() {
            jobs.destroy(Garbage::Handles { _unused: unused });
        }
    }
}

#[inline]
fn index(to: To) -> Option<usize> {
    match to {
        To::Group => Some(0),
        To::Reply => Some(1),
        To::Token(peer) | To::Data(peer) => Some(FIRST_PEER + usize::from(peer.0)),
        To::All(_) => None,
    }
}
