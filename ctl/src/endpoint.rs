//! Opens an RDMA port with the transport's own calls, and names the remedy for each failure.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use totemiba::fabric::verbs::{Poller, Verbs};
use totemiba::fabric::{
    Call, CmEvent, Error, Fabric, Port, PortSpace, QpParts, QpState, Remote, Route, SlabLayout, Tag,
};
use totemiba::ring::Options;

use crate::outcome::Problem;

pub const GROUP_TAG: Tag = Tag(0);
/// The kernel's own code for an unsupported operation.
const ENOTSUPP: i32 = 524;
const JOIN_RETRY: Duration = Duration::from_millis(200);

pub type Ah = <Verbs as Fabric>::Ah;
pub type Id = <Verbs as Fabric>::Id;

pub struct Endpoint {
    pub verbs: Verbs,
    pub channel: <Verbs as Fabric>::Channel,
    pub local: IpAddr,
    pub port: Port,
    id: Id,
    poller: Arc<Poller>,
}

pub struct Queues {
    pub qp: <Verbs as Fabric>::Qp,
    pub send_cq: <Verbs as Fabric>::Cq,
    pub receive_cq: <Verbs as Fabric>::Cq,
    pub slab: <Verbs as Fabric>::Slab,
    pub domain: <Verbs as Fabric>::Domain,
}

pub struct Membership {
    pub ah: Ah,
    pub remote: Remote,
    _attachment: <Verbs as Fabric>::Attachment,
}

impl Endpoint {
    pub fn open(local: IpAddr) -> Result<Self, Error> {
        let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO);
        let poller = Poller::new().map_err(|error| Call::OpenChannel.failed(errno(error)))?;
        let poller = Arc::new(poller);
        let verbs = Verbs::new(poller.clone());
        let channel = verbs.open_channel()?;
        let id = verbs.create_id(&channel, GROUP_TAG, PortSpace::Udp)?;
        verbs.bind(&id, (local, 0).into())?;
        Ok(Self {
            port: verbs.query_port(&id)?,
            verbs,
            channel,
            local,
            id,
            poller,
        })
    }

    pub fn port_name(&self) -> String {
        let binding = &self.port.binding;
        format!("{} port {}", binding.device_name, binding.port)
    }

    pub fn require_active(&self) -> Result<(), Problem> {
        if self.port.active {
            return Ok(());
        }
        Err(Problem::new(
            format!("{} is not active", self.port_name()),
            "Check the cable and the switch, and on InfiniBand that a subnet manager runs.",
        ))
    }

    /// Creates the queues. Like corosync, it first lifts the locked-memory limit if it may.
    pub fn queues(&self, layout: SlabLayout) -> Result<Queues, Problem> {
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        self.make_queues(layout).map_err(|error| match error.errno {
            libc::ENOMEM | libc::EPERM => Problem::new(
                format!(
                    "cannot lock {} KiB and make queues; the locked-memory limit is {} ({error})",
                    layout.bytes() / 1024,
                    self.memory_limit().unwrap_or("unlimited".into())
                ),
                "Raise the limit (LimitMEMLOCK=infinity, ulimit -l unlimited), or free memory \
                 and adapter resources.",
            ),
            _ => diagnose(error, self.local),
        })
    }

    pub fn memory_limit(&self) -> Option<String> {
        let bytes = self.verbs.locked_memory_limit()?;
        Some(format!("{} KiB", bytes / 1024))
    }

    fn make_queues(&self, layout: SlabLayout) -> Result<Queues, Error> {
        use QpState::{Init, ReadyToReceive, ReadyToSend, Reset};
        let verbs = &self.verbs;
        let domain = verbs.create_domain(&self.id)?;
        let slab = verbs.register(&domain, layout)?;
        let send_cq = verbs.create_cq(&domain, layout.send_slots.into(), false)?;
        let receive_cq = verbs.create_cq(&domain, layout.receive_slots.into(), true)?;
        let parts = QpParts {
            send_cq: &send_cq,
            receive_cq: &receive_cq,
            slab: &slab,
            send_depth: layout.send_slots,
            receive_depth: layout.receive_slots,
        };
        let qp = verbs.create_qp(&domain, parts)?;
        for step in [Reset, Init, ReadyToReceive, ReadyToSend].windows(2) {
            verbs.modify_qp(&qp, step[0], step[1])?;
        }
        Ok(Queues {
            qp,
            send_cq,
            receive_cq,
            slab,
            domain,
        })
    }

    /// Joins a test group, to send and receive in it.
    pub fn join(
        &self,
        queues: &Queues,
        group: IpAddr,
        options: Options,
        limit: Duration,
    ) -> Result<Membership, Problem> {
        let membership = self.become_member(group, limit).and_then(|remote| {
            Ok(Membership {
                _attachment: self.verbs.attach(&queues.qp, &remote.route)?,
                ah: self
                    .verbs
                    .create_ah(&queues.domain, &in_class(remote.route, options))?,
                remote,
            })
        });
        membership.map_err(|error| {
            let remedy = if error.errno == ENOTSUPP && group.is_ipv6() {
                "RoCEv2 has no IPv6 multicast: for multicast, use IPv4 addresses and an IPv4 mcastaddr."
            } else {
                "On InfiniBand, check the subnet manager, its limit on groups, and the IPoIB \
                 interface. On RoCE, check the interface."
            };
            let detail = format!("cannot join the test group {group} ({error})");
            Problem::new(detail, remedy)
        })
    }

    /// Leaves any earlier group and joins `group`, without attaching a queue pair. Retries for
    /// `limit`, because a subnet manager can be busy. No other rdma_cm id may be in use yet.
    pub fn become_member(&self, group: IpAddr, limit: Duration) -> Result<Remote, Error> {
        let deadline = Instant::now() + limit;
        loop {
            match self.try_join(group, deadline) {
                Err(error)
                    if error.errno != ENOTSUPP
                        && Instant::now() + JOIN_RETRY < deadline
                        && self.verbs.leave(&self.id).is_ok() =>
                {
                    std::thread::sleep(JOIN_RETRY);
                }
                result => return result,
            }
        }
    }

    pub fn leave(&self) -> Result<(), Error> {
        self.verbs.leave(&self.id)
    }

    fn try_join(&self, group: IpAddr, deadline: Instant) -> Result<Remote, Error> {
        self.verbs.join(&self.id, group)?;
        loop {
            let fetched = self.verbs.next_cm_event(&self.channel)?;
            match fetched.map(|fetched| fetched.event) {
                Some(CmEvent::Joined(remote)) => return Ok(remote),
                Some(CmEvent::MulticastError { status }) => {
                    return Err(Call::Join.failed(status.saturating_abs()));
                }
                Some(_) => {}
                None if Instant::now() >= deadline => {
                    return Err(Call::Join.failed(libc::ETIMEDOUT));
                }
                None => self.wait(deadline),
            }
        }
    }

    /// Returns by `deadline`, or when there may be a new event or completion.
    pub fn wait(&self, deadline: Instant) {
        let left = deadline.saturating_duration_since(Instant::now());
        let ms = PollTimeout::try_from(left.as_micros().div_ceil(1000));
        let mut watched = [PollFd::new(self.poller.as_fd(), PollFlags::POLLIN)];
        // After an interrupted poll, the caller checks for work and waits again.
        let _ = poll(&mut watched, ms.unwrap_or(PollTimeout::MAX));
        self.poller.ready();
    }
}

pub fn diagnose(error: Error, local: IpAddr) -> Problem {
    let (detail, remedy) = match (error.call, error.errno) {
        (_, libc::EACCES) => (
            "the RDMA devices may not be opened".into(),
            "Run this as root.",
        ),
        (Call::OpenChannel, libc::ENOENT) => (
            "the kernel's RDMA connection manager is missing".into(),
            "Run `modprobe rdma_ucm`, and install rdma-core to have it loaded at boot.",
        ),
        (Call::OpenChannel, libc::ENODEV) => (
            "there is no RDMA device".into(),
            "Load the adapter's driver and ib_uverbs, and install its libibverbs provider; \
             `ibv_devices` must list it.",
        ),
        (Call::Bind, libc::ENODEV) => (
            format!("the interface of {local} has no RDMA device"),
            "Use the address of an IPoIB or RoCE interface; `rdma link` lists them.",
        ),
        (_, libc::EPROTONOSUPPORT) => (
            format!("the RDMA adapter of {local} has no datagram service that rdma_cm can use"),
            "iWARP and EFA adapters cannot carry this transport. Use an InfiniBand or RoCE port, \
             or another transport, such as knet.",
        ),
        (Call::CreateQp, libc::EOPNOTSUPP | libc::EINVAL) => (
            format!("the RDMA adapter of {local} refuses a datagram queue pair"),
            "Some RoCE adapters offer none to programs. Use another port, or another transport.",
        ),
        (_, libc::ENETDOWN) => (
            format!("the interface of {local} is down"),
            "Bring it up, and check its cable.",
        ),
        (_, libc::EADDRINUSE) => (
            format!("another RDMA program has the port at {local}"),
            "Wait for the other ping to end, or give every node another --port.",
        ),
        _ => (
            format!("cannot use RDMA at {local}"),
            "Check the device with `rdma link`, and the kernel's log.",
        ),
    };
    Problem::new(format!("{detail} ({error})"), remedy)
}

/// The route in the configured traffic class, whose two low bits are ECN's.
pub fn in_class(route: Route, options: Options) -> Route {
    let ecn = route.traffic_class & 3;
    Route {
        traffic_class: options
            .dscp
            .map_or(route.traffic_class, |dscp| dscp << 2 | ecn),
        service_level: options.service_level.unwrap_or(route.service_level),
        ..route
    }
}

/// A test group that differs from corosync's derived groups, even in its Ethernet address.
pub fn test_group(local: IpAddr, number: u8) -> IpAddr {
    match local {
        IpAddr::V4(_) => [239, 253, 73, number].into(),
        IpAddr::V6(_) => [0xFF15, 0, 0, 0, 0, 0, 0x6962, 0x4900 + u16::from(number)].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_setting_changes_a_routes_class() {
        let (mut route, mut options) = (Route::default(), Options::default());
        (route.traffic_class, route.service_level) = (0x6a, 1);
        assert_eq!(in_class(route, options), route);
        (options.dscp, options.service_level) = (Some(48), Some(5));
        let changed = in_class(route, options);
        assert_eq!((changed.traffic_class, changed.service_level), (0xc2, 5));
    }
}
