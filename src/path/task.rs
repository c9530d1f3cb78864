//! The fabric calls that can block for seconds, as tasks that run off the host's loop.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::queue_pair::{Revival, revive};
use super::resources::{Resources, bind_and_query};
use super::types::Purpose;
use crate::config::Slabs;
use crate::fabric::{Fabric, Origin, Port, Remote, Result, Route, Traffic};
use crate::report::QpFailure;

/// How long the kernel may look for a peer's address, and then for a route.
pub(super) const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a state machine starts its tasks. They run one at a time, in order.
pub(super) trait Jobs<F: Fabric> {
    /// The fabric, for the calls that do not block.
    fn fabric(&self) -> &F;
    fn start(&mut self, task: Task<F>);
    /// Destroys an object after every task that is using it.
    fn destroy(&mut self, garbage: Garbage<F>) {
        self.start(Task::Destroy(garbage));
    }
}

pub(super) enum Task<F: Fabric> {
    Open(SocketAddr, Slabs),
    /// Binds a fresh id to the local address, to learn which port has it now.
    Check(F::Id, IpAddr),
    Join(F::Id, IpAddr),
    Leave(F::Id),
    /// Attaches the queue pair to a joined group, and makes the group's address handle.
    Attach(F::Domain, F::Qp, Route, Option<Attached<F>>),
    Pin(F::Id, IpAddr),
    ResolveAddress(Purpose, F::Id, IpAddr, SocketAddr),
    ResolveRoute(Purpose, F::Id),
    CreatePeerAh(F::Domain, Route),
    CreateReplyAh(F::Domain, Origin),
    RenewGroupAh(F::Domain, Remote),
    Revive(F::Qp, Traffic, QpFailure),
    DestroyRequests(Vec<F::Request>),
    Destroy(Garbage<F>),
}

pub(super) enum Outcome<F: Fabric> {
    Opened(Result<Box<Resources<F>>>),
    Checked(Result<Port>),
    JoinRequested(Result<()>),
    Left(Result<()>),
    Attached(Option<Attached<F>>, Result<F::Ah>),
    PinRequested(Result<()>),
    ResolutionRequested(Purpose, Result<()>),
    PeerAh(Result<F::Ah>),
    ReplyAh(Result<F::Ah>),
    RenewedGroupAh(Remote, Result<F::Ah>),
    Revived(Traffic, QpFailure, Result<Revival>),
    RequestsDestroyed,
}

impl<F: Fabric> Outcome<F> {
    /// Whether a call that traffic depends on has failed, and would merely be retried.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::JoinRequested(result) | Self::ResolutionRequested(_, result) => result.is_err(),
            Self::Attached(_, ah)
            | Self::PeerAh(ah)
            | Self::ReplyAh(ah)
            | Self::RenewedGroupAh(_, ah) => ah.is_err(),
            Self::Opened(_)
            | Self::Checked(_)
            | Self::Left(_)
            | Self::PinRequested(_)
            | Self::Revived(..)
            | Self::RequestsDestroyed => false,
        }
    }
}

/// An object for the worker to drop, since its destruction can block.
pub(super) enum Garbage<F: Fabric> {
    Id(F::Id),
    Handles { _unused: Vec<F::Ah> },
    Attachment(Attached<F>),
    Outcome(Outcome<F>),
}

/// A queue pair's attachment, and the group record that it was made for.
pub(super) struct Attached<F: Fabric> {
    _attachment: F::Attachment,
    route: Route,
}

impl<F: Fabric> Task<F> {
    pub fn run(self, fabric: &F) -> Option<Outcome<F>> {
        Some(match self {
            Self::Open(local, slabs) => {
                Outcome::Opened(Resources::open(fabric, local, slabs).map(Box::new))
            }
            Self::Check(id, local) => Outcome::Checked(bind_and_query(fabric, &id, local)),
            Self::Join(id, group) => Outcome::JoinRequested(fabric.join(&id, group)),
            Self::Leave(id) => Outcome::Left(fabric.leave(&id)),
            Self::Attach(domain, qp, route, mut attached) => {
                let ah = attach(fabric, &qp, route, &mut attached)
                    .and_then(|()| fabric.create_ah(&domain, &route));
                Outcome::Attached(attached, ah)
            }
            Self::Pin(id, local) => {
                let bound = fabric.bind(&id, (local, 0).into());
                Outcome::PinRequested(bound.and_then(|()| fabric.join_broadcast(&id, local)))
            }
            Self::ResolveAddress(purpose, id, local, peer) => {
                let result = fabric.resolve_address(&id, local, peer, RESOLVE_TIMEOUT);
                Outcome::ResolutionRequested(purpose, result)
            }
            Self::ResolveRoute(purpose, id) => {
                Outcome::ResolutionRequested(purpose, fabric.resolve_route(&id, RESOLVE_TIMEOUT))
            }
            Self::CreatePeerAh(domain, route) => Outcome::PeerAh(fabric.create_ah(&domain, &route)),
            Self::CreateReplyAh(domain, origin) => {
                Outcome::ReplyAh(fabric.create_reply_ah(&domain, &origin))
            }
            Self::RenewGroupAh(domain, remote) => {
                Outcome::RenewedGroupAh(remote, fabric.create_ah(&domain, &remote.route))
            }
            Self::Revive(qp, traffic, failure) => {
                let revival = revive(fabric, &qp, failure == QpFailure::Stalled);
                Outcome::Revived(traffic, failure, revival)
            }
            Self::DestroyRequests(requests) => {
                drop(requests);
                Outcome::RequestsDestroyed
            }
            Self::Destroy(garbage) => {
                drop(garbage);
                return None;
            }
        })
    }
}

/// Keeps an attachment that is still right, so that a rejoin loses no frame.
fn attach<F: Fabric>(
    fabric: &F,
    qp: &F::Qp,
    route: Route,
    attached: &mut Option<Attached<F>>,
) -> Result<()> {
    let is_same_group = |old: &Route| (old.dgid, old.dlid) == (route.dgid, route.dlid);
    if attached.as_ref().is_some_and(|it| is_same_group(&it.route)) {
        return Ok(());
    }
    // Drivers know a group by its GID alone, so detaching afterwards would undo the new attachment.
    *attached = None;
    let _attachment = fabric.attach(qp, &route)?;
    *attached = Some(Attached { _attachment, route });
    Ok(())
}
