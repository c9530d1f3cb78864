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

/// A destination's place in the table, and the queue pair to send to there.
#[derive(Clone, Copy)]
pub(super) struct Recipient {
    index: u16,
    pub qpn: u32,
}

impl Recipient {
    #[inline]
    pub fn is_at(self, peer: PeerId) -> bool {
        self.index == FIRST_PEER + peer.0
    }
}

#[derive(Default)]
struct Members {
    peers: Vec<PeerId>,
    /// The group and the peers, as far as they have a handle.
    recipients: Vec<Recipient>,
}

pub(super) struct Destinations<F: Fabric> {
    /// The group's, the reply's, and then the peers' in the order of their ids.
    table: Vec<Option<Destination<F>>>,
    audiences: [Members; 3],
    /// Replaced handles, each with the count of requests that must complete before it can go.
    retired: Vec<(F::Ah, Option<u64>)>,
}

const FIRST_PEER: u16 = 2;

impl<F: Fabric> Destinations<F> {
    pub fn new() -> Self {
        Self {
            table: Vec::new(),
            audiences: Default::default(),
            retired: Vec::new(),
        }
    }

    /// `None` also for an audience.
    #[inline]
    pub fn get(&self, to: To) -> Option<&Destination<F>> {
        self.of(self.recipient(to)?)
    }

    #[inline]
    pub fn of(&self, recipient: Recipient) -> Option<&Destination<F>> {
        self.table.get(usize::from(recipient.index))?.as_ref()
    }

    #[inline]
    pub fn recipient(&self, to: To) -> Option<Recipient> {
        let index = index(to)?;
        let address = &self.table.get(usize::from(index))?.as_ref()?.address;
        let qpn = match to {
            To::Data(_) => address.data_qpn?,
            _ => address.remote.qpn,
        };
        Some(Recipient { index, qpn })
    }

    #[inline]
    pub fn audience(&self, audience: Audience) -> &[Recipient] {
        &self.audiences[audience as usize].recipients
    }

    pub fn set(&mut self, to: To, new: Option<Destination<F>>) {
        let Some(index) = index(to).map(usize::from) else {
            return;
        };
        if self.table.len() <= index {
            self.table.resize_with(index + 1, || None);
        }
        let old = std::mem::replace(&mut self.table[index], new);
        self.retired.extend(old.map(|old| (old.ah, None)));
        self.list_recipients();
    }

    pub fn clear_peers(&mut self) {
        let peers = self.table.drain(self.table.len().min(FIRST_PEER.into())..);
        self.retired.extend(peers.flatten().map(|it| (it.ah, None)));
        self.list_recipients();
    }

    /// Has datagrams for the audience go to each of these peers, in this order.
    pub fn set_audience(&mut self, audience: Audience, peers: &[PeerId]) {
        let members = &mut self.audiences[audience as usize].peers;
        if members != peers {
            peers.clone_into(members);
            self.list_recipients();
        }
    }

    fn list_recipients(&mut self) {
        let mut audiences = std::mem::take(&mut self.audiences);
        for (audience, Members { peers, recipients }) in audiences.iter_mut().enumerate() {
            let group = (audience != Audience::Peers as usize).then_some(To::Group);
            let all = group.into_iter().chain(peers.iter().copied().map(To::Data));
            recipients.clear();
            recipients.extend(all.filter_map(|to| self.recipient(to)));
        }
        self.audiences = audiences;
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
fn index(to: To) -> Option<u16> {
    match to {
        To::Group => Some(0),
        To::Reply => Some(1),
        To::Token(peer) | To::Data(peer) => Some(FIRST_PEER + peer.0),
        To::All(_) => None,
    }
}
