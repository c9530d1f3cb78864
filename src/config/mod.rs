//! Settings, their validation, and the sizes that follow, for the daemon and `totemiba-ctl`.

mod beside;
mod dscp;
pub mod file;
pub mod file_keys;
pub mod keys;
mod options;
mod path;
mod ring;
pub mod settings;
pub mod setup;
mod sizes;

pub use beside::derived_group;
pub(crate) use file_keys::FileKeys;
pub use options::{Multicast, Options};
pub(crate) use path::PathConfig;
pub use ring::{Alternate, Config, FailoverConfig, Keys, LinkMode};
pub(crate) use sizes::{Sizes, Slabs, TOKEN_RESERVE, UNICAST_SLOTS};
