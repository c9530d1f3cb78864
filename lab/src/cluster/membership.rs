//! Expectations about who is in the ring.

use anyhow::{Result, ensure};

use super::{Cluster, Node, Ring};
use crate::wait::Check;

impl Cluster<'_> {
    /// Waits until these nodes, and no others, are in one ring and in the clients' CPG group.
    pub fn expect_ring(&self, members: &[u8]) -> Result<Ring> {
        let mut wanted: Vec<u32> = members.iter().map(|&number| number.into()).collect();
        wanted.sort_unstable();
        self.wait_until(&format!("a ring of {members:?}"), || {
            let views = self.ask(members, |node| Ok((node.rings()?.pop(), node.group()?)))?;
            if let Some((Some(first), _)) = views.first()
                && first.members == wanted
                && views.iter().all(|(ring, group)| {
                    ring.as_ref().is_some_and(|ring| ring.is_same_as(first)) && *group == wanted
                })
            {
                return Ok(Check::Done(first.clone()));
            }
            let views = members.iter().zip(&views).map(|(node, view)| match view {
                (Some(ring), group) => format!("\n  node {node} is in {ring}, group {group:?}"),
                (None, _) => format!("\n  node {node} has reported no ring"),
            });
            Ok(Check::Pending(views.collect()))
        })
    }

    /// Expects the load of `members` to go on, stops it, and expects `ring` to be unchanged.
    pub fn expect_no_harm(&self, members: &[u8], ring: &Ring) -> Result<()> {
        self.expect_delivery(members, members, 10)?;
        self.stop_load(members)?;
        self.expect_unchanged(ring)
    }

    /// Fails if any member of `ring` has seen a membership change since, even to the same members.
    pub fn expect_unchanged(&self, ring: &Ring) -> Result<()> {
        let is_member = |node: &&Node| ring.members.contains(&node.number().into());
        for node in self.nodes.iter().filter(is_member) {
            // The answer comes behind any change that the client has already heard of.
            node.report()?;
            let rings = node.rings()?;
            ensure!(
                rings.last().is_some_and(|last| last.is_same_as(ring)),
                "node {} has left {ring}; it has been in {}",
                node.number(),
                rings
                    .iter()
                    .map(Ring::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        Ok(())
    }
}
