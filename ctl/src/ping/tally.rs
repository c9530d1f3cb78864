//! One peer's queries and answers, and the figures that they give.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

#[derive(Clone, Copy)]
pub enum Way {
    Unicast,
    Multicast,
}

pub struct Tally {
    /// Whether this node is in the group, so that answers by multicast are due.
    in_group: bool,
    queries: Vec<Query>,
    answers: usize,
}

struct Query {
    sent_at: Instant,
    round_trips: [Option<Duration>; 2],
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Figures {
    pub sent: usize,
    pub received: usize,
    loss_percent: Option<f64>,
    round_trip_us: Option<RoundTrips>,
}

#[derive(Debug, PartialEq, Serialize)]
struct RoundTrips {
    min: u128,
    median: u128,
    max: u128,
}

impl Tally {
    pub fn new(in_group: bool) -> Self {
        Self {
            in_group,
            queries: Vec::new(),
            answers: 0,
        }
    }

    fn expects(&self, way: Way) -> bool {
        self.in_group || matches!(way, Way::Unicast)
    }

    pub fn sent(&self) -> u32 {
        self.queries.len() as u32
    }

    pub fn last_sent_at(&self) -> Option<Instant> {
        self.queries.last().map(|query| query.sent_at)
    }

    pub fn is_all_answered(&self) -> bool {
        self.answers == (1 + usize::from(self.in_group)) * self.queries.len()
    }

    pub fn note_query(&mut self, sent_at: Instant) {
        self.queries.push(Query {
            sent_at,
            round_trips: [None; 2],
        });
    }

    /// Records an answer, unless it is a duplicate or matches no query.
    pub fn note_answer(&mut self, way: Way, sequence: u32, now: Instant) {
        if self.expects(way)
            && let Some(query) = self.queries.get_mut(sequence as usize)
            && let slot @ None = &mut query.round_trips[way as usize]
        {
            *slot = Some(now - query.sent_at);
            self.answers += 1;
        }
    }

    pub fn figures(&self, way: Way) -> Figures {
        let times = self.queries.iter();
        let times = times.filter_map(|query| query.round_trips[way as usize]);
        let mut times: Vec<_> = times.map(|time| time.as_micros()).collect();
        times.sort_unstable();
        let sent = if self.expects(way) {
            self.queries.len()
        } else {
            0
        };
        let received = times.len();
        Figures {
            sent,
            received,
            loss_percent: (sent > 0).then(|| (sent - received) as f64 * 100.0 / sent as f64),
            round_trip_us: (received > 0).then(|| RoundTrips {
                min: times[0],
                median: times[received / 2],
                max: times[received - 1],
            }),
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} answered", self.received, self.sent)?;
        if let Some(loss) = self.loss_percent {
            write!(f, ", {loss:.1}% lost")?;
        }
        if let Some(RoundTrips { min, median, max }) = self.round_trip_us {
            write!(f, ", round trip min/median/max {min}/{median}/{max} us")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_query_counts_its_first_answer_each_way() {
        let (mut tally, start) = (Tally::new(true), Instant::now());
        (0..4).for_each(|_| tally.note_query(start));
        for (sequence, us) in [(2, 900), (0, 10), (0, 5000), (9, 1), (3, 30)] {
            tally.note_answer(Way::Unicast, sequence, start + Duration::from_micros(us));
        }
        assert!(!tally.is_all_answered());
        assert_eq!(
            tally.figures(Way::Unicast).to_string(),
            "3 of 4 answered, 25.0% lost, round trip min/median/max 10/30/900 us"
        );
        let multicast = tally.figures(Way::Multicast).to_string();
        assert_eq!(multicast, "0 of 4 answered, 100.0% lost");
    }

    #[test]
    fn outside_the_group_only_unicast_is_due() {
        let (mut tally, now) = (Tally::new(false), Instant::now());
        tally.note_query(now);
        tally.note_answer(Way::Multicast, 0, now);
        assert!(!tally.is_all_answered());
        tally.note_answer(Way::Unicast, 0, now);
        assert!(tally.is_all_answered());
        assert_eq!(tally.figures(Way::Multicast).to_string(), "0 of 0 answered");
    }
}
