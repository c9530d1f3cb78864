//! All of a ring's state, and the traffic between the host and the path. It never calls the host.

use std::net::IpAddr;
use std::time::Duration;

use super::endpoint::Arrival;
use super::hearing::{Duties, Hearing};
use super::inbox::{Frame, Inbox, Storage};
use super::job::Worker;
use super::path::Path;
use super::receive_queue::Lane;
use super::send_queue::To;
use super::{Buffers, Status, Time, earliest};
use crate::fabric::{Fabric, Ready};
use crate::wire::signal::{self, Signal};

pub(super) type Delivery<W> = Frame<<<W as Worker>::Fabric as Fabric>::ReceiveSlots>;

/// What the host is sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing {
    Token,
    Multicast,
    /// A multicast that may wait for the next flush or token.
    BatchedMulticast,
}

pub(super) struct Node<W: Worker> {
    pub path: Path<W>,
    inbox: Inbox<<W::Fabric as Fabric>::ReceiveSlots>,
    hearing: Hearing,
    /// Whether the host has been told of the first join. Until then it gets no one else's frames.
    announced: bool,
    target_is_self: bool,
    unread_events: bool,
    /// Receive slots that the host is reading.
    slots_lent: usize,
}

impl<W: Worker> Node<W> {
    pub fn new(path: Path<W>, token_timeout: Duration) -> Self {
        let config = &path.cx.config;
        let inbox = Inbox::new(
            config.max_messages as usize,
            config.largest_data_frame() as usize,
            config.slab_layout().receive_slots.into(),
        );
        let hearing = Hearing::new(token_timeout, path.cx.now);
        Self {
            path,
            inbox,
            hearing,
            announced: false,
            target_is_self: false,
            unread_events: false,
            slots_lent: 0,
        }
    }

    fn now(&self) -> Time {
        self.path.cx.now
    }

    /// Threads read the clock before they have the lock, so they can bring an earlier time.
    pub fn advance(&mut self, now: Time) {
        self.path.cx.now = self.now().max(now);
    }

    /// The start of a turn in the host's loop. Returns our address if the host is to be told of it.
    pub fn begin_turn(&mut self, ready: Ready) -> Option<IpAddr> {
        if let Some(endpoint) = self.path.endpoint.as_mut().filter(|_| ready.completions) {
            let result = endpoint.receives.take_notification(self.path.cx.fabric());
            endpoint.require(result);
        }
        if self.path.collect_jobs() || ready.events || self.unread_events {
            self.unread_events = self.path.read_events();
        }
        let first_join = !self.announced && self.path.cx.counters.joins > 0;
        if first_join {
            self.announced = true;
            self.hearing.start_listening(self.now());
        }
        self.harvest();
        self.tick();
        self.path.local.filter(|_| first_join)
    }

    /// The end of a turn: nothing stays unposted, and the next arrival will wake the loop.
    pub fn end_turn(&mut self) {
        self.harvest();
        self.tick();
        if let Some(endpoint) = &mut self.path.endpoint {
            let result = endpoint.receives.arm(self.path.cx.fabric());
            endpoint.require(result);
        }
        self.harvest();
        self.path.post();
        self.path.repost();
    }

    fn tick(&mut self) {
        let duties = self.hearing.tick(self.now());
        self.perform(duties);
        if self.path.tick() {
            self.inbox.forget_slots();
        }
        self.path.post();
    }

    /// When the loop is needed next; now or earlier if there is work already.
    pub fn deadline(&self) -> Option<Time> {
        let token = self.inbox.tokens.front();
        let busy = self.unread_events
            || !self.inbox.multicasts.is_empty()
            || token.is_some_and(Frame::is_own)
            || self
                .path
                .endpoint
                .as_ref()
                .is_some_and(|endpoint| endpoint.sends.can_post());
        if busy {
            return Some(self.now());
        }
        earliest([self.path.deadline(), self.hearing.deadline(token.is_some())])
    }

    /// Returns false if the frame did not reach its destination's queue.
    pub fn send(&mut self, kind: Outgoing, frame: &[u8]) -> bool {
        let sent = match kind {
            // Corosync repeats its last token even before it has had one.
            _ if frame.is_empty() => return true,
            Outgoing::Token if self.target_is_self => self.loop_back(Lane::Unicast, frame),
            Outgoing::Token => {
                self.path
                    .target
                    .send(&mut self.path.cx, self.path.endpoint.as_deref_mut(), frame)
            }
            Outgoing::Multicast | Outgoing::BatchedMulticast => self.multicast(frame),
        };
        self.path.cx.counters.frames_dropped += u64::from(!sent);
        if kind != Outgoing::BatchedMulticast {
            self.path.post();
        }
        sent
    }

    fn multicast(&mut self, frame: &[u8]) -> bool {
        let (dialect, redundant) = (self.path.cx.config.dialect, self.path.cx.config.redundant);
        let is_totem = dialect.is_message(frame);
        if is_totem && dialect.is_join(frame) {
            self.end_ring();
        }
        let looped = self.loop_back(Lane::Multicast, frame);
        if is_totem && self.hearing.is_cut_off(self.now()) {
            // Upstream's nodes would not take a beacon as a reason to speak.
            let mute =
                self.hearing.is_withdrawn() || !(redundant || self.path.target.met_upstream());
            let duties = self.hearing.duties_when_cut_off(self.now());
            self.perform(Duties {
                beacon: duties.beacon && mute,
                ..duties
            });
            if mute {
                return looped;
            }
        }
        let staged = self.path.stage(To::Group, frame);
        let failures = &mut self.path.cx.counters.multicast_failures;
        *failures = if staged {
            0
        } else {
            failures.saturating_add(1)
        };
        staged && looped
    }

    fn loop_back(&mut self, lane: Lane, frame: &[u8]) -> bool {
        let Some(storage) = self.inbox.copy(frame) else {
            return false;
        };
        let config = &self.path.cx.config;
        let from = self.path.local.unwrap_or(config.configured_address);
        let frame = Frame {
            storage,
            len: frame.len(),
            from,
            is_join: config.dialect.is_join(frame),
        };
        match lane {
            Lane::Unicast => self.inbox.tokens.push_back(frame),
            Lane::Multicast => self.inbox.multicasts.push_back(frame),
        }
        true
    }

    fn perform(&mut self, duties: Duties) {
        if let Some(notice) = duties.notice {
            self.path.cx.report(notice);
        }
        if duties.beacon {
            self.signal(To::Group, Signal::Beacon);
        }
        if duties.question && self.path.target.is_ours() {
            self.signal(To::Target, Signal::Question);
        }
        if duties.register_again {
            self.path.register_again();
        }
    }

    fn signal(&mut self, to: To, signal: Signal) {
        self.path
            .stage(to, &signal.encode(self.path.cx.config.port));
    }

    /// `None` for a node whose address is not known.
    pub fn set_target(&mut self, target: Option<IpAddr>, token_timeout: Duration) {
        self.end_ring();
        self.hearing.token_timeout = token_timeout;
        self.target_is_self = target.is_some() && target == self.path.local;
        let peer = target.filter(|_| !self.target_is_self);
        self.path.post();
        self.path
            .target
            .set(&mut self.path.cx, self.path.endpoint.as_deref_mut(), peer);
    }

    pub fn set_ring_size(&mut self, size: u32) {
        self.hearing.ring_size = size;
        self.path.set_alone(size == 1);
    }

    /// The host has given up its token and is looking for a new membership.
    pub fn end_ring(&mut self) {
        self.path.target.suspend(&mut self.path.cx);
        if self.hearing.stands_aside(self.now()) {
            self.discard_tokens();
        }
        self.hearing.on_ring_end(self.now());
    }

    /// Moves what has arrived into the inbox.
    pub fn harvest(&mut self) {
        while let Some(endpoint) = &mut self.path.endpoint
            && let Some((arrival, view)) = endpoint.next_arrival(self.path.cx.fabric())
        {
            let config = &self.path.cx.config;
            let storage = Storage::Slot(view, arrival.slot);
            let from = arrival.source.unwrap_or(config.group);
            let mut frame = Frame {
                storage,
                len: arrival.len,
                from,
                is_join: false,
            };
            frame.is_join = config.dialect.is_join(&frame.buffer()[..frame.len]);
            self.path.cx.counters.frames_received += 1;
            self.admit(&arrival, frame);
        }
    }

    fn admit(&mut self, arrival: &Arrival, frame: Delivery<W>) {
        let (now, lane) = (self.now(), Lane::of(arrival.slot));
        let bytes = &frame.buffer()[..frame.len];
        let config = &self.path.cx.config;
        if signal::is_ours(bytes) {
            if let Some(signal) = Signal::decode(bytes, config.port) {
                self.on_signal(arrival, signal);
            }
            return self.recycle(frame);
        }
        match lane {
            Lane::Multicast if self.announced => {
                self.on_multicast(arrival);
                self.inbox.multicasts.push_back(frame);
            }
            Lane::Unicast if self.announced && !self.hearing.is_withdrawn() => {
                // With two rings, each sees only some of the tokens and messages.
                if let Some(progress) = config.dialect.progress(bytes).filter(|_| !config.redundant)
                {
                    self.hearing.on_token_arrival(progress, now);
                }
                if self.hearing.stands_aside(now) {
                    self.discard_tokens();
                }
                self.inbox.tokens.push_back(frame);
            }
            _ => self.recycle(frame),
        }
    }

    fn on_multicast(&mut self, arrival: &Arrival) {
        if let Some(notice) = self.hearing.on_multicast(arrival.station, self.now()) {
            self.path.cx.report(notice);
        }
    }

    fn on_signal(&mut self, arrival: &Arrival, signal: Signal) {
        match (Lane::of(arrival.slot), signal) {
            (Lane::Multicast, Signal::Beacon) => self.on_multicast(arrival),
            (Lane::Unicast, Signal::Question) => {
                let Path {
                    cx,
                    endpoint: Some(endpoint),
                    ..
                } = &mut self.path
                else {
                    return;
                };
                if endpoint.reply.prepare(
                    cx,
                    &endpoint.base.domain,
                    arrival.station,
                    arrival.origin,
                ) {
                    let hears_third = self.hearing.hears_other_than(arrival.station, self.now());
                    self.signal(To::Asker, Signal::Answer { hears_third });
                }
            }
            (Lane::Unicast, Signal::Answer { hears_third }) => {
                if let Some(notice) = self.hearing.on_answer(hears_third, self.now()) {
                    self.path.cx.report(notice);
                }
            }
            _ => {}
        }
    }

    pub fn waiting_multicasts(&self) -> usize {
        self.inbox.multicasts.len()
    }

    pub fn next_multicast(&mut self, flushing: bool) -> Option<Delivery<W>> {
        let frame = if flushing {
            self.inbox.take_multicast_but_no_join()
        } else {
            self.inbox.multicasts.pop_front()
        };
        frame.map(|frame| self.lend(frame))
    }

    pub fn next_token(&mut self) -> Option<Delivery<W>> {
        if !self.inbox.tokens.front()?.is_own() {
            if self.now() < self.hearing.token_release() {
                return None;
            }
            self.hearing.on_token_delivery(self.now());
        }
        // The others send as soon as the token moves on.
        self.path.repost();
        self.inbox.tokens.pop_front().map(|frame| self.lend(frame))
    }

    fn lend(&mut self, frame: Delivery<W>) -> Delivery<W> {
        self.slots_lent += usize::from(!frame.is_own());
        frame
    }

    pub fn take_back(&mut self, frame: Delivery<W>) {
        self.slots_lent -= usize::from(!frame.is_own());
        self.recycle(frame);
    }

    /// Returns whether there were any.
    pub fn discard_multicasts(&mut self) -> bool {
        self.harvest();
        let any = !self.inbox.multicasts.is_empty();
        while let Some(frame) = self.inbox.multicasts.pop_front() {
            self.recycle(frame);
        }
        self.path.repost();
        any
    }

    fn discard_tokens(&mut self) {
        while let Some(frame) = self.inbox.tokens.pop_front() {
            self.recycle(frame);
        }
    }

    fn recycle(&mut self, frame: Delivery<W>) {
        if let (Some(slot), Some(endpoint)) = (self.inbox.recycle(frame), &mut self.path.endpoint) {
            endpoint.receives.release(slot);
        }
    }

    /// Pushes the last sends out. Returns true when they have left, or cannot.
    pub fn drain_sends(&mut self) -> bool {
        let Path {
            cx,
            endpoint: Some(endpoint),
            ..
        } = &mut self.path
        else {
            return true;
        };
        endpoint.reap(cx);
        endpoint.revive(cx);
        endpoint.post(cx);
        endpoint.sends.is_settled() || endpoint.broken.is_some()
    }

    /// Releases everything. Returns false if the worker is still blocked.
    pub fn close(self) -> bool {
        let Self {
            mut path, inbox, ..
        } = self;
        drop(inbox);
        path.close();
        path.cx.worker.shut_down()
    }

    pub fn status(&self) -> Status {
        let endpoint = self.path.endpoint.as_deref();
        let receive_held = self.inbox.slots_held() + self.slots_lent;
        let mut buffers = Buffers {
            receive_held,
            ..Buffers::default()
        };
        if let Some(endpoint) = endpoint {
            endpoint.sends.count(&mut buffers);
            endpoint.receives.count(&mut buffers);
        }
        let port = endpoint.map(|endpoint| &endpoint.base.port);
        Status {
            port_mtu: port.filter(|port| port.active).map(|port| port.mtu),
            joined: endpoint.is_some_and(|endpoint| endpoint.group.is_joined()),
            pinned: endpoint.is_some_and(|endpoint| endpoint.pin.is_held()),
            last_deadline: self.path.last_deadline(),
            counters: self.path.cx.counters,
            buffers,
        }
    }
}
