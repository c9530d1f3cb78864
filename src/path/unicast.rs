//! How a path's caller finds peers, and chooses where its unicast goes.

use std::net::IpAddr;
use std::time::Duration;

use super::Path;
use super::endpoint::Endpoint;
use super::resolver::Resolution;
use super::task::{Jobs, Task};
use super::types::{Datagram, Purpose, ResolveError, To};
use super::worker::Worker;
use crate::fabric::Remote;

impl<W: Worker> Path<W> {
    #[inline]
    pub fn resolution(&self, purpose: Purpose) -> Resolution {
        let Some(endpoint) = &self.endpoint else {
            return Resolution::Pending(None);
        };
        match endpoint.resolvers[purpose as usize].state() {
            // No attempt starts while a handle is being made, so the handle is the latest answer's.
            Resolution::Idle if purpose == Purpose::Target && endpoint.creating_target_ah => {
                Resolution::Pending(None)
            }
            state => state,
        }
    }

    /// Takes the next step of a resolution. Call it at [`Resolution::deadline`], until this or an
    /// [`Event::Resolved`](super::Event::Resolved) brings the result.
    pub fn resolve(
        &mut self,
        purpose: Purpose,
        peer: IpAddr,
        reply_timeout: Duration,
    ) -> Result<(), ResolveError> {
        let Some(endpoint) = self.endpoint.as_deref_mut() else {
            return Ok(());
        };
        let device = &mut endpoint.device;
        let resolver = &mut endpoint.resolvers[purpose as usize];
        let (peer, greeting) = ((peer, self.config.port), self.config.greeting(&device.port));
        let reply_by = self.now + reply_timeout;
        resolver.step(&mut self.worker, device, peer.into(), &greeting, reply_by)
    }

    pub fn abandon_resolution(&mut self, purpose: Purpose) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.next_target.take_if(|_| purpose == Purpose::Target);
            endpoint.resolvers[purpose as usize].abandon(&mut self.worker);
        }
    }

    /// Where datagrams for `to` go at present.
    pub fn remote(&self, to: To) -> Option<Remote> {
        self.endpoint.as_ref()?.sends.remote(to)
    }

    /// Points [`To::Target`] at the peer, once the worker has made an address handle. The handle is
    /// always new, since on RoCE the same route can have a new MAC.
    pub fn set_target(&mut self, peer: IpAddr, remote: Remote) {
        if let Some(endpoint) = &mut self.endpoint {
            (endpoint.next_target, endpoint.creating_target_ah) = (Some((peer, remote)), true);
            let domain = endpoint.device.domain.clone();
            self.worker
                .start(Task::CreateTargetAh(domain, remote.route));
        }
    }

    pub fn clear_target(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.next_target = None;
            let (sends, drops) = (&mut endpoint.sends, &mut self.counters.drops);
            sends.clear_destination(&mut self.worker, To::Target, drops);
        }
    }

    /// Returns whether [`To::Reply`] leads to the datagram's sender, whose IP address is `ip`. If
    /// not, the worker makes an address handle for when the sender repeats its datagram.
    pub fn prepare_reply(&mut self, datagram: &Datagram, ip: IpAddr) -> bool {
        self.endpoint.as_deref_mut().is_some_and(|endpoint| {
            let Endpoint { reply, device, .. } = endpoint;
            reply.prepare(&mut self.worker, &device.domain, datagram, ip, self.now)
        })
    }
}
