//! The few fields that the transport reads from Totem's own messages.

mod check;
mod dialect;
mod token;

pub(crate) use check::Data;
pub use check::Limits;
pub use dialect::{Dialect, HOST_READS_BYTES, Kind, NODES_MAX, Progress};
pub use token::ClaimedSender;
pub(crate) use token::{Commit, Member, RingId, Token, is_after};
