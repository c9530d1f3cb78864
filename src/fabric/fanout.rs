//! Hands each of a device's asynchronous events to every path on it.
//!
//! librdmacm opens one context for each device, so paths share one event queue, and each event can
//! be read from it only once.

use std::collections::VecDeque;

use super::AsyncEvent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscriber(u64);

/// One event queue for each subscriber. `W` wakes a subscriber's loop.
pub struct Fanout<W> {
    mailboxes: Vec<Mailbox<W>>,
    subscribed: u64,
}

struct Mailbox<W> {
    owner: Subscriber,
    waker: W,
    events: VecDeque<AsyncEvent>,
}

impl<W> Default for Fanout<W> {
    fn default() -> Self {
        Self {
            mailboxes: Vec::new(),
            subscribed: 0,
        }
    }
}

impl<W> Fanout<W> {
    pub fn subscribe(&mut self, waker: W) -> Subscriber {
        self.subscribed += 1;
        let owner = Subscriber(self.subscribed);
        self.mailboxes.push(Mailbox {
            owner,
            waker,
            events: VecDeque::new(),
        });
        owner
    }

    pub fn unsubscribe(&mut self, subscriber: Subscriber) {
        self.mailboxes.retain(|mailbox| mailbox.owner != subscriber);
    }

    pub fn is_empty(&self) -> bool {
        self.mailboxes.is_empty()
    }

    /// An event that is already waiting is not queued twice, which bounds each mailbox.
    pub fn publish(&mut self, event: AsyncEvent, mut wake: impl FnMut(&W)) {
        for mailbox in &mut self.mailboxes {
            mailbox.events.retain(|waiting| *waiting != event);
            mailbox.events.push_back(event);
            wake(&mailbox.waker);
        }
    }

    pub fn take(&mut self, subscriber: Subscriber) -> Option<AsyncEvent> {
        let mailbox = self
            .mailboxes
            .iter_mut()
            .find(|mailbox| mailbox.owner == subscriber)?;
        mailbox.events.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FATAL: AsyncEvent = AsyncEvent::DeviceFatal;
    const QP: AsyncEvent = AsyncEvent::QpError { qpn: 7 };

    #[test]
    fn every_subscriber_is_woken_and_gets_each_event_once() {
        let mut fanout = Fanout::default();
        let subscribers = [fanout.subscribe('a'), fanout.subscribe('b')];
        let mut woken = String::new();
        for event in [FATAL, QP, FATAL] {
            fanout.publish(event, |name| woken.push(*name));
        }
        assert_eq!(woken, "ababab");
        for subscriber in subscribers {
            let events: Vec<_> = std::iter::from_fn(|| fanout.take(subscriber)).collect();
            assert_eq!(events, [QP, FATAL]);
        }
    }

    #[test]
    fn one_that_left_gets_nothing() {
        let mut fanout = Fanout::default();
        let (gone, stays) = (fanout.subscribe(()), fanout.subscribe(()));
        fanout.unsubscribe(gone);
        fanout.publish(QP, |()| ());
        assert_eq!((fanout.take(gone), fanout.take(stays)), (None, Some(QP)));
        fanout.unsubscribe(stays);
        assert!(fanout.is_empty());
    }
}
