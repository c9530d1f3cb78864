//! Lets through one copy of a token that was sent by several routes at once.
//!
//! Totem discards a repeated regular token, but old hosts act on every commit token. A repeat on
//! the same route, or a late one, is the sender's retransmission, which the host may need.

use std::time::Duration;

use crate::fabric::Traffic;
use crate::time::Time;

const COPY_WINDOW: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct TokenFilter {
    token: Vec<u8>,
    until: Time,
    /// Where the token has arrived so far, indexed by path and by [`Traffic`].
    seen_on: [[bool; 2]; 2],
}

impl TokenFilter {
    pub fn is_copy(&mut self, token: &[u8], path: usize, traffic: Traffic, now: Time) -> bool {
        let is_copy =
            token == self.token && now < self.until && !self.seen_on[path][traffic as usize];
        if !is_copy {
            token.clone_into(&mut self.token);
            self.until = now + COPY_WINDOW;
            self.seen_on = Default::default();
        }
        self.seen_on[path][traffic as usize] = true;
        is_copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_prompt_repeat_by_another_route_is_a_copy() {
        let mut filter = TokenFilter::default();
        for (token, path, traffic, ms, is_copy) in [
            (b"a", 0, Traffic::Unicast, 1000, false),
            (b"a", 1, Traffic::Unicast, 1001, true),
            (b"a", 1, Traffic::Multicast, 1099, true),
            (b"a", 1, Traffic::Unicast, 1099, false),
            (b"a", 0, Traffic::Unicast, 1199, false),
            (b"b", 1, Traffic::Unicast, 1199, false),
        ] {
            let now = Time::from_millis(ms);
            assert_eq!(
                filter.is_copy(token, path, traffic, now),
                is_copy,
                "at {ms}"
            );
        }
    }
}
