//! What the data path costs, in counts that do not depend on the machine's noise.
//!
//! Each limit is a fifth above the highest count that has been measured.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::table_ring::{BURST, Contender, Plan};
use totemiba_lab::{Cluster, Config, Lab, Node, Transport};

const ROTATIONS: u32 = 50;
/// A turn for the timer, with its post, and the timer's next setting.
const CALLS_FOR_A_REPEAT: u32 = 7;

fn plan<'a>(lab: &'a Lab, contender: &'a Contender, window_factor: u32) -> Plan<'a> {
    Plan {
        contender,
        machines: [lab.guest(1), lab.guest(2)],
        dir: lab.dir(),
        window_factor,
    }
}

#[test]
fn a_visit_is_one_post_and_allocates_and_drops_nothing_even_at_ten_times_the_window() -> Result<()>
{
    let lab = Lab::named("counts").guests(2).boot()?;
    for (major, factor, system_calls) in [(2, 1, 433), (3, 1, 384), (3, 10, 583)] {
        let ring = plan(&lab, &Contender::Ours { major }, factor).start()?;
        let frames = BURST * factor;
        let warm_up = ring.run(frames, 5)?;

        let run = ring.count(frames, ROTATIONS)?;

        println!("corosync {major}, {factor} times the window: {run:?}");
        // Each second, a node posts a heartbeat and the reply to its peer's.
        let heartbeats = 2 * run.seconds.ceil() as u32;
        // Where a rotation takes over 25 ms, each bundled token is also sent alone.
        let repeats = u32::from(major == 3) * (run.seconds / 0.025) as u32;
        assert!((ROTATIONS..=ROTATIONS + heartbeats + repeats).contains(&run.posts));
        let system_calls = system_calls + CALLS_FOR_A_REPEAT * (run.posts - ROTATIONS).min(repeats);
        assert_eq!((run.allocations, run.registrations), (0, 0));
        assert_eq!(run.frames_received, ROTATIONS * frames);
        assert_eq!(run.pinned_kib, warm_up.pinned_kib);
        assert!(
            (ROTATIONS..=system_calls).contains(&run.system_calls),
            "{run:?}"
        );
    }
    Ok(())
}

#[test]
fn a_frame_costs_few_instructions_and_no_more_in_a_larger_window() -> Result<()> {
    let lab = Lab::named("instructions")
        .guests(2)
        .counting_instructions()
        .boot()?;
    let ours = Contender::Ours { major: 3 };

    let usual = plan(&lab, &ours, 1).instructions_per_frame()?;
    let tenfold = plan(&lab, &ours, 10).instructions_per_frame()?;

    println!("Instructions for each frame: {usual:.1}, and {tenfold:.1} at ten times the window");
    assert!(
        usual <= 817.0 && tenfold <= usual.min(701.0),
        "{usual} and {tenfold}"
    );
    Ok(())
}

#[test]
fn an_idle_ring_wakes_no_more_often_than_on_knet() -> Result<()> {
    let lab = Lab::named("idle-wake-ups").guests(3).boot()?;
    let measure = |transport| -> Result<Vec<f64>> {
        let cluster = Cluster::form(&lab, Config::new(transport))?;
        let rates = cluster.idle_wake_ups_per_second(Duration::from_secs(8))?;
        cluster.ask(&[1, 2, 3], Node::stop)?;
        Ok(rates)
    };

    let (ours, knets) = (measure(Transport::Iba)?, measure(Transport::Knet)?);

    println!("Wake-ups a second: {ours:.1?}, and on knet {knets:.1?}");
    assert!(ours.iter().zip(&knets).all(|(ours, knets)| ours <= knets));
    Ok(())
}
