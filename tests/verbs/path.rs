//! The objects of one path, driven as a host's loop would: only when its poller says so.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use totemiba::fabric::verbs::{Poller, Verbs};
use totemiba::fabric::*;

use crate::guest::{self, GROUP, wait_for};

pub type Ah = <Verbs as Fabric>::Ah;
pub type Id = <Verbs as Fabric>::Id;
pub type Event = CmEvent<<Verbs as Fabric>::Request>;

pub const SLOTS: u16 = 64;
pub const LAYOUT: SlabLayout = SlabLayout {
    send_slots: SLOTS,
    receive_slots: SLOTS,
};
pub const OWN_ID: Tag = Tag(1);
pub const LISTENER: Tag = Tag(2);
pub const ASKER: Tag = Tag(3);
pub const PORT: u16 = 5405;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn new_fabric() -> (Verbs, Arc<Poller>) {
    guest::require();
    let poller = Arc::new(Poller::new().unwrap());
    (Verbs::new(Arc::clone(&poller)), poller)
}

/// Where `local` leads, found with objects that are gone again afterwards.
pub fn probe(local: IpAddr) -> Result<Port> {
    let (verbs, _) = new_fabric();
    let id = verbs.create_id(&verbs.open_channel()?, OWN_ID, PortSpace::Udp)?;
    verbs.bind(&id, (local, 0).into())?;
    verbs.query_port(&id)
}

/// The fields stand, and so drop, in the worst order: parents first.
pub struct Path {
    pub verbs: Verbs,
    pub poller: Arc<Poller>,
    pub channel: <Verbs as Fabric>::Channel,
    pub id: Id,
    pub domain: <Verbs as Fabric>::Domain,
    pub send_cq: <Verbs as Fabric>::Cq,
    pub receive_cq: <Verbs as Fabric>::Cq,
    pub slab: <Verbs as Fabric>::Slab,
    pub qp: <Verbs as Fabric>::Qp,
    pub watch: <Verbs as Fabric>::Watch,
    attachment: Option<<Verbs as Fabric>::Attachment>,
    local: IpAddr,
    /// What the poller has reported and we have not yet read to its end.
    unread: Ready,
}

impl Path {
    pub fn open(local: IpAddr) -> Self {
        let (verbs, poller) = new_fabric();
        let channel = verbs.open_channel().unwrap();
        let id = verbs.create_id(&channel, OWN_ID, PortSpace::Udp).unwrap();
        verbs.bind(&id, (local, 0).into()).unwrap();
        let domain = verbs.create_domain(&id).unwrap();
        let send_cq = verbs.create_cq(&domain, SLOTS.into(), false).unwrap();
        let receive_cq = verbs.create_cq(&domain, SLOTS.into(), true).unwrap();
        let slab = verbs.register(&domain, LAYOUT).unwrap();
        let parts = QpParts {
            send_cq: &send_cq,
            receive_cq: &receive_cq,
            slab: &slab,
            send_depth: SLOTS,
            receive_depth: SLOTS,
        };
        let qp = verbs.create_qp(&domain, parts).unwrap();
        let watch = verbs.watch(&id).unwrap();
        verbs.arm(&receive_cq, Wake::Any).unwrap();
        let mut path = Self {
            verbs,
            poller,
            channel,
            id,
            domain,
            send_cq,
            receive_cq,
            slab,
            qp,
            watch,
            attachment: None,
            local,
            unread: Ready::default(),
        };
        path.start_qp();
        path
    }

    /// From reset to ready, with every receive slot posted.
    pub fn start_qp(&mut self) {
        assert_eq!(self.verbs.qp_state(&self.qp), Ok(QpState::Reset));
        self.move_qp(QpState::Init);
        let all = (0..SLOTS).map(|slot| ReceiveRequest {
            wr_id: slot.into(),
            slot,
        });
        self.verbs
            .post_receives(&self.qp, &mut self.slab, all)
            .unwrap();
        self.move_qp(QpState::ReadyToReceive);
        self.move_qp(QpState::ReadyToSend);
    }

    pub fn move_qp(&self, to: QpState) {
        let from = self.verbs.qp_state(&self.qp).unwrap();
        self.verbs.modify_qp(&self.qp, from, to).unwrap();
        assert_eq!(self.verbs.qp_state(&self.qp), Ok(to));
    }

    pub fn qpn(&self) -> u32 {
        self.verbs.qp_number(&self.qp)
    }

    pub fn join(&mut self) -> (Ah, Remote) {
        self.verbs.join(&self.id, GROUP).unwrap();
        let (OWN_ID, CmEvent::Joined(group)) = self.cm_event() else {
            panic!("the join failed")
        };
        if self.attachment.is_none() {
            self.attachment = Some(self.verbs.attach(&self.qp, &group.route).unwrap());
        }
        (
            self.verbs.create_ah(&self.domain, &group.route).unwrap(),
            group,
        )
    }

    pub fn listen(&self, tag: Tag, port: u16) -> Id {
        let id = self
            .verbs
            .create_id(&self.channel, tag, PortSpace::Udp)
            .unwrap();
        self.verbs.bind(&id, (self.local, port).into()).unwrap();
        self.verbs.listen(&id).unwrap();
        id
    }

    /// Goes as far as sending a SIDR request.
    pub fn ask(&mut self, tag: Tag, peer: SocketAddr, private_data: &[u8]) -> Id {
        let id = self.find_route(tag, peer);
        self.verbs.connect(&id, private_data).unwrap();
        id
    }

    pub fn find_route(&mut self, tag: Tag, peer: SocketAddr) -> Id {
        let id = self
            .verbs
            .create_id(&self.channel, tag, PortSpace::Udp)
            .unwrap();
        self.verbs
            .resolve_address(&id, self.local, peer, RESOLVE_TIMEOUT)
            .unwrap();
        assert!(matches!(self.cm_event(), (found, CmEvent::AddressResolved) if found == tag));
        self.verbs.resolve_route(&id, RESOLVE_TIMEOUT).unwrap();
        assert!(matches!(self.cm_event(), (found, CmEvent::RouteResolved) if found == tag));
        id
    }

    /// Uses up the report of an event, so that reading it later needs another.
    pub fn expect_wake_up(&mut self) {
        wait_for("a wake-up", || self.poller.ready().events.then_some(()));
        self.unread.events = false;
    }

    pub fn cm_event(&mut self) -> (Tag, Event) {
        wait_for("an rdma_cm event", || {
            self.look().events.then_some(())?;
            let fetched = self.verbs.next_cm_event(&self.channel).unwrap();
            self.unread.events = fetched.is_some();
            fetched.map(|fetched| (fetched.tag, fetched.event))
        })
    }

    pub fn expect_async_event(&mut self, wanted: AsyncEvent) {
        wait_for(&format!("{wanted:?}"), || {
            self.look().events.then_some(())?;
            let event = self.verbs.next_async_event(&self.watch);
            self.unread.events = event.is_some();
            event.filter(|&event| event == wanted)
        });
    }

    /// Posts one chain with only its last request signalled, and waits for that completion.
    pub fn send(&mut self, ah: &Ah, to: Remote, frames: &[Vec<u8>]) {
        for (slot, frame) in (0..).zip(frames) {
            self.verbs
                .fill_send_slot(&mut self.slab, slot, [&[], frame]);
        }
        let last = frames.len() as u16 - 1;
        let chain = (0..).zip(frames).map(|(slot, frame)| SendRequest {
            wr_id: slot.into(),
            slot,
            len: frame.len() as u16,
            ah,
            qpn: to.qpn,
            qkey: to.qkey,
            signalled: slot == last,
            solicited: slot == last,
        });
        self.verbs
            .post_sends(&self.qp, &mut self.slab, chain)
            .unwrap();
        let mut done = Vec::new();
        wait_for("a send completion", || {
            self.verbs.poll(&self.send_cq, &mut done).unwrap();
            done.first().map(drop)
        });
        let done: Vec<_> = done.iter().map(|done| (done.wr_id, done.status)).collect();
        assert_eq!(done, [(last.into(), 0)]);
    }

    pub fn receive_completions(&mut self, count: usize) -> Vec<Completion> {
        let mut completions = Vec::new();
        wait_for("receive completions", || {
            self.look().completions.then_some(())?;
            self.unread.completions = false;
            assert!(
                self.verbs
                    .next_cq_event(&self.receive_cq)
                    .unwrap()
                    .is_some()
            );
            self.verbs.arm(&self.receive_cq, Wake::Solicited).unwrap();
            loop {
                let before = completions.len();
                self.verbs.poll(&self.receive_cq, &mut completions).unwrap();
                if completions.len() - before < POLL_BATCH {
                    return (completions.len() >= count).then_some(());
                }
            }
        });
        assert_eq!(completions.len(), count);
        completions
    }

    /// Expects exactly these frames, and returns where the last came from.
    pub fn expect_frames(&mut self, frames: &[Vec<u8>]) -> Origin {
        let slots = self.verbs.receive_slots(&self.slab);
        let mut origin = None;
        for (completion, frame) in self.receive_completions(frames.len()).iter().zip(frames) {
            assert_eq!(completion.status, 0);
            let arrival = &slots.slot(completion.wr_id as u16)[..completion.byte_len as usize];
            let (grh, payload) = arrival.split_first_chunk().unwrap();
            assert!(payload == frame, "a frame of {} bytes differs", frame.len());
            origin = Some(Origin {
                sender: completion.sender,
                grh: *grh,
            });
        }
        origin.unwrap()
    }

    fn look(&mut self) -> Ready {
        let ready = self.poller.ready();
        self.unread.events |= ready.events;
        self.unread.completions |= ready.completions;
        self.unread
    }
}

/// Frames of these lengths, no two alike.
pub fn frames(lengths: impl IntoIterator<Item = usize>) -> Vec<Vec<u8>> {
    let frame = |(number, len)| (0..len).map(|at| (at * 7 + number + len) as u8).collect();
    lengths.into_iter().enumerate().map(frame).collect()
}
