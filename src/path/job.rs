//! Calls that can block for seconds, as requests that a [`Worker`] runs off the host's loop.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::queue_pair::{Revival, revive};
use super::receive_queue::Traffic;
use super::resolver::Client;
use super::resources::{Plan, Resources};
use super::send_queue::To;
use crate::fabric::{Fabric, Origin, Port, Remote, Result, Route};
use crate::report::Failure;

/// How long the kernel may look for a peer's address, and then for a route.
pub(crate) const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs one path's jobs, one at a time and in order.
pub trait Worker {
    type Fabric: Fabric;

    /// For the calls that do not block.
    fn fabric(&self) -> &Self::Fabric;
    fn submit(&mut self, job: Job<Self::Fabric>);
    /// The oldest result. The worker wakes the loop whenever it has a new one.
    fn take_finished(&mut self) -> Option<Finished<Self::Fabric>>;
    /// Runs the remaining jobs and drops all results. Returns false if it gave up waiting.
    fn shut_down(self) -> bool;
}

/// A request to a [`Worker`].
pub struct Job<F: Fabric>(pub(crate) Task<F>);

/// What a [`Job`] led to. It can own fabric objects, so dropping it can block.
pub struct Finished<F: Fabric>(pub(crate) Outcome<F>);

pub(crate) enum Task<F: Fabric> {
    Open(Plan),
    /// Finds out where the local address leads now, with a fresh id.
    Check {
        id: F::Id,
        local: IpAddr,
    },
    Join {
        id: F::Id,
        group: IpAddr,
    },
    Leave {
        id: F::Id,
    },
    /// Makes a joined group usable.
    Enter {
        domain: F::Domain,
        qp: F::Qp,
        remote: Remote,
        attached: Option<Attached<F>>,
    },
    Pin {
        id: F::Id,
        local: IpAddr,
    },
    ResolveAddress {
        client: Client,
        id: F::Id,
        local: IpAddr,
        peer: SocketAddr,
    },
    ResolveRoute {
        client: Client,
        id: F::Id,
    },
    CreateTargetAh {
        domain: F::Domain,
        route: Route,
    },
    CreateReplyAh {
        domain: F::Domain,
        origin: Origin,
    },
    RenewAh {
        domain: F::Domain,
        to: To,
        remote: Remote,
    },
    Revive {
        qp: F::Qp,
        traffic: Traffic,
        failure: Failure,
    },
    DestroyRequests(Vec<F::Request>),
    Release(Garbage<F>),
}

pub(crate) enum Outcome<F: Fabric> {
    Opened(Result<Box<Resources<F>>>),
    Checked(Result<Port>),
    JoinRequested(Result<()>),
    Left(Result<()>),
    Entered {
        attached: Option<Attached<F>>,
        ah: Result<F::Ah>,
    },
    PinRequested(Result<()>),
    ResolutionRequested(Client, Result<()>),
    TargetAh(Result<F::Ah>),
    ReplyAh(Result<F::Ah>),
    RenewedAh(To, Remote, Result<F::Ah>),
    Revived(Traffic, Failure, Result<Revival>),
    RequestsDestroyed,
}

impl<F: Fabric> Outcome<F> {
    /// Whether a call has failed that traffic depends on, and that would merely be retried.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::JoinRequested(result) | Self::ResolutionRequested(_, result) => result.is_err(),
            Self::Entered { ah, .. }
            | Self::TargetAh(ah)
            | Self::ReplyAh(ah)
            | Self::RenewedAh(_, _, ah) => ah.is_err(),
            Self::Opened(_)
            | Self::Checked(_)
            | Self::Left(_)
            | Self::PinRequested(_)
            | Self::Revived(..)
            | Self::RequestsDestroyed => false,
        }
    }
}

/// Objects on their way to being destroyed.
#[expect(dead_code, reason = "the fields are only there to be dropped")]
pub(crate) enum Garbage<F: Fabric> {
    Id(F::Id),
    Ah(F::Ah),
    Attachment(Attached<F>),
    Outcome(Outcome<F>),
    Endpoint(Box<super::endpoint::Endpoint<F>>),
}

/// A queue pair's attachment, and the group record that it was made for.
pub(crate) struct Attached<F: Fabric> {
    _attachment: F::Attachment,
    route: Route,
}

impl<F: Fabric> Job<F> {
    /// Blocks until the job is done. Releasing objects has no result.
    pub fn run(self, fabric: &F) -> Option<Finished<F>> {
        let outcome = match self.0 {
            Task::Open(plan) => Outcome::Opened(Resources::open(fabric, &plan).map(Box::new)),
            Task::Check { id, local } => Outcome::Checked(bind_and_query(fabric, &id, local)),
            Task::Join { id, group } => Outcome::JoinRequested(fabric.join(&id, group)),
            Task::Leave { id } => Outcome::Left(fabric.leave(&id)),
            Task::Enter {
                domain,
                qp,
                remote,
                mut attached,
            } => {
                let ah = attach(fabric, &qp, remote.route, &mut attached)
                    .and_then(|()| fabric.create_ah(&domain, &remote.route));
                Outcome::Entered { attached, ah }
            }
            Task::Pin { id, local } => Outcome::PinRequested(
                fabric
                    .bind(&id, (local, 0).into())
                    .and_then(|()| fabric.join_broadcast(&id, local)),
            ),
            Task::ResolveAddress {
                client,
                id,
                local,
                peer,
            } => Outcome::ResolutionRequested(
                client,
                fabric.resolve_address(&id, local, peer, RESOLVE_TIMEOUT),
            ),
            Task::ResolveRoute { client, id } => {
                Outcome::ResolutionRequested(client, fabric.resolve_route(&id, RESOLVE_TIMEOUT))
            }
            Task::CreateTargetAh { domain, route } => {
                Outcome::TargetAh(fabric.create_ah(&domain, &route))
            }
            Task::CreateReplyAh { domain, origin } => {
                Outcome::ReplyAh(fabric.create_reply_ah(&domain, &origin))
            }
            Task::RenewAh { domain, to, remote } => {
                Outcome::RenewedAh(to, remote, fabric.create_ah(&domain, &remote.route))
            }
            Task::Revive {
                qp,
                traffic,
                failure,
            } => {
                let revival = revive(fabric, &qp, failure == Failure::Stalled);
                Outcome::Revived(traffic, failure, revival)
            }
            Task::DestroyRequests(requests) => {
                drop(requests);
                Outcome::RequestsDestroyed
            }
            Task::Release(garbage) => {
                drop(garbage);
                return None;
            }
        };
        Some(Finished(outcome))
    }
}

pub(crate) fn bind_and_query<F: Fabric>(fabric: &F, id: &F::Id, local: IpAddr) -> Result<Port> {
    fabric.bind(id, (local, 0).into())?;
    fabric.query_port(id)
}

/// Keeps an attachment that is still right, so that a rejoin loses no frame.
fn attach<F: Fabric>(
    fabric: &F,
    qp: &F::Qp,
    route: Route,
    attached: &mut Option<Attached<F>>,
) -> Result<()> {
    let group = |route: &Route| (route.dgid, route.dlid);
    if attached
        .as_ref()
        .is_some_and(|old| group(&old.route) == group(&route))
    {
        return Ok(());
    }
    // Drivers know a group by its GID alone, so detaching afterwards would undo the new one.
    *attached = None;
    *attached = Some(Attached {
        _attachment: fabric.attach(qp, &route)?,
        route,
    });
    Ok(())
}
