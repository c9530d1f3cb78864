//! The C interface. cbindgen writes include/totemiba_ffi.h from `types`, `table`, `glue`,
//! `knet` and `validate`.

#![allow(unsafe_code)]

mod beside;
mod buffers;
mod configure;
mod glue;
mod instance;
mod knet;
mod panic;
mod peer_view;
mod reload;
mod reporter;
mod services;
mod startup;
mod status_socket;
mod table;
mod types;
mod validate;
mod worker;
