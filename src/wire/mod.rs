//! Bytes to frames and back. Nothing here trusts what it reads.

pub mod greeting;
pub mod grh;
pub mod signal;
pub mod totem;

/// The `N` bytes at `offset`, if the input is long enough.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
