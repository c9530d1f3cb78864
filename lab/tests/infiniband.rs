//! Rings on InfiniBand: LIDs, P_Keys and groups come from OpenSM, through the kernel's own stack.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, Load, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];

fn iba() -> Config {
    Config::new(Transport::Iba)
}

fn mixed_sizes() -> Load {
    Load::messages(50).sizes(1..=100_000)
}

#[test]
fn plain_protected_and_ipv6_rings_deliver() -> Result<()> {
    let lab = Lab::named("infiniband-rings")
        .infiniband()
        .guests(3)
        .boot()?;
    let cluster = Cluster::new(&lab, iba())?;
    cluster.install_key()?;

    // Each with the end of its group's MGID, which OpenSM must know.
    for (config, mgid) in [
        (iba(), "::f4d:1"),
        (
            iba()
                .protected()
                .set("totem.interface.mcastaddr", "239.77.0.2"),
            "::f4d:2",
        ),
        (iba().ipv6(), "::77:0:1"),
    ] {
        cluster.ask(ALL, |node| node.write_config(&config))?;
        let ring = cluster.start_all()?;
        cluster.exchange(ALL, mixed_sizes())?;
        cluster.expect_unchanged(&ring)?;

        cluster
            .node(3)
            .expect_log("is on softib0 port 1, MTU 4096")?;
        let groups = lab.subnet(0).diagnose(2, "saquery", "-g")?;
        assert!(groups.contains(mgid), "{groups}");
        cluster.ask(ALL, Node::stop)?;
    }
    Ok(())
}
