//! A completion queue, and the channel that notifies of it.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rdma_sys as sys;

use super::domain::Domain;
use super::handle::{Handle, Zeroed};
use super::poller::{Poller, Source, Watched};
use crate::fabric::{Call, Completion, Error, POLL_BATCH, Result, Sender, Wake};

pub struct Cq {
    raw: Handle<sys::ibv_cq>,
    /// Unlike an address, never reused, so a late event cannot name a newer queue.
    key: usize,
    abandoned: AtomicBool,
    /// Whether a worker is resetting one of its queue pairs.
    resetting: AtomicBool,
    // Fields drop in order: out of the poller, the channel, and only then the context.
    notifier: Option<Notifier>,
    domain: Arc<Domain>,
}

struct Notifier {
    _watched: Watched,
    channel: CompletionChannel,
}

struct CompletionChannel(Handle<sys::ibv_comp_channel>);

impl Cq {
    /// With a poller, the queue can be armed.
    pub(super) fn create(
        domain: &Arc<Domain>,
        entries: u32,
        poller: Option<&Arc<Poller>>,
    ) -> Result<Arc<Self>> {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(1);
        let call = Call::CreateCq;
        let entries = c_int::try_from(entries).map_err(|_| call.failed(libc::EINVAL))?;
        let context = domain.id().context(call)?;
        let notifier = poller
            .map(|poller| Notifier::create(domain, poller))
            .transpose()?;
        let channel = notifier.as_ref().map_or(ptr::null_mut(), Notifier::as_ptr);
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        // SAFETY: context and channel are alive, and nothing dereferences the key.
        let raw = call.created(unsafe {
            sys::ibv_create_cq(
                context,
                entries,
                ptr::without_provenance_mut(key),
                channel,
                0,
            )
        })?;
        Ok(Arc::new(Self {
            raw: Handle::new(raw),
            key,
            abandoned: AtomicBool::new(false),
            resetting: AtomicBool::new(false),
            notifier,
            domain: Arc::clone(domain),
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_cq {
        self.raw.as_ptr()
    }

    pub(super) fn key(&self) -> u64 {
        self.key as u64
    }

    /// Leaks the queue, for a queue pair that could not be destroyed may still write to it.
    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// A reset cleans the queue under the spin lock that polling takes. A loop that had preempted
    /// the worker there would spin for ever on a single CPU, so it does not poll meanwhile.
    pub(super) fn set_resetting(&self, resetting: bool) {
        self.resetting.store(resetting, Ordering::SeqCst);
    }

    pub(super) fn poll(&self, completions: &mut Vec<Completion>) -> Result<()> {
        if self.resetting.load(Ordering::SeqCst) {
            return Ok(());
        }
        // Most polls find next to nothing, and clearing a whole batch would be their main cost.
        const FEW: usize = 2;
        if self.poll_up_to::<FEW>(completions)? == FEW {
            self.poll_up_to::<{ POLL_BATCH - FEW }>(completions)?;
        }
        Ok(())
    }

    fn poll_up_to<const N: usize>(&self, completions: &mut Vec<Completion>) -> Result<usize> {
        // Zeroed, because drivers write only the fields that mean something.
        let mut batch: [sys::ibv_wc; N] = std::array::from_fn(|_| Zeroed::zeroed());
        // SAFETY: the queue is alive, and `batch` has room for as many as are asked for.
        let count = unsafe { sys::ibv_poll_cq(self.as_ptr(), N as c_int, batch.as_mut_ptr()) };
        // A negative count is the driver's own code, not an errno.
        let count = usize::try_from(count).map_err(|_| Call::Poll.failed(libc::EIO))?;
        completions.extend(batch.iter().take(count).map(completion_from));
        Ok(count)
    }

    /// Fetches and acknowledges one notification. Returns whether there was one.
    pub(super) fn take_notification(&self) -> Result<bool> {
        let Some(notifier) = &self.notifier else {
            return Ok(false);
        };
        let (mut cq, mut key) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and both outputs outlive the call.
        let code = unsafe { sys::ibv_get_cq_event(notifier.as_ptr(), &mut cq, &mut key) };
        match Call::GetCqEvent.check(code) {
            Ok(()) => {
                // SAFETY: the channel serves this queue alone, and one event was fetched.
                unsafe { sys::ibv_ack_cq_events(self.as_ptr(), 1) };
                Ok(true)
            }
            Err(Error {
                errno: libc::EAGAIN,
                ..
            }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) fn arm(&self, wake: Wake) -> Result<()> {
        if self.notifier.is_none() {
            return Err(Call::Arm.failed(libc::EINVAL));
        }
        // SAFETY: the queue is alive.
        Call::Arm.check(unsafe {
            sys::ibv_req_notify_cq(self.as_ptr(), (wake == Wake::Solicited).into())
        })
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        if !*self.abandoned.get_mut() {
            // SAFETY: the queue is ours, and events are acknowledged as they are fetched.
            let destroy = || unsafe { sys::ibv_destroy_cq(self.as_ptr()) };
            self.domain.destroy_queue(destroy);
        }
    }
}

impl Notifier {
    fn create(domain: &Domain, poller: &Arc<Poller>) -> Result<Self> {
        let call = Call::CreateCq;
        let context = domain.id().context(call)?;
        // SAFETY: the domain keeps the context open.
        let raw = call.created(unsafe { sys::ibv_create_comp_channel(context) })?;
        let channel = CompletionChannel(Handle::new(raw));
        // SAFETY: the channel is alive.
        let fd = unsafe { (*raw.as_ptr()).fd };
        let watched = poller
            .watch(fd, Source::Completions)
            .map_err(|e| call.failed_with(&e))?;
        Ok(Self {
            _watched: watched,
            channel,
        })
    }

    fn as_ptr(&self) -> *mut sys::ibv_comp_channel {
        self.channel.0.as_ptr()
    }
}

impl Drop for CompletionChannel {
    fn drop(&mut self) {
        // SAFETY: the channel is ours. If its queue was leaked, this fails harmlessly.
        unsafe { sys::ibv_destroy_comp_channel(self.0.as_ptr()) };
    }
}

fn completion_from(wc: &sys::ibv_wc) -> Completion {
    Completion {
        wr_id: wc.wr_id,
        status: wc.status,
        byte_len: wc.byte_len,
        sender: Sender {
            qpn: wc.src_qp,
            lid: wc.slid,
            service_level: wc.sl,
            path_bits: wc.dlid_path_bits,
            has_grh: wc.wc_flags & sys::ibv_wc_flags::IBV_WC_GRH.0 != 0,
        },
    }
}
