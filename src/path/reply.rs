//! The address handle by which a received datagram is answered.

use std::net::IpAddr;
use std::time::Duration;

use super::destinations::Destination;
use super::task::{Jobs, Task};
use super::types::Datagram;
use crate::fabric::{Fabric, Remote, Result, Route, SourceAddress, UDP_QKEY};
use crate::time::Time;

/// An address handle holds a MAC, which can change without an event.
const LIFETIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Reply {
    /// The source address that the handle leads to, and when the handle expires.
    leads_to: Option<(SourceAddress, Time)>,
    creating: Option<(SourceAddress, IpAddr)>,
}

impl Reply {
    /// Returns whether there is a handle for the datagram's sender, and has one made if need be.
    pub fn prepare<F: Fabric>(
        &mut self,
        jobs: &mut impl Jobs<F>,
        domain: &F::Domain,
        datagram: &Datagram,
        ip: IpAddr,
        now: Time,
    ) -> bool {
        let handle = self.leads_to.filter(|it| it.0 == datagram.source);
        if handle.is_none_or(|(_, expiry)| now >= expiry) && self.creating.is_none() {
            self.creating = Some((datagram.source, ip));
            jobs.start(Task::CreateReplyAh(domain.clone(), datagram.origin));
        }
        handle.is_some()
    }

    /// Makes the next reply wait for a new handle.
    pub fn forget(&mut self) {
        self.leads_to = None;
    }

    pub fn on_created<F: Fabric>(
        &mut self,
        ah: Result<F::Ah>,
        now: Time,
    ) -> Option<Destination<F>> {
        let ((source, ip), ah) = self.creating.take().zip(ah.ok())?;
        self.leads_to = Some((source, now + LIFETIME));
        let (route, qpn, qkey) = (Route::default(), source.qpn, UDP_QKEY);
        let address = Remote { route, qpn, qkey }.into();
        Some(Destination { ah, address, ip })
    }
}
