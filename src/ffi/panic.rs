//! The panic hook. It logs through the host, since a daemon has no standard error, and then aborts,
//! so that a panic never unwinds into C.

use std::sync::Once;

use super::services::Services;
use crate::ring::{Host, Level};

pub(super) fn log_through(services: &'static Services) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        std::panic::set_hook(Box::new(move |panic| {
            let text = format!("internal error, aborting: {panic}").replace('\n', " ");
            services.log(Level::Error, &text);
            std::process::abort();
        }));
    });
}
