//! A delivery while the host has it, without the ring's lock.
//!
//! The host may flush, discard or finalize from inside a batch's delivery. So [`Loans`] shares the
//! batch and its cursor, and such a call goes on with the rest, or ends it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::host::Host;
use super::inbox::Delivery;
use crate::fabric::ReceiveSlots;
use crate::wire::bundle::{HEADER_BYTES, LENGTH_BYTES, first_with_rest};
use crate::wire::totem::HOST_READS_BYTES;

/// A token's delivery holds one loan, and the flush inside it another.
const USUAL_DEPTH: usize = 2;

pub(super) struct Loan<R> {
    /// `None` in a spare loan.
    delivery: Option<Delivery<R>>,
    /// Where a batch's next message is.
    cursor: AtomicUsize,
}

impl<R: ReceiveSlots> Loan<R> {
    /// Gives the host the message, or what is left of the batch. Returns the number of messages.
    #[inline(always)]
    pub fn hand_over(&self, host: &impl Host) -> usize {
        let Some(Delivery {
            message,
            from,
            is_batch,
            ..
        }) = &self.delivery
        else {
            return 0;
        };
        let (buffer, mut count) = (message.buffer(), 0);
        if !is_batch {
            host.deliver(buffer, message.len, *from);
            return 1;
        }
        loop {
            let cursor = self.cursor.load(Ordering::Relaxed);
            if cursor >= message.len {
                return count;
            }
            let (rest, len) = first_with_rest(&buffer[cursor..]);
            self.cursor
                .store(cursor + LENGTH_BYTES + len, Ordering::Relaxed);
            match rest.len() {
                HOST_READS_BYTES.. => host.deliver(rest, len, *from),
                _ => deliver_padded(host, &rest[..len], *from),
            }
            count += 1;
        }
    }
}

/// For a message so near its buffer's end that the host would read beyond that.
#[inline(never)]
fn deliver_padded(host: &impl Host, message: &[u8], from: IpAddr) {
    let mut buffer = [0; HOST_READS_BYTES];
    buffer[..message.len()].copy_from_slice(message);
    host.deliver(&buffer, message.len(), from);
}

/// Loans are reused, so that a delivery allocates nothing.
pub(super) struct Loans<R> {
    spare: Vec<Arc<Loan<R>>>,
    /// The batch that the host has been lent last, until it comes back.
    pub batch: Option<Arc<Loan<R>>>,
}

impl<R> Loans<R> {
    pub fn new() -> Self {
        Self {
            spare: Vec::from_iter((0..USUAL_DEPTH).map(|_| Self::empty())),
            batch: None,
        }
    }

    fn empty() -> Arc<Loan<R>> {
        let (delivery, cursor) = Default::default();
        Arc::new(Loan { delivery, cursor })
    }

    #[inline(always)]
    pub fn lend(&mut self, delivery: Delivery<R>) -> Arc<Loan<R>> {
        let mut shared = self.spare.pop().unwrap_or_else(Self::empty);
        let loan = Arc::get_mut(&mut shared).expect("nobody shares a spare loan");
        let is_batch = loan.delivery.insert(delivery).is_batch;
        if is_batch {
            *loan.cursor.get_mut() = HEADER_BYTES;
            self.batch = Some(Arc::clone(&shared));
        }
        shared
    }

    /// Returns the delivery, unless an outer call still has it.
    #[inline(always)]
    pub fn end(&mut self, mut shared: Arc<Loan<R>>) -> Option<Delivery<R>> {
        self.batch.take_if(|it| Arc::ptr_eq(it, &shared));
        let delivery = Arc::get_mut(&mut shared)?.delivery.take();
        self.spare.push(shared);
        delivery
    }

    /// Gives up the rest of the batch that the host has. Returns whether there was any.
    pub fn cut_short(&mut self) -> bool {
        self.batch.as_ref().is_some_and(|loan| {
            let cursor = loan.cursor.swap(usize::MAX, Ordering::Relaxed);
            let delivery = loan.delivery.as_ref();
            delivery.is_some_and(|it| cursor < it.message.len)
        })
    }
}
