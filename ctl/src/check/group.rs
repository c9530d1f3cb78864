//! Whether the subnet manager lets this port into the cluster's own group.
//!
//! Joining a missing group would create it at this port's rate and MTU. So the check reads the
//! group's record first, and joins only a group that exists.

use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::Duration;

use totemiba::fabric::{UDP_QKEY, group_mgid, partition_entry};

use super::findings::Verdict;
use super::record::Record;
use crate::endpoint::Endpoint;
use crate::outcome::Problem;
use crate::umad::port_in_sysfs;

pub fn check(
    endpoint: &Endpoint,
    group: IpAddr,
    limit: Duration,
) -> Result<String, (Verdict, Problem)> {
    let port = &endpoint.port;
    let entry = partition_entry(&group, port);
    let make_it = format!(
        "the line `{entry}` to its partition in OpenSM's partition file, with that partition's \
         TClass if it has one"
    );
    let record = match Record::read(&port.binding, group_mgid(&group, port), limit) {
        Ok(Some(record)) => record,
        Ok(None) => {
            let detail = format!("{group} does not exist yet, and a join would make it");
            let remedy = format!(
                "The first node to join fixes its rate and MTU. If other nodes have better ports, \
                 add {make_it}."
            );
            return Err((Verdict::Skipped, Problem::new(detail, remedy)));
        }
        Err(error) => {
            let detail =
                format!("not tried: cannot ask the subnet manager about {group} ({error})");
            let remedy = match error.kind() {
                ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                    "Run `modprobe ib_umad`, and run this as root."
                }
                _ => "Check that a subnet manager runs, and try again.",
            };
            return Err((Verdict::Warning, Problem::new(detail, remedy)));
        }
    };
    let failed = |detail, remedy| (Verdict::Failed, Problem::new(detail, remedy));
    let rate = fs::read_to_string(port_in_sysfs(&port.binding).join("rate")).unwrap_or_default();
    let obstacles = obstacles(&record, port.mtu, parse_gbps(&rate));
    if !obstacles.is_empty() {
        let (name, obstacles) = (endpoint.port_name(), obstacles.join(", and "));
        return Err(failed(
            format!("the subnet manager refuses {name} in {group}: {obstacles}"),
            format!("Whoever made the group fixed that. Add {make_it}, and restart OpenSM."),
        ));
    }
    let joined = endpoint.become_member(group, limit);
    // Leave at once: while this process is a member, the kernel answers the daemon's rejoins
    // without asking the subnet manager.
    let left = endpoint.leave();
    match joined.and(left) {
        Ok(()) => Ok(format!("joined {group}, whose MTU is {}", record.mtu)),
        Err(error) => Err(failed(
            format!("cannot join {group} ({error})"),
            "The subnet manager's log gives the reason. The group's service level, traffic class \
             and flow label must be those of IPoIB's broadcast group."
                .into(),
        )),
    }
}

/// The reasons why a subnet manager must refuse this port.
fn obstacles(record: &Record, port_mtu: u16, port_gbps: Option<f32>) -> Vec<String> {
    let mut found = Vec::new();
    if let Some((group, port)) = record.gbps.zip(port_gbps)
        && port < group
    {
        found.push(format!(
            "the group's rate of {group} Gb/s is above the port's {port}"
        ));
    }
    if u32::from(port_mtu) < record.mtu {
        let group = record.mtu;
        found.push(format!(
            "the group's MTU of {group} is above the port's {port_mtu}"
        ));
    }
    if record.qkey != UDP_QKEY {
        let group = record.qkey;
        found.push(format!(
            "the group's Q_Key is {group:#010x}, not {UDP_QKEY:#010x}"
        ));
    }
    found
}

/// Parses a rate as sysfs gives it: "2.5 Gb/sec (1X SDR)".
fn parse_gbps(rate: &str) -> Option<f32> {
    rate.split_once(" Gb/sec")?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_weaker_port_or_another_qkey_is_an_obstacle() {
        let record = Record {
            qkey: UDP_QKEY,
            mtu: 2048,
            gbps: Some(40.),
        };
        let of = |record, mtu, rate| obstacles(&record, mtu, parse_gbps(rate)).join("; ");

        assert_eq!(of(record, 2048, "40 Gb/sec (4X QDR)\n"), "");
        assert_eq!(of(record, 4096, "100 Gb/sec (4X EDR)\n"), "");
        assert_eq!(
            of(record, 1024, "2.5 Gb/sec (1X SDR)\n"),
            "the group's rate of 40 Gb/s is above the port's 2.5; \
             the group's MTU of 2048 is above the port's 1024"
        );
        assert_eq!(
            of(Record { qkey: 0, ..record }, 2048, ""),
            "the group's Q_Key is 0x00000000, not 0x01234567"
        );
    }
}
