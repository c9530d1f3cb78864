//! Time as the state machines see it. They never read a clock, so the simulator can set it.

/// Monotonic time since any epoch.
pub type Time = std::time::Duration;

/// Each turn asks for some thirty deadlines, and `flatten().min()` is not unrolled.
#[inline(always)]
pub(crate) fn earliest<const N: usize>(deadlines: [Option<Time>; N]) -> Option<Time> {
    deadlines.iter().fold(None, |first, &it| match (first, it) {
        (Some(first), Some(it)) => Some(it.min(first)),
        _ => first.or(it),
    })
}

pub(crate) fn is_due(deadline: Option<Time>, now: Time) -> bool {
    deadline.is_some_and(|deadline| now >= deadline)
}
