//! The way back to a node that has asked a question.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::context::Context;
use super::inbound::{Datagram, SourceAddress};
use super::job::{Task, Worker};
use super::send_queue::{Destination, SendQueue, To};
use crate::fabric::{Fabric, Remote, Result, Route, UDP_QKEY};
use crate::time::Time;
use crate::wire::seal::Stream;

/// An address handle holds a MAC, which can change without a word.
const LIFETIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Reply {
    leads_to: Option<(SourceAddress, Time)>,
    creating: Option<(SourceAddress, Stream)>,
}

impl Reply {
    /// Whether [`To::Reply`] leads to the asker. If not, it will by the time that it asks again.
    pub fn prepare<W: Worker>(
        &mut self,
        cx: &mut Context<W>,
        domain: &<W::Fabric as Fabric>::Domain,
        question: &Datagram,
    ) -> bool {
        let Datagram {
            station: asker,
            source,
            origin,
            ..
        } = *question;
        // A sealed answer must name its recipient, and a plain question may not tell it.
        let Some(to) = source.or((!cx.config.seals()).then_some(Ipv4Addr::UNSPECIFIED.into()))
        else {
            return false;
        };

        let expiry = self
            .leads_to
            .filter(|known| known.0 == asker)
            .map(|known| known.1);
        if expiry.is_none_or(|expiry| cx.now >= expiry) && self.creating.is_none() {
            self.creating = Some((asker, Stream::Unicast { to }));
            cx.submit(Task::CreateReplyAh {
                domain: domain.clone(),
                origin,
            });
        }
        expiry.is_some()
    }

    /// The next question makes a new handle.
    pub fn forget(&mut self) {
        self.leads_to = None;
    }

    pub fn on_created<W: Worker>(
        &mut self,
        cx: &mut Context<W>,
        sends: &mut SendQueue<W::Fabric>,
        ah: Result<<W::Fabric as Fabric>::Ah>,
    ) {
        if let (Some((asker, stream)), Ok(ah)) = (self.creating.take(), ah) {
            let remote = Remote {
                route: Route::default(),
                qpn: asker.qpn,
                qkey: UDP_QKEY,
            };
            sends.set_destination(cx, To::Reply, Some(Destination::new(ah, remote, stream)));
            self.leads_to = Some((asker, cx.now + LIFETIME));
        }
    }
}
