//! A one-shot timerfd on the monotonic clock.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// Under edge-triggered epoll it need not be read, since each expiry is a new edge.
pub struct Timer(pub OwnedFd);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let fd = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        Ok(Self(fd))
    }

    /// Replaces the pending expiry, or with `None` cancels it.
    pub fn set(&self, delay: Option<Duration>) {
        // A value of zero disarms a timerfd.
        let delay = delay.map_or(Duration::ZERO, |delay| delay.max(Duration::from_nanos(1)));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec {
                tv_sec: delay.as_secs() as _,
                tv_nsec: delay.subsec_nanos() as _,
            },
        };
        // The setting is valid and the timer is open, so the call cannot fail.
        _ = time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }
}
