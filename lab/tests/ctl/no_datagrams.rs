//! Adapters that cannot carry the transport, as `check` and the daemon see them.

use std::path::Path;

use anyhow::Result;
use totemiba_lab::shell::quote;
use totemiba_lab::{Cluster, Config, Lab, Transport, compile_c};

use super::check::expect_failure;
use super::tool;

/// Values of `enum ibv_transport_type`.
const IWARP: &str = "1";
const EFA: &str = "4";

#[test]
fn an_adapter_without_datagrams_is_refused_once() -> Result<()> {
    let lab = tool::boot(Lab::named("no-datagrams").fabrics(2))?;
    let config = Config::new(Transport::Iba).unset("totem.interface");
    let cluster = Cluster::new(&lab, config.clone())?;
    let node = cluster.node(1);
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ctl/transport_type.c");
    let library = lab.dir().join("transport_type.so");
    let flags = ["-D_GNU_SOURCE", "-shared", "-fPIC"].map(Into::into);
    compile_c(&[source], &library, &flags)?;
    let claiming = |kind| format!("LD_PRELOAD={} TRANSPORT_TYPE={kind}", quote(&library));

    // As with EFA, rdma_cm finds no device for this address.
    node.run("rdma link delete rxe1")?;
    let unserved = config.clone().set("nodelist.node.ring0_addr", "10.77.1.1");
    node.write_config(&unserved)?;
    expect_failure(node, &claiming(IWARP), "device", "rdma link")?;

    for (kind, config) in [(IWARP, &config), (EFA, &unserved)] {
        node.write_config(config)?;
        expect_failure(node, &claiming(kind), "device", "iWARP and EFA")?;
        let launch = node.launch().env("LD_PRELOAD", &library);
        node.start_with(launch.env("TRANSPORT_TYPE", kind))?;
        let output = node.expect_exit()?;
        let refusals = output.stdout.matches("has no datagram service").count();
        assert!(!output.status.success() && refusals == 1, "{output:?}");
    }
    Ok(())
}
