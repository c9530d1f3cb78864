//! Keeps RDMA beside knet in step with the host's configuration.
//!
//! The host reloads while it handles a message, which may lie in one of our receive slots. So a
//! reload only stops the use of RDMA, and the loop closes and opens it afterwards.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::buffers;
use super::configure::KnetRequest;
use super::reporter::{Reporter, Ring};
use super::services::KnetLink;
use super::worker::WorkerThread;
use crate::fabric::verbs::Poller;
use crate::os::thread::lock;
use crate::report::{KnetProfile, Profile};
use crate::ring::{Host, Level};
use crate::wire::seal::Protection;

/// What the settings ask for: nothing, something that is wrong, or RDMA.
pub(super) type Wish = Option<Result<KnetRequest, String>>;

#[derive(Default)]
pub(super) struct Beside {
    wish: Mutex<Wish>,
    is_pending: AtomicBool,
    /// Made when the settings first ask for anything, so that a host without them has no descriptor
    /// of ours.
    poller: Mutex<Option<Arc<Poller>>>,
}

impl Beside {
    /// Takes the settings at the start and at each reload. Returns whether they ask for RDMA.
    pub fn configure(&self, ring: &Ring, wish: Wish) -> bool {
        let services = *ring.host();
        if let Some(Err(reason)) = &wish {
            refuse(ring, reason);
        }
        let last = std::mem::replace(&mut *lock(&self.wish), wish.clone());
        // The host's buffers are kept for reuse only while RDMA is asked for.
        if let Some(Ok(request)) = &wish {
            buffers::ring_opened(request.configured.host.limits.frame_bytes);
        }
        if let Some(Ok(_)) = last {
            buffers::ring_closed();
        }
        if !is_same(&last, &wish) {
            ring.suspend_rdma();
            self.is_pending.store(true, Ordering::Relaxed);
        }
        if wish.is_some() && services.poller().is_none() {
            match services.start_polling(1, true) {
                Ok(poller) => *lock(&self.poller) = Some(poller),
                Err(reason) => refuse(ring, &reason),
            }
        }
        if self.is_pending() {
            services.wake();
        }
        matches!(wish, Some(Ok(_)))
    }

    /// Does what the last reload has asked for. Only the loop may call it, never a callback.
    pub fn apply(&self, ring: &Ring, poller: &Arc<Poller>, current: &Mutex<Option<Arc<Reporter>>>) {
        if !self.is_pending() {
            return;
        }
        self.is_pending.store(false, Ordering::Relaxed);
        let services = *ring.host();
        let tell = |name: &CStr, exists| services.announce_statistic(name, exists);
        // The host reads a statistic while it is told of it, so no lock is held then.
        let last = lock(current).clone();
        if let Some(last) = last {
            last.announce_statistics(ring, false, tell);
            last.close();
        }
        *lock(current) = None;
        ring.close_rdma();
        let Some(wish) = lock(&self.wish).clone() else {
            return;
        };
        let opened = wish.and_then(|request| {
            let opened = open(ring, &request, poller);
            // The next reload is to try again.
            opened.inspect_err(|reason| _ = self.configure(ring, Some(Err(reason.clone()))))
        });
        let reporter = Arc::new(Reporter::open(
            opened.unwrap_or_else(refused),
            poller,
            services,
        ));
        *lock(current) = Some(reporter.clone());
        reporter.announce_statistics(ring, true, tell);
    }

    /// Whether the last reload is still to be applied.
    pub fn is_pending(&self) -> bool {
        self.is_pending.load(Ordering::Relaxed)
    }

    pub fn finalize(&self) {
        *lock(&self.poller) = None;
        self.is_pending.store(false, Ordering::Relaxed);
        if let Some(Ok(_)) = lock(&self.wish).take() {
            buffers::ring_closed();
        }
    }
}

fn refuse(ring: &Ring, reason: &str) {
    let text = format!("{reason}. Until then knet carries the ring");
    ring.host().log(Level::Error, &text);
}

fn is_same(old: &Wish, new: &Wish) -> bool {
    match (old, new) {
        (None, None) => true,
        (Some(Err(old)), Some(Err(new))) => old == new,
        (Some(Ok(old)), Some(Ok(new))) => !old.differs(new),
        _ => false,
    }
}

fn open(ring: &Ring, request: &KnetRequest, poller: &Arc<Poller>) -> Result<Profile, String> {
    let (config, settings) = (request.setup()?.config, &request.configured.settings);
    ring.host().set_knet_link(KnetLink {
        number: request.link.into(),
        address: config.configured_address,
    });
    let profile = Profile {
        protection: config.protection,
        multicast: settings.options().multicast,
        ports: vec![config.port],
        ..profile(Some(request.link), None)
    };
    let (worker, delay) = (
        WorkerThread::spawn(poller.clone())?,
        settings.settings.failback_delay,
    );
    ring.open_rdma(config, settings.options(), delay, worker)?;
    Ok(profile)
}

fn refused(reason: String) -> Profile {
    profile(None, Some(reason))
}

fn profile(link: Option<u8>, refusal: Option<String>) -> Profile {
    Profile {
        host_major: 3,
        ring_number: 0,
        protection: Protection::Off,
        multicast: Default::default(),
        link_mode: None,
        ports: Vec::new(),
        knet: Some(KnetProfile { link, refusal }),
    }
}
