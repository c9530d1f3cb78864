//! What a ring beside knet reports of its carrier. As in the ring's report, names are left as text
//! and unknown fields are passed on.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Deserialize, Serialize)]
pub struct BesideKnet {
    pub link: Option<u8>,
    pub carrier: String,
    pub carrier_seconds: f64,
    pub changes: u64,
    /// Why the carrier is knet.
    pub reason: Option<Reason>,
    #[serde(flatten)]
    later: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
pub struct Reason {
    pub name: String,
    pub nodeid: Option<u32>,
    pub message: String,
    #[serde(flatten)]
    later: Map<String, Value>,
}

impl BesideKnet {
    /// Whether RDMA should carry the ring, but does not.
    pub fn has_fallen_back(&self) -> bool {
        self.reason.as_ref().is_some_and(|it| it.name != "alone")
    }
}
