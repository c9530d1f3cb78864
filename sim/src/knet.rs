//! knet, for a ring beside it: a network of its own, which the fabric's faults do not touch.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::agenda::{Time, us};
use crate::fabric::{Event, PathId, World};
use crate::totem::{NodeId, Nodes};

#[derive(Default)]
pub struct Knet {
    latency: Duration,
    /// The percentage of frames that come late, and of those that come twice.
    pub disorder: u8,
    /// The nodes that reach only each other.
    pub cut_off: Nodes,
    /// Counts the frames that have been sent to other nodes.
    pub frames: u64,
    sockets: BTreeMap<NodeId, Socket>,
}

struct Socket {
    /// The path whose loop reads the socket.
    path: PathId,
    /// The frames on their way, by their time of arrival and then in the order of sending.
    frames: BTreeMap<(Time, u64), Vec<u8>>,
    received: u64,
}

impl Knet {
    pub fn new(latency: Duration) -> Self {
        Self {
            latency,
            ..Self::default()
        }
    }

    /// What was on its way to the node's last process is lost.
    pub fn listen(&mut self, node: NodeId, path: PathId) {
        let (frames, received) = Default::default();
        let socket = Socket {
            path,
            frames,
            received,
        };
        self.sockets.insert(node, socket);
    }

    /// Sends to one node, or to all and so also to the sender.
    pub fn send(&mut self, world: &mut World, from: NodeId, to: Option<NodeId>, frame: &[u8]) {
        for (&node, socket) in &mut self.sockets {
            let is_cut = self.cut_off.contains(node) != self.cut_off.contains(from);
            if to.is_some_and(|to| to != node) || is_cut {
                continue;
            }
            let (latency, disorder) = match node == from {
                true => (us(50), 0),
                false => (self.latency, self.disorder),
            };
            self.frames += u64::from(node != from);
            for _ in 0..=u8::from(world.chance(disorder)) {
                let lateness = world.between(0, 80_000) * world.chance(disorder).into();
                let due = world.now + latency + lateness;
                socket.received += 1;
                socket.frames.insert((due, socket.received), frame.into());
                world.schedule(due, Event::Alarm(socket.path));
            }
        }
    }

    pub fn receive(&mut self, node: NodeId, now: Time) -> Option<Vec<u8>> {
        let next = self.sockets.get_mut(&node)?.frames.first_entry()?;
        (next.key().0 <= now).then(|| next.remove())
    }
}
