//! How a path's caller finds peers, and chooses where its unicast goes.

use std::net::IpAddr;
use std::time::Duration;

use super::Path;
use super::endpoint::Endpoint;
use super::handles::Order;
use super::resolver::Resolution;
use super::types::{Audience, Datagram, FabricAddress, PeerId, Purpose, ResolveError, To};
use super::worker::Worker;
use crate::fabric::{Gid, LinkLayer, Remote, Route, UDP_QKEY};
use crate::wire::{address_bytes, grh};

/// The hop limit of a route that rdma_cm has not resolved. It is IP's usual one.
const HOP_LIMIT: u8 = 64;

impl<W: Worker> Path<W> {
    #[inline]
    pub fn resolution(&self, purpose: Purpose) -> Resolution {
        match &self.endpoint {
            Some(endpoint) => endpoint.resolvers[purpose.index()].state(),
            None => Resolution::Pending(None),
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
        let greeting = endpoint.greeting(&self.config, self.identity);
        let (resolver, device) = (
            &mut endpoint.resolvers[purpose.index()],
            &mut endpoint.device,
        );
        let (peer, reply_by) = ((peer, self.config.port).into(), self.now + reply_timeout);
        resolver.step(&mut self.worker, device, peer, &greeting, reply_by)
    }

    pub fn abandon_resolution(&mut self, purpose: Purpose) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.resolvers[purpose.index()].abandon(&mut self.worker);
        }
    }

    /// Whether `to` has an address handle.
    #[inline]
    pub fn has_handle(&self, to: To) -> bool {
        let endpoint = self.endpoint.as_ref();
        endpoint.is_some_and(|it| it.sends.destinations.recipient(to).is_some())
    }

    /// Where the peer's address handle leads.
    pub fn fabric_address(&self, peer: PeerId) -> Option<FabricAddress> {
        let destinations = &self.endpoint.as_ref()?.sends.destinations;
        Some(destinations.get(To::Token(peer))?.address)
    }

    /// Sends the peer's datagrams to `address`, once the worker has made an address handle. The
    /// handle is always new, since on RoCE the same route can have a new MAC.
    pub fn make_handle(&mut self, peer: PeerId, ip: IpAddr, address: FabricAddress, urgent: bool) {
        if let Some(Endpoint {
            handles, device, ..
        }) = self.endpoint.as_deref_mut()
        {
            let mut order = Order { peer, ip, address };
            order.address.remote.route = self.class.apply(address.remote.route);
            handles.order(order, urgent);
            handles.start_next(&mut self.worker, &device.domain);
        }
    }

    pub fn drop_handle(&mut self, peer: PeerId) {
        if let Some(Endpoint { handles, sends, .. }) = self.endpoint.as_deref_mut() {
            handles.cancel(|it| it == peer);
            sends.redirect(&mut self.worker, |it| it.set(To::Token(peer), None));
        }
    }

    /// Chooses the peers that get a unicast copy of each datagram for the audience.
    pub fn set_audience(&mut self, audience: Audience, peers: &[PeerId]) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.sends.destinations.set_audience(audience, peers);
        }
    }

    /// The way back to a datagram's sender, which needs no subnet manager. What a completion does
    /// not tell, such as the rate, is taken from `last`.
    pub fn remote_of(&self, datagram: &Datagram, last: Option<Remote>) -> Option<Remote> {
        let (sender, ethernet) = (datagram.origin.sender, self.is_on_ethernet());
        let gid = sender
            .has_grh
            .then(|| grh::source_gid(&datagram.origin.grh, ethernet));
        let last = last.filter(|it| it.route.is_global || !sender.has_grh);
        let mut remote = self.remote(gid, sender.qpn, last)?;
        if !ethernet {
            (remote.route.dlid, remote.route.source_path_bits) = (sender.lid, sender.path_bits);
        }
        if last.is_none() {
            remote.route.service_level = sender.service_level;
        }
        Some(remote)
    }

    /// The way to a queue pair on Ethernet, where an IP address is all the route that is needed.
    pub fn remote_at(&self, ip: IpAddr, qpn: u32) -> Option<Remote> {
        let remote = self.remote(Some(address_bytes(ip)), qpn, None);
        remote.filter(|_| self.is_on_ethernet())
    }

    fn remote(&self, gid: Option<Gid>, qpn: u32, last: Option<Remote>) -> Option<Remote> {
        let last = last.map(|it| it.route);
        let route = Route {
            dgid: gid.unwrap_or_default(),
            is_global: gid.is_some(),
            hop_limit: last.map_or(HOP_LIMIT, |it| it.hop_limit),
            ..last.unwrap_or_default()
        };
        let qkey = UDP_QKEY;
        self.for_present_port(Remote { route, qpn, qkey })
    }

    /// A remote from before the port or its source GID changed, as it is reached now.
    pub fn for_present_port(&self, mut remote: Remote) -> Option<Remote> {
        let binding = &self.port()?.binding;
        (remote.route.port, remote.route.sgid_index) = (binding.port, binding.gid_index as u8);
        Some(remote)
    }

    pub fn is_on_ethernet(&self) -> bool {
        self.port()
            .is_some_and(|port| port.link_layer == LinkLayer::Ethernet)
    }

    /// The number of the queue pair that receives multicast, and its unicast copies.
    pub fn data_qpn(&self) -> Option<u32> {
        Some(self.endpoint.as_ref()?.data_qpn)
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
