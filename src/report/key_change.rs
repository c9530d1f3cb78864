//! The steps of a change of authkey, as the log tells them.

use std::fmt;

use super::peer::NodeName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyChange {
    Loaded,
    /// This member has not proven the new key.
    Awaits(NodeName),
    AwaitsMajority,
    Sealing,
    StillUsedBy(NodeName),
    Done,
}

impl KeyChange {
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Loaded | Self::Sealing | Self::Done)
    }
}

impl fmt::Display for KeyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loaded => f.write_str("accepting the new authkey beside the old one"),
            Self::Awaits(node) => write!(
                f,
                "still sealing with the old authkey, since {node} has not proven the new one. Copy \
                 the key there and reload, or restart corosync there if its totemiba cannot change \
                 keys. Restart no other node until then"
            ),
            Self::AwaitsMajority => f.write_str(
                "still sealing with the old authkey, since too few of the nodes that were members \
                 at the reload are heard with the new one. Bring them back, or reload again to go \
                 on without them",
            ),
            Self::Sealing => f.write_str("sealing with the new authkey, which every member has"),
            Self::StillUsedBy(node) => write!(
                f,
                "still accepting an old authkey, since {node} seals with it. That node's log says \
                 why"
            ),
            Self::Done => f.write_str("the old authkey is no longer accepted"),
        }
    }
}
