//! The one file descriptor that the host's loop watches for a path.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::fabric::Ready;

/// More sources than a path has, even while old objects await release. Any others stay queued.
const SOURCES_MAX: usize = 16;

/// An epoll set that is readable from the time something happens until the next [`Self::ready`].
///
/// Every source in it is edge-triggered. So one that nobody reads any more, because it awaits
/// release behind a blocked job or its device is gone, cannot make the loop spin.
pub struct Poller {
    epoll: OwnedFd,
    /// Never read: each write is a new edge, and its 64-bit count does not run out.
    bell: OwnedFd,
    alarm: Timer,
    timer: Timer,
    events_announced: AtomicBool,
    has_callers: AtomicBool,
    timer_expired: AtomicBool,
}

#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Source {
    Bell,
    Completions,
    Events,
    Callers,
    Timer,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        // SAFETY: each call returns a new descriptor or -1.
        let (epoll, bell) = unsafe {
            (
                adopt(libc::epoll_create1(libc::EPOLL_CLOEXEC))?,
                adopt(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?,
            )
        };
        let poller = Self {
            epoll,
            bell,
            alarm: Timer::new()?,
            timer: Timer::new()?,
            events_announced: AtomicBool::new(false),
            has_callers: AtomicBool::new(false),
            timer_expired: AtomicBool::new(false),
        };
        poller.add(poller.bell.as_raw_fd(), Source::Bell)?;
        poller.add(poller.alarm.0.as_raw_fd(), Source::Bell)?;
        poller.add(poller.timer.0.as_raw_fd(), Source::Timer)?;
        Ok(poller)
    }

    /// Makes the descriptor readable, from any thread.
    pub fn wake(&self) {
        // SAFETY: the descriptor is an open eventfd. The only failure is a full count.
        unsafe { libc::eventfd_write(self.bell.as_raw_fd(), 1) };
    }

    /// Makes the descriptor readable after `delay`, in place of the last such request.
    pub fn wake_after(&self, delay: Duration) {
        self.alarm.set(Some(delay));
    }

    /// Replaces or cancels the one expiry that [`Self::take_timer`] is to report.
    pub(crate) fn set_timer(&self, delay: Option<Duration>) {
        self.timer.set(delay);
    }

    /// Whether [`Self::ready`] has seen the timer expire since this was last asked.
    pub(crate) fn take_timer(&self) -> bool {
        take(&self.timer_expired)
    }

    /// Takes what has happened since the last call. It is not reported again.
    pub fn ready(&self) -> Ready {
        let mut reports = [libc::epoll_event { events: 0, u64: 0 }; SOURCES_MAX];
        // SAFETY: `reports` has room for as many as are asked for.
        let count = unsafe {
            libc::epoll_wait(
                self.as_raw_fd(),
                reports.as_mut_ptr(),
                SOURCES_MAX as i32,
                0,
            )
        };
        // A failed wait takes nothing, so the loop comes back.
        let reports = &reports[..usize::try_from(count).unwrap_or(0)];
        let reported =
            |source: Source| reports.iter().any(|report| { report.u64 } == source as u64);
        if reported(Source::Callers) {
            self.has_callers.store(true, Ordering::Relaxed);
        }
        if reported(Source::Timer) {
            self.timer_expired.store(true, Ordering::Relaxed);
        }
        let announced =
            reported(Source::Bell) && self.events_announced.swap(false, Ordering::AcqRel);
        Ready {
            completions: reported(Source::Completions),
            events: announced || reported(Source::Events),
        }
    }

    /// Like [`Self::wake`], for an event that no descriptor of this path will report.
    pub(super) fn announce_events(&self) {
        self.events_announced.store(true, Ordering::Release);
        self.wake();
    }

    /// Watches a listening socket for as long as it is open.
    pub(crate) fn watch_listener(&self, listener: BorrowedFd<'_>) -> io::Result<()> {
        self.add(listener.as_raw_fd(), Source::Callers)
    }

    /// Whether [`Self::ready`] has seen a connection arrive since this was last asked.
    pub(crate) fn take_callers(&self) -> bool {
        take(&self.has_callers)
    }

    /// Brings the loop back for connections that were left waiting.
    pub(crate) fn announce_callers(&self) {
        self.has_callers.store(true, Ordering::Relaxed);
        self.wake();
    }

    /// Makes `fd` non-blocking and watches it. The result must be dropped before `fd` is closed.
    pub(super) fn watch(self: &Arc<Self>, fd: RawFd, source: Source) -> io::Result<Watched> {
        // SAFETY: these two commands take no pointer.
        unsafe {
            let flags = check(libc::fcntl(fd, libc::F_GETFL))?;
            check(libc::fcntl(fd, libc::F_SETFL, flags | libc::O_NONBLOCK))?;
        }
        self.add(fd, source)?;
        Ok(Watched {
            poller: Arc::clone(self),
            fd,
        })
    }

    fn add(&self, fd: RawFd, source: Source) -> io::Result<()> {
        let events = (libc::EPOLLIN | libc::EPOLLET) as u32;
        let mut interest = libc::epoll_event {
            events,
            u64: source as u64,
        };
        // SAFETY: `interest` outlives the call.
        check(unsafe { libc::epoll_ctl(self.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut interest) })
            .map(drop)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl AsRawFd for Poller {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}

/// A descriptor's place in a poller. Closing alone would not end it while a forked child or a
/// duplicate keeps the file open.
pub(super) struct Watched {
    poller: Arc<Poller>,
    fd: RawFd,
}

impl Watched {
    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let epoll = self.poller.as_raw_fd();
        // SAFETY: removal reads no event structure.
        unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_DEL, self.fd, ptr::null_mut()) };
    }
}

/// A timerfd. It is never read: each expiry is a new edge.
struct Timer(OwnedFd);

impl Timer {
    fn new() -> io::Result<Self> {
        let (clock, flags) = (libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC);
        // SAFETY: the call returns a new descriptor or -1.
        unsafe { adopt(libc::timerfd_create(clock, flags)) }.map(Self)
    }

    fn set(&self, delay: Option<Duration>) {
        let timespec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        // Zero disarms it.
        let delay = delay.map_or(Duration::ZERO, |delay| delay.max(Duration::from_nanos(1)));
        let setting = libc::itimerspec {
            it_interval: timespec(Duration::ZERO),
            it_value: timespec(delay),
        };
        // SAFETY: `setting` outlives the call. It is valid and the timer is open, so this succeeds.
        unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut()) };
    }
}

/// Clears a flag that only the loop's thread touches, without the cost of an atomic swap.
fn take(flag: &AtomicBool) -> bool {
    let was_set = flag.load(Ordering::Relaxed);
    flag.store(false, Ordering::Relaxed);
    was_set
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// # Safety
///
/// `result` is negative, or a descriptor that has no other owner.
unsafe fn adopt(result: i32) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn is_readable(poller: &Poller) -> bool {
        is_readable_within(poller, 0)
    }

    fn is_readable_within(poller: &Poller, ms: i32) -> bool {
        let mut watched = libc::pollfd {
            fd: poller.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: one structure is passed and one is declared.
        unsafe { libc::poll(&mut watched, 1, ms) == 1 }
    }

    #[test]
    fn each_wake_lasts_until_the_next_ready() {
        let poller = Poller::new().unwrap();
        for _ in 0..3 {
            assert!(!is_readable(&poller));
            poller.wake();
            assert!(is_readable(&poller) && is_readable(&poller));
            assert_eq!(poller.ready(), Ready::default());
        }
    }

    #[test]
    fn the_last_alarm_that_was_set_wakes_once() {
        let poller = Poller::new().unwrap();
        for delay in [Duration::ZERO, Duration::from_millis(1)] {
            poller.wake_after(Duration::from_secs(3600));
            assert!(!is_readable(&poller));
            poller.wake_after(delay);
            assert!(is_readable_within(&poller, 60_000));
            assert_eq!(poller.ready(), Ready::default());
            assert!(!is_readable(&poller));
        }
    }

    #[test]
    fn the_timer_is_reported_once_and_apart_from_the_alarm() {
        let poller = Poller::new().unwrap();
        let timer_expired = || {
            assert!(is_readable_within(&poller, 60_000));
            poller.ready();
            poller.take_timer()
        };
        poller.set_timer(Some(Duration::from_millis(1)));
        poller.wake_after(Duration::from_secs(3600));
        assert!(timer_expired());

        poller.set_timer(Some(Duration::ZERO));
        poller.set_timer(None);
        poller.wake_after(Duration::from_millis(1));
        assert!(!timer_expired());
    }

    #[test]
    fn announced_events_are_reported_once() {
        let poller = Poller::new().unwrap();
        poller.announce_events();
        assert_eq!(
            poller.ready(),
            Ready {
                events: true,
                completions: false
            }
        );
        poller.wake();
        assert_eq!(poller.ready(), Ready::default());
    }

    #[test]
    fn a_source_that_is_never_read_is_reported_once_for_each_arrival() {
        let poller = Arc::new(Poller::new().unwrap());
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let watched = poller
            .watch(reader.as_raw_fd(), Source::Completions)
            .unwrap();
        for _ in 0..2 {
            writer.write_all(b"x").unwrap();
            assert_eq!(
                poller.ready(),
                Ready {
                    events: false,
                    completions: true
                }
            );
            assert!(!is_readable(&poller));
        }
        drop(watched);
        writer.write_all(b"x").unwrap();
        assert!(!is_readable(&poller));
    }
}
