//! A failed fabric call.

use std::{fmt, io};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The call that failed, with a positive errno whatever the library's own convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub call: Call,
    pub errno: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    OpenChannel,
    CreateId,
    Bind,
    QueryPort,
    Listen,
    Join,
    Leave,
    ResolveAddress,
    ResolveRoute,
    Connect,
    Accept,
    GetCmEvent,
    Watch,
    CreateDomain,
    CreateCq,
    Register,
    CreateQp,
    QueryQp,
    ModifyQp,
    Attach,
    CreateAh,
    PostSend,
    PostReceive,
    Poll,
    GetCqEvent,
    Arm,
}

impl Error {
    /// Whether the adapter or the kernel lacks the operation, so that a retry cannot help.
    pub(crate) fn is_unsupported(self) -> bool {
        /// The kernel's own code for an unsupported operation, which libc does not name.
        const ENOTSUPP: i32 = 524;
        [ENOTSUPP, libc::EOPNOTSUPP, libc::ENOSYS].contains(&self.errno)
    }

    /// Whether the adapter has no datagram service at all.
    pub(crate) fn lacks_datagrams(self) -> bool {
        self.errno == libc::EPROTONOSUPPORT
    }
}

impl Call {
    pub fn failed(self, errno: i32) -> Error {
        Error { call: self, errno }
    }

    /// The name of the rdma-core function, which an operator can search for.
    fn function(self) -> &'static str {
        match self {
            Self::OpenChannel => "rdma_create_event_channel",
            Self::CreateId => "rdma_create_id",
            Self::Bind => "rdma_bind_addr",
            Self::QueryPort => "ibv_query_port",
            Self::Listen => "rdma_listen",
            Self::Join => "rdma_join_multicast",
            Self::Leave => "rdma_leave_multicast",
            Self::ResolveAddress => "rdma_resolve_addr",
            Self::ResolveRoute => "rdma_resolve_route",
            Self::Connect => "rdma_connect",
            Self::Accept => "rdma_accept",
            Self::GetCmEvent => "rdma_get_cm_event",
            Self::Watch => "ibv_get_async_event",
            Self::CreateDomain => "ibv_alloc_pd",
            Self::CreateCq => "ibv_create_cq",
            Self::Register => "ibv_reg_mr",
            Self::CreateQp => "ibv_create_qp",
            Self::QueryQp => "ibv_query_qp",
            Self::ModifyQp => "ibv_modify_qp",
            Self::Attach => "ibv_attach_mcast",
            Self::CreateAh => "ibv_create_ah",
            Self::PostSend => "ibv_post_send",
            Self::PostReceive => "ibv_post_recv",
            Self::Poll => "ibv_poll_cq",
            Self::GetCqEvent => "ibv_get_cq_event",
            Self::Arm => "ibv_req_notify_cq",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = io::Error::from_raw_os_error(self.errno);
        write!(f, "{}: {cause}", self.call.function())
    }
}

impl std::error::Error for Error {}
