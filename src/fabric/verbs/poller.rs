//! The one file descriptor that the host's loop watches for a path.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use crate::fabric::Ready;
use crate::os::timer::Timer;

/// The most events that one wait returns. It exceeds a path's sources, and any others stay queued.
const SOURCES_MAX: usize = 16;

/// An epoll set that is readable from the time something happens until the next [`Self::ready`].
///
/// Every source is edge-triggered. So the loop cannot spin on one that is no longer read, because
/// its release is stuck behind a blocked job or its device has gone.
pub struct Poller {
    epoll: OwnedFd,
    /// An eventfd. It is never read: each write is a new edge, and 64 bits do not run out.
    wake_fd: OwnedFd,
    alarm: Timer,
    timer: Timer,
    events_announced: AtomicBool,
    has_clients: AtomicBool,
    timer_expired: AtomicBool,
}

#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Source {
    Wake,
    Completions,
    Events,
    Clients,
    Timer,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            wake_fd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            alarm: Timer::new()?,
            timer: Timer::new()?,
            events_announced: AtomicBool::new(false),
            has_clients: AtomicBool::new(false),
            timer_expired: AtomicBool::new(false),
        };
        poller.add(&poller.wake_fd, Source::Wake)?;
        poller.add(&poller.alarm.0, Source::Wake)?;
        poller.add(&poller.timer.0, Source::Timer)?;
        Ok(poller)
    }

    /// Makes the descriptor readable, from any thread.
    pub fn wake(&self) {
        // Only a full counter could make the write fail.
        _ = rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes());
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

    /// Returns the sources that became ready since the last call. Each is reported only once.
    pub fn ready(&self) -> Ready {
        let mut events = [MaybeUninit::<Event>::uninit(); SOURCES_MAX];
        // A failed wait consumes no event, so the loop calls again.
        let Ok((events, _)) = epoll::wait(self, &mut events, Some(&Timespec::default())) else {
            return Ready::default();
        };
        let reported = |source: Source| events.iter().any(|it| it.data.u64() == source as u64);
        if reported(Source::Clients) {
            self.has_clients.store(true, Ordering::Relaxed);
        }
        if reported(Source::Timer) {
            self.timer_expired.store(true, Ordering::Relaxed);
        }
        let announced =
            reported(Source::Wake) && self.events_announced.swap(false, Ordering::AcqRel);
        Ready {
            completions: reported(Source::Completions),
            events: announced || reported(Source::Events),
        }
    }

    /// Wakes the loop with [`Ready::events`] set, for an event that epoll will not report.
    pub(super) fn announce_events(&self) {
        self.events_announced.store(true, Ordering::Release);
        self.wake();
    }

    /// Watches a listening socket for as long as it is open.
    pub(crate) fn watch_listener(&self, listener: BorrowedFd<'_>) -> io::Result<()> {
        self.add(listener, Source::Clients)
    }

    /// Whether [`Self::ready`] has seen a connection arrive since this was last asked.
    pub(crate) fn take_clients(&self) -> bool {
        take(&self.has_clients)
    }

    /// Wakes the loop again for connections that are still queued.
    pub(crate) fn announce_clients(&self) {
        self.has_clients.store(true, Ordering::Relaxed);
        self.wake();
    }

    /// Makes `file` non-blocking, and watches it until the result is dropped.
    pub(super) fn watch<T: AsFd>(
        self: &Arc<Self>,
        file: T,
        source: Source,
    ) -> io::Result<Watched<T>> {
        rustix::io::ioctl_fionbio(&file, true)?;
        self.add(&file, source)?;
        let poller = Arc::clone(self);
        Ok(Watched { poller, file })
    }

    fn add(&self, file: impl AsFd, source: Source) -> io::Result<()> {
        let (data, flags) = (
            EventData::new_u64(source as u64),
            EventFlags::IN | EventFlags::ET,
        );
        Ok(epoll::add(self, file, data, flags)?)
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

/// A file in a poller. It leaves the epoll set before it is closed, since closing alone would not
/// remove it while a forked child or a duplicate keeps it open.
pub(super) struct Watched<T: AsFd> {
    poller: Arc<Poller>,
    file: T,
}

impl<T: AsFd> Watched<T> {
    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    pub fn file(&self) -> &T {
        &self.file
    }
}

impl<T: AsFd> Drop for Watched<T> {
    fn drop(&mut self) {
        _ = epoll::delete(&self.poller, &self.file);
    }
}

/// Clears a flag that only the loop's thread touches, without the cost of an atomic swap.
fn take(flag: &AtomicBool) -> bool {
    let was_set = flag.load(Ordering::Relaxed);
    flag.store(false, Ordering::Relaxed);
    was_set
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;

    fn is_readable(poller: &Poller) -> bool {
        is_readable_within(poller, 0)
    }

    fn is_readable_within(poller: &Poller, tv_sec: i64) -> bool {
        let mut watched = [PollFd::new(poller, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec { tv_sec, tv_nsec: 0 })) == Ok(1)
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
            assert!(is_readable_within(&poller, 60));
            assert_eq!(poller.ready(), Ready::default());
            assert!(!is_readable(&poller));
        }
    }

    #[test]
    fn the_timer_is_reported_once_and_apart_from_the_alarm() {
        let poller = Poller::new().unwrap();
        let timer_expired = || {
            assert!(is_readable_within(&poller, 60));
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
        let ready = poller.ready();
        assert!(ready.events && !ready.completions);
        poller.wake();
        assert_eq!(poller.ready(), Ready::default());
    }

    #[test]
    fn a_source_that_is_never_read_is_reported_once_for_each_arrival() {
        let poller = Arc::new(Poller::new().unwrap());
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let watched = poller
            .watch(reader.try_clone().unwrap(), Source::Completions)
            .unwrap();
        for _ in 0..2 {
            writer.write_all(b"x").unwrap();
            let ready = poller.ready();
            assert!(!ready.events && ready.completions);
            assert!(!is_readable(&poller));
        }
        drop(watched);
        writer.write_all(b"x").unwrap();
        assert!(!is_readable(&poller));
    }
}
