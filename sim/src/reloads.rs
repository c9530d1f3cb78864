//! Reloads of a ring that runs by itself, which reach each node at a time of its own.

use fastrand::Rng;
use totemiba::wire::seal::Protection;

use crate::agenda::{Time, ms, us};
use crate::cluster::Cluster;
use crate::schedule::{Act, pick};
use crate::setup::Layout;

/// A node that restarts with the new key is left out until the others have moved to it too.
const KEY_CHANGE_TIME: Time = ms(4000);

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// An authkey of this byte.
    Key(u8),
    /// `window_size` and `max_messages`, as far as the queues are concerned.
    Queues(u32, u32),
    SecondLink(bool),
}

/// Adds reloads to the acts. After the last, all nodes have the same settings again.
pub fn add_to(acts: &mut Vec<(Time, Act)>, rng: &mut Rng, cluster: &Cluster) {
    let setup = &cluster.setup;
    let end = acts.last().map_or(Time::ZERO, |it| it.0) + ms(1000);
    let mut changes = vec![Change::Queues(rng.u32(20..300), rng.u32(1..100))];
    if setup.protection != Protection::Off {
        let keys = (0..rng.u8(1..4)).map(|_| Change::Key(pick(rng, &[7, 8, 9])));
        changes.extend(keys);
    }
    if matches!(setup.layout, Layout::TwoPaths(..)) {
        changes.extend([false, true].map(Change::SecondLink));
    }
    let mut time = Time::ZERO;
    for &change in &changes {
        time += us(rng.u64(..=end.as_micros() as u64 / changes.len() as u64));
        for id in cluster.everyone() {
            let lag = pick(rng, &[0, 1000, 200_000]);
            time += us(rng.u64(..=lag));
            acts.push((time, Act::Change(id, change)));
        }
    }
    acts.sort_by_key(|(time, _)| *time);
    // The recovery's limits start after the last act.
    let end = acts.last().map_or(end, |it| it.0) + KEY_CHANGE_TIME;
    acts.push((end, Act::Start(0)));
}
