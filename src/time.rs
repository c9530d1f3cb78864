//! Time as the state machines see it. They never read a clock, so the simulator can set it.

/// Monotonic time since any epoch.
pub type Time = std::time::Duration;

pub(crate) fn earliest<const N: usize>(deadlines: [Option<Time>; N]) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}

pub(crate) fn is_due(deadline: Option<Time>, now: Time) -> bool {
    deadline.is_some_and(|deadline| now >= deadline)
}
