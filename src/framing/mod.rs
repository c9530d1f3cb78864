//! A message to datagrams and back.

mod pool;
mod protection;
mod reassembly;

pub(crate) use pool::Pool;
pub(crate) use protection::{Opened, Protector, SessionKey, SessionSource};
pub(crate) use reassembly::{Origin, PLACES, Reassembly};
