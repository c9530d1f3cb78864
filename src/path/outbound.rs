//! From a message to posted datagrams: split if it does not fit, and sealed if that is asked for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use super::context::Context;
use super::endpoint::Endpoint;
use super::job::Worker;
use super::send_queue::To;
use crate::config::TOKEN_RESERVE;
use crate::fabric::Fabric;
use crate::report::{DropCause, Notice};
use crate::time::Time;
use crate::wire::seal::Stream;
use crate::wire::{fragment, own, seal};

/// Receivers know a fragment by its LID, queue pair and message number. The first two can pass to
/// another node or endpoint, so each endpoint counts from a number that is far from the others'.
pub(crate) fn first_message_number(local: IpAddr, now: Time) -> u32 {
    let mut hasher = DefaultHasher::new();
    (local, now).hash(&mut hasher);
    hasher.finish() as u32
}

impl<F: Fabric> Endpoint<F> {
    /// Takes a message for the next [`Self::post`]. False if it is dropped, and counted.
    pub fn stage<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        to: To,
        message: &[u8],
    ) -> bool {
        self.try_stage(cx, to, message)
            .inspect_err(|&cause| cx.counters.drops.count(cause))
            .is_ok()
    }

    /// As [`Self::stage`], but counts no drop.
    pub fn try_stage<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        to: To,
        message: &[u8],
    ) -> Result<(), DropCause> {
        let stream = self.route(to)?;
        let mtu = cx.mtu(&self.device.port);
        let room = usize::from(mtu)
            - if cx.config.seals() {
                seal::OVERHEAD_BYTES
            } else {
                0
            };
        let is_host_multicast = to == To::Group && !own::is_ours(message);
        let spare = if is_host_multicast { TOKEN_RESERVE } else { 0 };
        if message.len() <= room {
            self.reserve(cx, 1 + spare)?;
            return self.stage_datagram(cx, to, stream, [&[], message]);
        }
        self.messages_split = self.messages_split.wrapping_add(1);
        let Some(mut fragments) = fragment::split(message, self.messages_split, room) else {
            cx.report(Notice::Oversize { mtu });
            return Err(DropCause::Oversize);
        };
        self.reserve(cx, fragments.len() + spare)?;
        fragments.try_for_each(|fragment| {
            self.stage_datagram(
                cx,
                to,
                stream,
                [&fragment.header(cx.config.port), fragment.piece],
            )
        })
    }

    /// On Soft-RoCE, a send without a link would fail the whole queue pair.
    fn route(&self, to: To) -> Result<Stream, DropCause> {
        self.sends
            .stream(to)
            .filter(|_| self.device.port.active)
            .ok_or(DropCause::NoRoute)
    }

    /// All of a message's fragments or none, since a part is of no use.
    fn reserve<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        slots: usize,
    ) -> Result<(), DropCause> {
        // The last visit's slots are usually enough, and then this one stays a single post.
        if self.sends.free_slots() < slots {
            self.reap(cx);
        }
        if self.sends.free_slots() < slots {
            self.post(cx);
            self.reap(cx);
        }
        if self.sends.free_slots() < slots {
            Err(DropCause::SendQueue)
        } else {
            Ok(())
        }
    }

    fn stage_datagram<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        to: To,
        stream: Stream,
        parts: [&[u8]; 2],
    ) -> Result<(), DropCause> {
        let parts = match &mut cx.protector {
            Some(protector) if cx.config.seals() => [
                &[],
                protector.seal(stream, parts).ok_or(DropCause::NoBuffer)?,
            ],
            _ => parts,
        };
        self.sends
            .stage(cx.worker.fabric(), &mut self.slab, to, parts);
        Ok(())
    }

    /// Sends the guard's hello if one is due. It is sealed even while other frames are not.
    pub(crate) fn say_hello<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        let can_send = self.route(To::Group).is_ok() && self.sends.free_slots() > 0;
        let hello = cx
            .protector
            .as_mut()
            .and_then(|protector| protector.hello(self.device.local, cx.now));
        if let Some(hello) = hello.filter(|_| can_send) {
            self.sends
                .stage(cx.worker.fabric(), &mut self.slab, To::Group, [&[], hello]);
        }
    }

    /// Most calls find nothing staged, and should cost no more than the look.
    #[inline]
    pub fn post<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        if self.sends.can_post() {
            self.post_staged(cx);
        }
    }

    #[inline(never)]
    fn post_staged<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        // Send completions wake nobody, so this is where a failed send comes to light.
        self.reap(cx);
        self.sends.post(cx, &mut self.slab);
    }
}
