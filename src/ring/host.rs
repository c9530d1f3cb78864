//! What a [`Driver`](super::Driver) needs from the program around it.

use std::net::IpAddr;
use std::time::Duration;

use crate::report::Level;
use crate::time::Time;

/// A node's address on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub node_id: u32,
    pub address: IpAddr,
}

/// The ring's lock is never held during these calls, except `now`. So the host may re-enter the driver
/// from `deliver`, `joined` and `target_set_completed`.
pub trait Host {
    fn now(&self) -> Time;
    fn log(&self, level: Level, text: &str);
    /// This node's address on a path, if an interface has it. Only called until there is one.
    fn local_address(&self, path: usize) -> Option<IpAddr>;
    /// The nodes that are admitted on a path. An empty list admits all.
    fn nodelist(&self, path: usize) -> Vec<Listed>;
    /// The configured nodes on path 0, even where [`Self::nodelist`] is empty to admit all.
    fn known_nodes(&self) -> Vec<Listed> {
        self.nodelist(0)
    }
    /// The configured nodes on path 1, where the host knows that path.
    fn known_alternates(&self) -> Vec<Listed> {
        self.nodelist(1)
    }

    fn token_timeout(&self) -> Duration;

    /// Whether the caller runs on the loop's thread.
    fn on_loop_thread(&self) -> bool;
    /// Makes the loop call [`on_readable`](super::Driver::on_readable) soon, from any thread.
    fn wake(&self);
    /// Wakes the loop after `delay`, in place of the last such request. Unlike the host's timers,
    /// this allocates nothing.
    fn wake_after(&self, delay: Duration);
    /// Replaces or cancels the one call of [`Driver::on_timer`](super::Driver::on_timer) that is
    /// pending. Only called on the loop's thread.
    fn set_timer(&self, delay: Option<Duration>);
    /// Blocks. Only called while finalizing, when the loop has stopped.
    fn pause(&self, duration: Duration);

    /// A group has been joined for the first time. Called once, with the address on path 0.
    fn joined(&self, local: IpAddr);
    /// The frame is `buffer[..len]`. Corosync reads beyond a frame, so the buffer is longer.
    fn deliver(&self, buffer: &[u8], len: usize, from: IpAddr);
    fn target_set_completed(&self);
    /// Beside knet, has knet send a token to its target. knet writes to the token's header.
    fn send_token_by_knet(&self, _token: &mut [u8]) {}
}
