//! What is known of the other nodes.

mod joins;
mod nodelist;
mod probes;

pub(crate) use joins::Acquaintances;
pub use nodelist::Listed;
pub(crate) use nodelist::{Admission, Nodelist};
pub(crate) use probes::Peers;
