//! Doing the same slow thing to several guests at once.

use std::thread;

use anyhow::Result;

/// Runs `action` on each item in its own thread. Returns the results in order, or the first error.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    action: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let start = |item| scope.spawn(|| action(item));
        let threads: Vec<_> = items.into_iter().map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a thread panicked"))
            .collect()
    })
}
