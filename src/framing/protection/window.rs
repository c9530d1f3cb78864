//! The replay window: which of a stream's counters have been seen.

/// Frames that are overtaken by more than this many are dropped, and Totem repairs the loss.
const WIDTH: u64 = u128::BITS as u64;

#[derive(Clone, Copy, Debug)]
pub(super) struct ReplayWindow {
    /// One more than the highest counter seen.
    next: u64,
    /// Bit n stands for `next - 1 - n`.
    seen: u128,
}

impl ReplayWindow {
    /// A window in which all counters before `next` count as seen.
    pub fn starting_at(next: u64) -> Self {
        Self {
            next,
            seen: u128::MAX,
        }
    }

    pub fn is_new(&self, counter: u64) -> bool {
        counter.checked_add(1).is_some_and(|next| {
            let age = self.next.checked_sub(next);
            age.is_none_or(|age| age < WIDTH && self.seen & (1 << age) == 0)
        })
    }

    /// Marks an authentic frame's counter as seen, and returns whether it was new.
    pub fn admit(&mut self, counter: u64) -> bool {
        if !self.is_new(counter) {
            return false;
        }
        let next = counter + 1;
        if next > self.next {
            let shift = next - self.next;
            self.seen = if shift < WIDTH { self.seen << shift } else { 0 };
            self.next = next;
        }
        self.seen |= 1 << (self.next - next);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counter_from_the_start_on_passes_once_while_it_is_in_the_window() {
        let mut window = ReplayWindow::starting_at(10);
        for (counter, is_new) in [
            (9, false),
            (10, true),
            (10, false),
            (13, true),
            (11, true),
            (11, false),
            (9, false),
            (139, true),
            (12, true),
            (13, false),
            (267, true),
            (139, false),
            (140, true),
            (u64::MAX, false),
        ] {
            assert_eq!(window.admit(counter), is_new, "{counter}");
        }
    }
}
