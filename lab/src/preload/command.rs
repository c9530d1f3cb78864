//! What the preloaded library can be told to do.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// The calls fail with `ENOMEM`.
    Fail(Call, Which),
    /// Each of the calls first sleeps for so long.
    Block(Call, Which, Duration),
}

/// Which of the coming calls a fault strikes.
#[derive(Clone, Copy, Debug)]
pub enum Which {
    /// Only this one, counted from 1.
    Nth(u32),
    Every,
    /// Takes the fault away.
    None,
}

/// A call that can be made to fail or block. All but the last create an object.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Channel,
    Id,
    /// librdmacm makes one of its own, when the first id is bound to a device.
    Pd,
    CompChannel,
    Cq,
    Mr,
    /// Our transport answers a failure by asking for less inline data, twice.
    Qp,
    Ah,
    Attach,
    ResolveRoute,
}

impl Call {
    pub const ALLOCATIONS: [Self; 9] = [
        Self::Channel,
        Self::Id,
        Self::Pd,
        Self::CompChannel,
        Self::Cq,
        Self::Mr,
        Self::Qp,
        Self::Ah,
        Self::Attach,
    ];
}

pub(super) fn script(commands: &[Command]) -> String {
    commands
        .iter()
        .map(Command::to_string)
        .collect::<Vec<_>>()
        .join(";")
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fail(call, which) => write!(f, "fail {call:?} {which}"),
            Self::Block(call, which, time) => {
                write!(f, "block {call:?} {which} {}", time.as_micros())
            }
        }
    }
}

impl fmt::Display for Which {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nth(number) => write!(f, "{number}"),
            Self::Every => write!(f, "-1"),
            Self::None => write!(f, "0"),
        }
    }
}
