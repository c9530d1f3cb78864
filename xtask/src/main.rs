//! `cargo xtask`: everything a developer runs that plain cargo cannot do.

mod archive;
mod bench;
mod bundled;
mod c_tests;
mod compat;
mod corosync;
mod deb;
mod demo;
mod guest;
mod header;
mod history;
mod packages;
mod paths;
mod progress;
mod rpm;
mod run;
mod scenarios;
mod test;
mod trial;
mod without_openssl;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use totemiba_lab::LinkLayer;

/// Builds, tests and demonstrates totemiba.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Boot three nodes, pass messages, restart the subnet manager, fail over, and pull a cable
    Demo {
        /// Run on Soft-RoCE, which has no subnet manager, instead of software InfiniBand
        #[arg(long)]
        roce: bool,
        /// Move a running knet cluster to RDMA, let the fabric fail, and move it back
        #[arg(long)]
        beside_knet: bool,
    },
    /// Run every check and test
    Test(test::Options),
    /// Measure speed, recovery or failover beside other transports
    Bench(bench::Options),
    /// Run the C unit tests
    CTests(c_tests::Options),
    /// Install the Debian packages that the other tasks need
    Setup,
    /// Try an older corosync on our library, alone and mixed with upstream's C transport
    Compat(compat::Options),
    /// Build the archive, and lay it out with its headers, glue and pkg-config file
    Archive(archive::Options),
    /// Build the source and binary RPMs, under target/rpm
    Rpm(rpm::Options),
    /// Build the Debian packages, under target/deb
    Deb(deb::Options),
    /// Build corosync 3 with our transport, under target/corosync
    Corosync,
    /// Build corosync 3 with an earlier commit's transport, under target/history
    History {
        /// A commit of this repository [default: every release]
        commit: Option<String>,
    },
    /// Generate include/totemiba_ffi.h
    Header {
        /// Only fail if the committed header is stale
        #[arg(long)]
        check: bool,
    },
    /// Run a command in a guest that has a Soft-RoCE device
    Guest {
        /// Give it a software InfiniBand adapter and OpenSM instead
        #[arg(long)]
        infiniband: bool,
        /// Give up after this many seconds
        #[arg(long, default_value_t = 600)]
        timeout: u64,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { roce, beside_knet } => {
            let layer = if roce {
                LinkLayer::Roce
            } else {
                LinkLayer::InfiniBand
            };
            demo::run(layer, beside_knet)
        }
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::CTests(options) => c_tests::run(&options),
        Task::Compat(options) => compat::run(&options),
        Task::Guest {
            infiniband,
            timeout,
            command,
        } => {
            let layer = if infiniband {
                LinkLayer::InfiniBand
            } else {
                LinkLayer::Roce
            };
            guest::run(&command, layer, Duration::from_secs(timeout))
        }
        Task::Archive(options) => archive::run(&options),
        Task::Rpm(options) => rpm::run(&options),
        Task::Deb(options) => deb::run(&options),
        Task::Corosync => corosync::build().map(drop),
        Task::History { commit: None } => history::build_releases(),
        Task::History { commit: Some(it) } => history::build(&it).map(drop),
        Task::Header { check: true } => header::check(),
        Task::Header { check: false } => header::write(),
        Task::Setup => packages::install_all(),
    }
}
