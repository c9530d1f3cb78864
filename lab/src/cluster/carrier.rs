//! Expectations about a ring with RDMA beside knet.

use anyhow::Result;

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Knet,
    Rdma,
}

impl Carrier {
    /// What a node logs when it moves to this carrier.
    pub fn line(self) -> &'static str {
        match self {
            Self::Knet => "iba: knet carries the ring",
            Self::Rdma => "iba: RDMA carries the ring",
        }
    }
}

impl Cluster<'_> {
    /// Waits until the last word of each of these nodes is that it uses `carrier`.
    pub fn expect_carrier(&self, members: &[u8], carrier: Carrier) -> Result<()> {
        let is_on_it = |log: &str| {
            let is_on_rdma = log.rfind(Carrier::Rdma.line()) > log.rfind(Carrier::Knet.line());
            is_on_rdma == (carrier == Carrier::Rdma)
        };
        self.wait_for_logs(
            &format!("{members:?} to use {carrier:?}"),
            members,
            is_on_it,
        )
    }
}
