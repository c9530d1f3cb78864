//! The preloaded library's faults really bite, so that scenarios which survive them prove something.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::preload::{Call, Command, Preload, Which};
use totemiba_lab::{Cluster, Config, Lab, Transport};

const BOTH: &[u8] = &[1, 2];

#[test]
fn each_call_can_be_made_to_fail_and_to_block() -> Result<()> {
    let calls = Call::ALLOCATIONS.into_iter().chain([Call::ResolveRoute]);
    let faults: Vec<_> = (calls.clone())
        .flat_map(|call| {
            let block = Command::Block(call, Which::Nth(2), Duration::from_millis(100));
            [Command::Fail(call, Which::Nth(1)), block]
        })
        .collect();
    let lab = Lab::named("preload-adapter").guests(2).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;

    let preload = Preload::start(&lab, cluster.node(1), &faults)?;
    cluster.node(2).start()?;

    cluster.expect_ring(BOTH)?;
    let report = preload.report()?;
    for call in calls {
        let seen = report.calls[&call];
        assert_eq!((seen.failed, seen.blocked), (1, 1), "{call:?}");
    }
    let live = report.live();
    assert_eq!(
        (live[&Call::Channel], live[&Call::Mr], live[&Call::Attach]),
        (1, 1, 1)
    );
    Ok(())
}
