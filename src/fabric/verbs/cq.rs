//! A completion queue and its completion channel.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rdma_sys as sys;

use super::domain::Domain;
use super::handle::{Handle, Zeroed};
use super::poller::{Poller, Source, Watched};
use crate::fabric::{Call, Completion, POLL_BATCH, Result, Sender, Wake};

pub struct Cq {
    raw: Handle<sys::ibv_cq>,
    /// Identifies the queue in events. It is never reused, so a late event cannot name a new queue.
    pub(super) key: usize,
    abandoned: AtomicBool,
    /// Whether a worker is resetting one of its queue pairs.
    resetting: AtomicBool,
    // Fields drop in order, and the channel must go before its context.
    channel: Option<Watched<CompletionChannel>>,
    domain: Arc<Domain>,
}

struct CompletionChannel(Handle<sys::ibv_comp_channel>);

impl Cq {
    /// Only a queue that is given a poller gets a completion channel, and can be armed.
    pub(super) fn create(
        domain: &Arc<Domain>,
        entries: u32,
        poller: Option<&Arc<Poller>>,
    ) -> Result<Arc<Self>> {
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(1);
        let call = Call::CreateCq;
        let entries = c_int::try_from(entries).map_err(|_| call.failed(libc::EINVAL))?;
        let context = domain.id.context(call)?;
        let watch = |poller: &Arc<Poller>| {
            // SAFETY: the domain keeps the context open.
            let raw = call.created(unsafe { sys::ibv_create_comp_channel(context) })?;
            let watched = poller.watch(CompletionChannel(raw), Source::Completions);
            watched.map_err(|e| call.failed_with(&e))
        };
        let channel = poller.map(watch).transpose()?;
        let raw_channel = (channel.as_ref()).map_or(ptr::null_mut(), |it| it.file().0.as_ptr());
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        let cq_context = ptr::without_provenance_mut(key);
        // SAFETY: the context and the channel are alive, and nothing dereferences `cq_context`.
        let raw = unsafe { sys::ibv_create_cq(context, entries, cq_context, raw_channel, 0) };
        Ok(Arc::new(Self {
            raw: call.created(raw)?,
            key,
            abandoned: AtomicBool::new(false),
            resetting: AtomicBool::new(false),
            channel,
            domain: Arc::clone(domain),
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_cq {
        self.raw.as_ptr()
    }

    pub(super) fn is_on_device_of(&self, domain: &Domain) -> bool {
        self.domain.id.context(Call::CreateQp) == domain.id.context(Call::CreateQp)
    }

    /// Leaks the queue, because a queue pair that could not be destroyed may still write to it.
    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Suspends polling. A queue pair's reset holds the queue's spin lock, so on a single CPU a
    /// loop that preempted the worker and polled would spin for ever.
    pub(super) fn set_resetting(&self, resetting: bool) {
        self.resetting.store(resetting, Ordering::SeqCst);
    }

    pub(super) fn poll(&self, completions: &mut Vec<Completion>) -> Result<()> {
        if self.resetting.load(Ordering::SeqCst) {
            return Ok(());
        }
        // Most polls find one completion or none, and zeroing a whole batch would be their main
        // cost.
        const FEW: usize = 2;
        if self.poll_up_to::<FEW>(completions)? == FEW {
            self.poll_up_to::<{ POLL_BATCH - FEW }>(completions)?;
        }
        Ok(())
    }

    fn poll_up_to<const N: usize>(&self, completions: &mut Vec<Completion>) -> Result<usize> {
        // The batch is zeroed, because drivers write only the fields that are valid.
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
        let Some(channel) = &self.channel else {
            return Ok(false);
        };
        let (mut cq, mut key) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and both outputs outlive the call.
        let code = unsafe { sys::ibv_get_cq_event(channel.file().0.as_ptr(), &mut cq, &mut key) };
        let fetched = Call::GetCqEvent.fetched(code)?;
        if fetched {
            // SAFETY: the channel serves this queue alone, and one event was fetched.
            unsafe { sys::ibv_ack_cq_events(self.as_ptr(), 1) };
        }
        Ok(fetched)
    }

    pub(super) fn arm(&self, wake: Wake) -> Result<()> {
        if self.channel.is_none() {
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

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.0.as_ptr()).fd) }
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
