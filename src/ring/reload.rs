//! What a reload can change in a running ring: its queues, its authkey and its second path.
//!
//! The host reloads while it handles a message, so each of these calls is safe in a callback.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::driver::Driver;
use super::host::Host;
use super::peers::Nodelist;
use super::state::Ring;
use crate::config::{Alternate, Sizes};
use crate::path::Worker;
use crate::report::{KeyChange, Notice};
use crate::wire::probe::NodeKey;

/// The time between two ports' turns to be opened anew. A port finds its peers again by their old
/// addresses, with no subnet manager, but only while those stay as they are.
const RESIZE_INTERVAL: Duration = Duration::from_millis(500);
/// The first hello under a new key waits for the other nodes' reloads, or they would log it.
const RELOAD_SPREAD: Duration = Duration::from_millis(300);

impl<W: Worker, H: Host> Driver<W, H> {
    /// Sizes the queues for these values of Totem's. A port whose queues are too small is opened
    /// anew, and one that cannot have larger ones keeps those that it had.
    pub fn resize(&self, window_size: u32, max_messages: u32) -> bool {
        self.call(|ring| ring.resize(window_size, max_messages, self.port_mtus()))
            .is_some()
    }

    /// Begins to move a protected ring to this key. Fails with the reason if OpenSSL does.
    pub fn set_authkey(&self, authkey: &Arc<[u8]>) -> Result<(), String> {
        self.call(|ring| ring.set_authkey(authkey))
            .unwrap_or(Ok(()))
    }

    /// Gives the ring this second path, in place of any that it has. Fails with the reason if its
    /// frames cannot be protected.
    pub fn add_alternate(&self, alternate: Alternate, worker: W) -> Result<(), String> {
        self.remove_alternate();
        let (local, now) = (self.host().local_address(1), self.host().now());
        let nodelist = Nodelist::read(self.host(), 1, now);
        self.call(|ring| ring.add_alternate(alternate, (worker, local), nodelist))
            .unwrap_or(Ok(()))
    }

    /// Leaves the second path's port, if there is one, to its worker, which ends by itself.
    pub fn remove_alternate(&self) {
        self.call(Ring::remove_alternate);
    }

    /// Chooses the path that carries a passive ring while both work.
    pub fn set_preferred_path(&self, path: u8) {
        self.call(|ring| {
            ring.options.preferred_path = path;
            if let Some(failover) = &mut ring.routing.failover {
                failover.prefer(path.into());
            }
        });
    }
}

impl<W: Worker> Ring<W> {
    fn resize(&mut self, window_size: u32, max_messages: u32, port_mtus: &[Option<u16>]) {
        (self.config.window_size, self.config.max_messages) = (window_size, max_messages);
        self.sizes = Sizes::settle(&self.config, port_mtus.iter().copied());
        let members = self.peers.tracked().filter(|it| it.is_member);
        let count = members.clone().count() + 1;
        let rank = members.filter(|it| Some(it.address()) < self.peers.us);
        let turns = (rank.count()..).step_by(count);
        for (it, turn) in self.routing.paths.iter_mut().zip(turns) {
            it.framing.resize(&self.config, &self.sizes);
            let time = self.now + RESIZE_INTERVAL * turn as u32;
            it.path.resize(self.sizes.slabs, time);
        }
    }

    fn set_authkey(&mut self, authkey: &Arc<[u8]>) -> Result<(), String> {
        let Some(keys) = &mut self.authkeys else {
            return Ok(());
        };
        keys.ring_size = self.membership.members().len();
        if keys.want(authkey, &mut self.routing.paths, self.now)? {
            self.log.report(Notice::Key(KeyChange::Loaded), self.now);
            self.schedule.next_review = self.now + RELOAD_SPREAD;
            self.update_keyrings();
        }
        Ok(())
    }

    fn add_alternate(
        &mut self,
        alternate: Alternate,
        port: (W, Option<IpAddr>),
        nodelist: Nodelist,
    ) -> Result<(), String> {
        self.add_path(Some(&alternate), port)
            .inspect_err(|_| self.remove_alternate())?;
        // Like path 0, the new path needs sizes to fall back on.
        let proven = self.routing.paths[0].path.proven_slabs();
        let path = &mut self.routing.paths[1].path;
        path.config.slabs = proven;
        path.resize(self.sizes.slabs, self.now);
        self.failover_config = Some(alternate.failover);
        self.set_nodelist(1, nodelist);
        self.update_keyrings();
        self.start_failover();
        let target = self.peers.target.and_then(|id| self.peers.get(id));
        let target = target.map(|it| NodeKey::from(it.address()));
        if let Some(failover) = &mut self.routing.failover {
            failover.on_added_live(self.now);
            failover.set_target(&self.peers, target, self.now);
        }
        self.routing.set_ring_size(self.watchdog.ring_size);
        self.peers.has_changed = true;
        self.replan();
        Ok(())
    }

    fn remove_alternate(&mut self) {
        self.routing.leave_path_1(&mut self.peers, self.now);
        let Some(mut it) = self.routing.paths.drain(1..).next() else {
            return;
        };
        (self.failover_config, self.routing.failover) = (None, None);
        self.inbox.forget_path(1);
        it.path.post();
        it.path.close();
        it.path.into_worker().detach();
        self.peers.forget_alternates();
        self.replan();
        // The last token may have taken that path, to a node that has closed it first.
        self.routing.resend_token();
        self.routing.post();
    }
}
