//! The ring rides out a subnet manager's restart, which a preloaded library stages on Soft-RoCE.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::preload::{Command, Preload, Refusal};
use totemiba_lab::{Cluster, Config, Lab, Load, Transport};

const ALL: &[u8] = &[1, 2, 3];

#[test]
fn joins_refused_for_2_s_while_switches_forward_change_no_membership() -> Result<()> {
    let lab = Lab::named("joins-refused-2s").guests(3).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let preloads = Preload::start_all(&lab, &cluster)?;
    let ring = cluster.expect_ring(ALL)?;
    cluster.start_load(ALL, Load::continuous().paced(Duration::from_millis(10)))?;
    cluster.expect_delivery(ALL, ALL, 10)?;

    let outage = [
        Command::RefuseJoinsFor(Refusal::AtOnce, Duration::from_secs(2)),
        Command::VoidMemberships,
    ];
    let before = preloads.iter().map(|preload| preload.apply(&outage));
    let before = before.collect::<Result<Vec<_>>>()?;

    for (preload, before) in preloads.iter().zip(before) {
        let after = preload.wait_until("a rejoin with nothing left over", |report| {
            report.working_memberships == 1
                && (before.live().iter()).all(|(call, &live)| report.calls[call].live <= live)
        })?;
        assert_eq!((after.errors_raised, after.memberships), (1, 1));
        assert!(
            after.joins_refused > 0,
            "the outage was never felt: {after:?}"
        );
    }
    cluster.expect_delivery(ALL, ALL, 10)?;
    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)
}
