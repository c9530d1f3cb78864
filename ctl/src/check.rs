//! `totemiba-ctl check`: repeats the transport's start-up steps on each path, until one fails.

mod findings;
mod firewall;
mod group;
mod members;
mod record;
mod stacking;
mod subnet;

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;
use totemiba::fabric::{Call, LinkLayer, MTU_MAX};

use self::findings::{Finding, Findings, INFINIBAND_CHECK, PATH_CHECKS, Verdict};
use crate::conf::{self, Configuration, Opinion, Path, Source};
use crate::endpoint::{self, Endpoint, Queues, diagnose};
use crate::machine::Machine;
use crate::outcome::{Exit, Printout, Problem, Stop, plain};
use crate::status;

/// The smallest value of `iba_mtu`.
const MTU_MIN: u16 = 512;
/// The first test group number for `check`. Lower numbers belong to `ping`.
const FIRST_TEST_GROUP: u8 = 128;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    conf: conf::Options,
    /// How long a join or a query to the subnet manager may take
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
}

#[derive(Serialize)]
struct Results {
    ok: bool,
    config: String,
    corosync_major: u8,
    paths: Vec<Configured>,
    checks: Vec<Finding>,
}

#[derive(Serialize)]
struct Configured {
    path: usize,
    configured_address: IpAddr,
    mcastaddr: IpAddr,
    mcastport: u16,
}

pub fn run(options: &Options, json: bool) -> Result<Printout, Stop> {
    let (source, machine) = (Source::find(&options.conf)?, Machine::this()?);
    let mut findings = Findings::default();
    let paths = check_configuration(&source, &machine, &mut findings);
    let trial = Trial {
        machine: &machine,
        join_limit: Duration::from_secs(options.timeout.into()),
        taken_groups: status::in_use(&paths).0,
    };
    // The queues live to the end, because the locked-memory limit covers all paths together.
    let mut queues = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        (findings.path, findings.on_infiniband) = (Some(index), false);
        queues.push(trial.check_path(path, &mut findings));
        findings.skip_the_rest();
        check_surroundings(path, &machine, &mut findings);
    }
    let configured = paths.iter().enumerate().map(|(index, path)| Configured {
        path: index,
        configured_address: path.config.configured_address,
        mcastaddr: path.config.group,
        mcastport: path.config.port,
    });
    let results = Results {
        ok: findings
            .all
            .iter()
            .all(|each| each.result != Verdict::Failed),
        config: source.file.display().to_string(),
        corosync_major: source.major,
        paths: configured.collect(),
        checks: findings.all,
    };
    Ok(Printout::of(&results, json, Exit::well_if(results.ok)))
}

fn check_configuration(source: &Source, machine: &Machine, findings: &mut Findings) -> Vec<Path> {
    if source.lacks_rdma() {
        let detail = "the installed corosync was built without the iba transport";
        let problem = Problem::new(detail, "Install one that was built with --enable-rdma.");
        findings.complain("config", Verdict::Failed, problem);
    }
    let Some(Configuration {
        paths,
        warnings,
        faults,
        knet,
        block_unlisted,
    }) = findings.require("config", source.read(machine))
    else {
        return Vec::new();
    };
    // Corosync reads without limits, so it gets no file that has failed here.
    let opinion = (faults.is_empty() && !source.lacks_rdma()).then(|| source.ask_corosync());
    for (verdict, problems) in [(Verdict::Failed, faults), (Verdict::Warning, warnings)] {
        for problem in problems {
            findings.complain("config", verdict, problem);
        }
    }
    if let Some(Opinion::Refuses(problem)) = &opinion {
        findings.complain("config", Verdict::Failed, problem.clone());
    }
    if findings.all.is_empty() {
        findings.pass("config", describe(&paths[0]));
    }
    match opinion {
        Some(Opinion::Unsure(problem)) => findings.complain("corosync", Verdict::Warning, problem),
        Some(Opinion::NotAsked(why)) => findings.skip("corosync", why),
        _ => {}
    }
    if source.major < 3
        && let Some((verdict, problem)) =
            members::judge(&paths[0].nodes, block_unlisted, source.major)
    {
        findings.complain("nodelist", verdict, problem);
    }
    match knet {
        Some(Ok(detail)) => findings.pass("knet", detail),
        Some(Err(problem)) => findings.complain("knet", Verdict::Warning, problem),
        None => {}
    }
    paths
}

/// Looks for what keeps frames from a port that works.
fn check_surroundings(path: &Path, machine: &Machine, findings: &mut Findings) {
    let Ok(local) = path.local(machine) else {
        return;
    };
    for problem in subnet::judge(local, &path.nodes, machine) {
        findings.complain("subnet", Verdict::Warning, problem);
    }
    if stacking::is_on_soft_roce(local) {
        firewall::check(local, path, findings);
    }
}

fn describe(
    Path {
        config, options, ..
    }: &Path,
) -> String {
    let (protection, multicast) = (config.protection.name(), options.multicast.name());
    let mode = match options.knet_link {
        Some(link) => format!("beside knet on link {link}"),
        None => "transport iba".into(),
    };
    let mut text = format!("{mode}, protection {protection}, multicast {multicast}");
    text.extend(options.dscp.map(|dscp| format!(", DSCP {dscp}")));
    text.extend(
        options
            .service_level
            .map(|level| format!(", service level {level}")),
    );
    if options.preferred_path != 0 {
        text += &format!(", path {} preferred", options.preferred_path);
    }
    text
}

struct Trial<'a> {
    machine: &'a Machine,
    join_limit: Duration,
    taken_groups: Vec<IpAddr>,
}

impl Trial<'_> {
    fn check_path(&self, path: &Path, findings: &mut Findings) -> Option<Queues> {
        let address = findings.require("address", path.local(self.machine))?;
        let (local, interface) = (address.ip, &address.interface);
        findings.pass("address", format!("{local} is on {interface}"));
        if !address.up {
            let remedy = format!("Run `ip link set {interface} up`.");
            return findings.require(
                "port",
                Err(Problem::new(format!("{interface} is down"), remedy)),
            );
        }

        let opened = Endpoint::open(local);
        let step = match opened {
            Err(error) if error.errno == libc::ENETDOWN => "port",
            _ => "device",
        };
        let opened = opened.map_err(|error| match (error.call, error.errno) {
            (Call::Bind, libc::ENODEV) => {
                stacking::without_device(address).unwrap_or_else(|| diagnose(error, local))
            }
            _ => diagnose(error, local),
        });
        let endpoint = findings.require(step, opened)?;
        findings.on_infiniband = endpoint.port.link_layer == LinkLayer::InfiniBand;
        let kind = match endpoint.port.link_layer {
            LinkLayer::InfiniBand => "InfiniBand",
            LinkLayer::Ethernet => "RoCE",
        };
        let device = &endpoint.port.binding.device_name;
        match stacking::judge(address, device) {
            Some((verdict, problem)) => findings.complain("device", verdict, problem),
            None => findings.pass("device", format!("{device}, {kind}")),
        }

        findings.require("port", endpoint.require_active())?;
        findings.pass("port", format!("{} is active", endpoint.port_name()));

        let mtu = endpoint.port.mtu;
        let common_mtu = (!path.fallback.bears_unequal_mtus()).then_some(path.config.mtu_limit);
        match judge_mtu(mtu, common_mtu) {
            Some((verdict, problem)) => findings.complain("mtu", verdict, problem),
            None => findings.pass("mtu", format!("{mtu} bytes")),
        }

        let layout = match path.options.knet_link {
            Some(_) => path.config.slab_layout_beside_knet(mtu),
            None => path.config.slab_layout(mtu),
        };
        let queues = findings.require("memory", endpoint.queues(layout))?;
        let locked = format!("locked {} KiB", layout.bytes() / 1024);
        match endpoint.memory_limit() {
            None => findings.pass("memory", format!("{locked}, with no limit")),
            Some(limit) => {
                let detail = format!("{locked}, but the limit of {limit} cannot be lifted here");
                let remedy = "Corosync locks all its memory: start it with LimitMEMLOCK=infinity.";
                findings.complain("memory", Verdict::Warning, Problem::new(detail, remedy));
            }
        }

        self.check_groups(&endpoint, &queues, path, findings);
        Some(queues)
    }

    fn check_groups(
        &self,
        endpoint: &Endpoint,
        queues: &Queues,
        path: &Path,
        findings: &mut Findings,
    ) -> Option<()> {
        if !path.fallback.joins_a_group() {
            let last = findings.on_infiniband.then_some(INFINIBAND_CHECK);
            for check in ["join"].into_iter().chain(last) {
                findings.skip(check, "not needed with iba_multicast: no".into());
            }
            return None;
        }
        let test = (FIRST_TEST_GROUP..=u8::MAX)
            .map(|number| endpoint::test_group(endpoint.local, number))
            .find(|group| !self.taken_groups.contains(group))?;
        if let Err(fault) = endpoint.join(queues, test, path.options, self.join_limit) {
            findings.lack_multicast("join", path.fallback, fault);
            return None;
        }
        findings.pass("join", format!("joined the test group {test}"));
        if findings.on_infiniband {
            match group::check(endpoint, path.config.group, self.join_limit) {
                Ok(detail) => findings.pass(INFINIBAND_CHECK, detail),
                Err((Verdict::Failed, fault)) => {
                    findings.lack_multicast(INFINIBAND_CHECK, path.fallback, fault)
                }
                Err((verdict, problem)) => findings.complain(INFINIBAND_CHECK, verdict, problem),
            }
        }
        Some(())
    }
}

/// `iba_mtu` is `None` if the nodes' MTUs may differ.
fn judge_mtu(port: u16, iba_mtu: Option<u16>) -> Option<(Verdict, Problem)> {
    let raise = "Raise the MTU of the interface and the switches (RoCE), or of the partition \
                 (InfiniBand)";
    if port < MTU_MIN {
        let detail = format!("{port} bytes, of the {MTU_MIN} needed");
        return Some((Verdict::Failed, Problem::new(detail, format!("{raise}."))));
    }
    let iba_mtu = iba_mtu?;
    // An `iba_mtu` above the port's suggests that peers send datagrams too large for this port.
    (port < iba_mtu && usize::from(iba_mtu) != MTU_MAX).then(|| {
        let detail = format!("{port} bytes, which is less than iba_mtu: {iba_mtu}");
        let remedy = format!("{raise}, or set iba_mtu: {port} on every node.");
        (Verdict::Warning, Problem::new(detail, remedy))
    })
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}, as corosync {} reads it",
            plain(&self.config),
            self.corosync_major
        )?;
        for finding in &self.checks {
            if let Some(index) = finding.path.filter(|_| finding.check == PATH_CHECKS[0]) {
                let path = &self.paths[index];
                writeln!(
                    f,
                    "path {index}: {}, mcastaddr {}, mcastport {}",
                    path.configured_address, path.mcastaddr, path.mcastport
                )?;
            }
            let verdict = match finding.result {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Failed => "FAILED",
                Verdict::Skipped => "skipped",
            };
            writeln!(
                f,
                "  {verdict:<8} {:<8} {}",
                finding.check,
                plain(&finding.detail)
            )?;
            if let Some(remedy) = &finding.remedy {
                writeln!(f, "{:20}{}", "", plain(remedy))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_mtu_is_a_fault_only_below_the_least_or_the_configured_one() {
        let verdict = |port, iba_mtu| judge_mtu(port, iba_mtu).map(|(verdict, _)| verdict);
        assert!(verdict(256, None) == Some(Verdict::Failed));
        assert!(verdict(1024, Some(2048)) == Some(Verdict::Warning));
        for (port, iba_mtu) in [(1024, Some(4096)), (4096, Some(1024)), (512, None)] {
            assert!(verdict(port, iba_mtu).is_none());
        }
    }
}
