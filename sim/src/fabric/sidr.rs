//! Finding a peer's queue pair: address, route, and the SIDR exchange.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use totemiba::fabric::{Call, CmEvent, Remote, Result, Route};

use super::cm::{BoundAddress, Id, IdKey};
use super::fault::{Fault, Flow};
use super::path::PathId;
use super::topology::PortId;
use super::wire::QKEY;
use super::world::{Step, World, trace, violation};
use crate::agenda::ms;

const REQUEST_BYTES: usize = 180;
const REPLY_BYTES: usize = 136;
const GREETING_BYTES: usize = 8;
const MAD_BYTES: usize = 256;
const SENDS: u8 = 16;
const RESEND_INTERVAL: Duration = ms(4096);
/// The library's 100 ms lifetime for a Totem join, plus the join's longest transit time.
const JOIN_LIFETIME: Duration = ms(150);
const FORGED_QPN: u32 = 0xbad;
const NO_LISTENER: i32 = 1;
pub(super) const REFUSED: i32 = 2;

pub(super) struct Resolution {
    peer: SocketAddr,
    stage: Stage,
    /// The port that ARP named, and its LID or MAC when the route was resolved.
    peer_port: PortId,
    link_address: u16,
    private_data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    FindingAddress,
    HasAddress,
    FindingRoute,
    HasRoute,
    Connecting,
    Over,
}

#[derive(Clone, Copy, Debug)]
pub struct SidrRequest {
    requester: IdKey,
    from: PortId,
    to: PortId,
    service: SocketAddr,
}

impl World {
    pub(super) fn resolve_address(
        &mut self,
        id: IdKey,
        local: IpAddr,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        let BoundAddress { port, .. } = self.bind(id, (local, 0).into(), Call::ResolveAddress)?;
        if self.has(Fault::InterfaceDown(self.ports[port].interface)) {
            return Err(Call::ResolveAddress.failed(libc::ENETUNREACH));
        }
        let found = self
            .interface_with(peer.ip())
            .filter(|it| self.find_neighbour(port, *it));
        self.ids[id].resolution = Some(Resolution {
            peer,
            stage: Stage::FindingAddress,
            peer_port: found.map_or(port, |interface| self.interfaces[interface].port),
            link_address: 0,
            private_data: Vec::new(),
        });
        self.conclude(id, found.map(|_| CmEvent::AddressResolved), timeout);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, id: IdKey, timeout: Duration) -> Result<()> {
        let BoundAddress { port, .. } = self.begin_blocking_on(id, Call::ResolveRoute)?;
        let peer_port = self.step(
            id,
            Stage::HasAddress,
            Stage::FindingRoute,
            Call::ResolveRoute,
        )?;
        let link_address = self.ports[peer_port].link_address;
        if let Some(resolution) = &mut self.ids[id].resolution {
            resolution.link_address = link_address;
        }
        let found = !self.is_infiniband(port)
            || self.administrator_answers(port) && self.ports[peer_port].active;
        self.conclude(id, found.then_some(CmEvent::RouteResolved), timeout);
        Ok(())
    }

    fn conclude(&mut self, id: IdKey, success: Option<CmEvent<SidrRequest>>, timeout: Duration) {
        let bound = self.ids[id].bound;
        if bound
            .is_some_and(|it| self.has(Fault::ResolutionsUnanswered(self.ports[it.port].interface)))
        {
            return;
        }
        match success {
            Some(event) => self.report(id, event),
            None => {
                self.impose(timeout);
                let event = CmEvent::Unresolved {
                    status: -libc::ETIMEDOUT,
                };
                self.after(timeout, Step::Report(id, Box::new(event)));
            }
        }
    }

    /// Advances the id's resolution by one stage, and returns the peer's port.
    fn step(&mut self, id: IdKey, from: Stage, to: Stage, call: Call) -> Result<PortId> {
        match &mut self.ids[id].resolution {
            Some(resolution) if resolution.stage == from => {
                resolution.stage = to;
                return Ok(resolution.peer_port);
            }
            // The resolution has ended, but the caller may not have read that event yet.
            Some(resolution) if resolution.stage == Stage::Over => (),
            _ => violation!(
                self,
                "{} calls {call:?} out of turn",
                self.paths[self.ids[id].path].name
            ),
        }
        Err(call.failed(libc::EINVAL))
    }

    /// Returns whether the kernel passes the event on. It drops a second reply.
    pub(super) fn advance_resolution(&mut self, id: IdKey, event: &CmEvent<SidrRequest>) -> bool {
        let Some(resolution) = &mut self.ids[id].resolution else {
            return true;
        };
        resolution.stage = match (event, resolution.stage) {
            (CmEvent::AddressResolved, Stage::FindingAddress) => Stage::HasAddress,
            (CmEvent::RouteResolved, Stage::FindingRoute) => Stage::HasRoute,
            (CmEvent::Established { .. }, Stage::Connecting) => Stage::Over,
            (CmEvent::Unresolved { status }, Stage::Over) => return *status == -libc::EHOSTUNREACH,
            (CmEvent::Unresolved { .. }, _) => Stage::Over,
            (
                CmEvent::AddressResolved | CmEvent::RouteResolved | CmEvent::Established { .. },
                _,
            ) => {
                return false;
            }
            _ => return true,
        };
        true
    }

    /// RoCE tells the ids that have a route to a peer when its MAC changes.
    pub(super) fn report_new_mac(&mut self, port: PortId) {
        let routed = |it: &Resolution| it.peer_port == port && it.link_address != 0;
        for id in self.ids_where(|id| id.resolution.as_ref().is_some_and(routed)) {
            self.report(
                id,
                CmEvent::Unresolved {
                    status: -libc::EHOSTUNREACH,
                },
            );
        }
    }

    pub(super) fn connect(&mut self, id: IdKey, private_data: &[u8]) -> Result<()> {
        let path = self.ids[id].path;
        self.begin_call(path, Call::Connect)?;
        self.note(path, Call::Connect);
        self.bound(id, Call::Connect)?;
        let peer_port = self.step(id, Stage::HasRoute, Stage::Connecting, Call::Connect)?;
        let private_data = self.pad(path, private_data, REQUEST_BYTES);
        let Some(resolution) = &mut self.ids[id].resolution else {
            return Ok(());
        };
        resolution.private_data = private_data;
        let peer = resolution.peer.ip();
        trace!(
            self,
            "{} sends a SIDR request to {peer}", self.paths[path].name
        );
        if self.paths[path].target != Some(peer) && !self.may_be_screened(path, peer, peer_port) {
            let name = &self.paths[path].name;
            violation!(
                self,
                "{name} connects to upstream node {peer}, which is not its target and may have a token"
            );
        }
        self.send_sidr(id, 0);
        Ok(())
    }

    /// Whether the misconfiguration check may query `peer`. An upstream node may be queried only
    /// while it sends joins, by a node that it has refused, or from outside its ring.
    fn may_be_screened(&self, asker: PathId, peer: IpAddr, port: PortId) -> bool {
        let machine = &self.machines[self.devices[self.ports[port].device].machine];
        let passing = machine
            .passing_since
            .map_or(Duration::ZERO, |since| self.now - since);
        let asker = &self.paths[asker];
        !machine.upstream
            || passing < JOIN_LIFETIME
            || asker.refused_by.contains(&port)
            || !asker.members.is_empty() && !asker.members.contains(&peer)
    }

    pub(super) fn is_upstream(&self, port: PortId) -> bool {
        self.machines[self.devices[self.ports[port].device].machine].upstream
    }

    /// Pads private data to the whole field, as the receiver sees it. Upstream leaves it empty.
    fn pad(&mut self, path: PathId, private_data: &[u8], bytes: usize) -> Vec<u8> {
        if private_data.len() > bytes {
            violation!(
                self,
                "{} sends too much private data",
                self.paths[path].name
            );
        }
        let upstream = self.machines[self.paths[path].machine].upstream;
        let mut padded = if upstream {
            Vec::new()
        } else {
            private_data.to_vec()
        };
        padded.resize(bytes, 0);
        self.hide_introduction(path, padded)
    }

    /// An older node neither writes nor reads what follows the first release's greeting.
    fn hide_introduction(&self, path: PathId, mut private_data: Vec<u8>) -> Vec<u8> {
        let machine = &self.machines[self.paths[path].machine];
        if machine.upstream || machine.first_release {
            // Upstream does not adapt to a peer's MTU, the greeting's last two bytes.
            private_data[GREETING_BYTES - 2 * usize::from(machine.upstream)..].fill(0);
        }
        private_data
    }

    pub(super) fn send_sidr(&mut self, id: IdKey, sent: u8) {
        let Some(Id {
            resolution: Some(resolution),
            bound: Some(bound),
            ..
        }) = self.ids.get(id)
        else {
            return;
        };
        if resolution.stage != Stage::Connecting {
            return;
        }
        if sent == SENDS {
            return self.report_now(
                id,
                CmEvent::Unresolved {
                    status: -libc::ETIMEDOUT,
                },
            );
        }
        let (from, to) = (bound.port, resolution.peer_port);
        let request = SidrRequest {
            requester: id,
            from,
            to,
            service: resolution.peer,
        };
        let link_address = resolution.link_address;
        if self.has(Fault::SidrForged(self.ports[from].interface)) {
            let remote = Remote {
                route: self.route_of(request, link_address),
                qpn: FORGED_QPN,
                qkey: QKEY,
            };
            let private_data = vec![0; REPLY_BYTES];
            self.report(
                id,
                CmEvent::Established {
                    remote,
                    private_data,
                },
            );
        }
        if self.ports[to].link_address == link_address {
            for delay in self.sidr_delays(from, to) {
                self.after(delay, Step::ReceiveSidr(to, request));
            }
        }
        self.after(RESEND_INTERVAL, Step::SendSidr(id, sent + 1));
    }

    /// When each copy of a management datagram arrives.
    fn sidr_delays(&mut self, from: PortId, to: PortId) -> Vec<Duration> {
        let is_dead = |port: PortId| self.has(Fault::SidrDead(self.ports[port].interface));
        if !self.reaches(from, to)
            || self.is_dropped(from, to, Flow::Unicast, MAD_BYTES)
            || is_dead(from)
            || is_dead(to)
        {
            return Vec::new();
        }
        let subnet = self.ports[from].subnet;
        let extra = self.find_fault(|fault| match fault {
            Fault::SidrDelayed(it, delay) if it == subnet => Some(delay),
            _ => None,
        });
        let extra = self.impose(extra.unwrap_or_default());
        self.transit(subnet)
            .into_iter()
            .flatten()
            .map(|delay| delay + extra)
            .collect()
    }

    pub(super) fn ask_as_stranger(&mut self, port: PortId) {
        let listeners = self.ids.values().filter(|id| id.listening);
        let addresses: Vec<_> = listeners.filter_map(|id| id.bound).collect();
        for bound in addresses.into_iter().filter(|bound| bound.port == port) {
            let request = SidrRequest {
                requester: IdKey::default(),
                from: port,
                to: port,
                service: bound.local,
            };
            self.receive_sidr(port, request);
        }
    }

    pub(super) fn receive_sidr(&mut self, port: PortId, request: SidrRequest) {
        let listens = |bound: BoundAddress| {
            (bound.local, bound.port) == (request.service, port)
                && !self.contexts[bound.context].removed
        };
        let listener = self
            .ids
            .iter()
            .find(|(_, id)| id.listening && id.bound.is_some_and(listens));
        let Some((listener, &Id { path, .. })) = listener else {
            if let Some(requester) = self.ids.get(request.requester) {
                self.paths[requester.path].refused_by.push(port);
            }
            return self.refuse(request, NO_LISTENER);
        };
        let resolution = self
            .ids
            .get(request.requester)
            .and_then(|id| id.resolution.as_ref());
        let private_data = resolution
            .map(|it| it.private_data.clone())
            .unwrap_or_default();
        let private_data = self.pad(path, &private_data, REQUEST_BYTES);
        self.report_now(
            listener,
            CmEvent::Request {
                request,
                private_data,
            },
        );
    }

    pub(super) fn refuse(&mut self, request: SidrRequest, status: i32) {
        for delay in self.sidr_delays(request.to, request.from) {
            let event = CmEvent::Unresolved { status };
            self.after(delay, Step::Report(request.requester, Box::new(event)));
        }
    }

    fn route_of(
        &self,
        SidrRequest {
            from, to, service, ..
        }: SidrRequest,
        link_address: u16,
    ) -> Route {
        let infiniband = self.is_infiniband(to);
        Route {
            dgid: self.gid(to, service.ip()),
            dlid: if infiniband { link_address } else { 0 },
            // An invalid index yields attributes from which no address handle can be made.
            sgid_index: self.gid_index(from).unwrap_or(u8::MAX),
            is_global: !infiniband || self.traits(to).always_grh,
            port: self.ports[from].number,
            traffic_class: self.default_traffic_class,
            // RoCE derives the label from the ports of each id.
            flow_label: if infiniband {
                0
            } else {
                self.now.subsec_micros()
            },
            ..Route::default()
        }
    }

    pub(super) fn accept(
        &mut self,
        path: PathId,
        request: SidrRequest,
        mut qpn: u32,
        private_data: &[u8],
    ) -> Result<()> {
        self.begin_call(path, Call::Accept)?;
        self.note(path, Call::Accept);
        let SidrRequest {
            requester,
            from,
            to,
            ..
        } = request;
        if self.is_upstream(to) {
            qpn = self.replace_token_qp(path, qpn);
        }
        let private_data = self.pad(path, private_data, REPLY_BYTES);

        let Some(resolution) = self
            .ids
            .get(requester)
            .and_then(|id| id.resolution.as_ref())
        else {
            return Ok(());
        };
        let route = self.route_of(request, resolution.link_address);
        for path in [path, self.ids[requester].path] {
            self.paths[path].exchanges += 1;
        }
        let private_data = self.hide_introduction(self.ids[requester].path, private_data);
        for delay in self.sidr_delays(to, from) {
            let remote = Remote {
                route,
                qpn,
                qkey: QKEY,
            };
            let event = CmEvent::Established {
                remote,
                private_data: private_data.clone(),
            };
            self.after(delay, Step::Report(requester, Box::new(event)));
        }
        Ok(())
    }
}
