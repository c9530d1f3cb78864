//! The preloaded library's faults really bite, so that scenarios which survive them prove something.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::preload::{Call, Command, Preload, Refusal, Which};
use totemiba_lab::{Cluster, Config, Lab, Load, Transport};

const BOTH: &[u8] = &[1, 2];

#[test]
fn switches_that_stop_forwarding_cut_multicast_both_ways_until_a_join() -> Result<()> {
    // Totem must sit the outage out, so that whatever is delivered has crossed the fabric.
    let config = Config::new(Transport::Iba).set("totem.fail_recv_const", 1_000_000);
    let lab = Lab::named("preload-switches").guests(2).boot()?;
    let cluster = Cluster::new(&lab, config)?;
    let preloads = Preload::start_all(&lab, &cluster)?;
    let ring = cluster.expect_ring(BOTH)?;
    let cut_off = &preloads[0];

    cut_off.apply(&[Command::StopForwarding])?;
    cluster.start_load(BOTH, Load::messages(10))?;
    cut_off.wait_until("many retransmissions", |report| report.sends_dropped >= 100)?;
    assert_eq!(cluster.node(1).report()?.received_from(2).messages, 0);
    assert_eq!(cluster.node(2).report()?.received_from(1).messages, 0);

    cut_off.apply(&[
        Command::RefuseJoins(Refusal::ByEvent),
        Command::VoidMemberships,
    ])?;
    // A second refusal shows that the event of the first arrived.
    let refusing = cut_off.wait_until("two refusals", |report| report.joins_refused >= 2)?;
    assert_eq!(
        (refusing.working_memberships, refusing.joins_work_since),
        (0, None)
    );

    let accepting = cut_off.apply(&[Command::AcceptJoins])?;
    let joined = cut_off.wait_until("a join", |report| report.working_memberships == 1)?;
    assert!(accepting.joins_work_since > Some(refusing.at));
    assert!(joined.last_join >= accepting.joins_work_since);
    for report in cluster.expect_drained(BOTH)? {
        assert_eq!(report.received_in_all().messages, 20);
    }
    cluster.expect_unchanged(&ring)
}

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
