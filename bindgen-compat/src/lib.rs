//! rdma-sys 0.3.0 asks for bindgen 0.59, which panics with libclang 19. The workspace patches
//! this crate in its place, and tests/layout checks the bindings against the C compiler.

pub use current::*;
