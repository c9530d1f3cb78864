//! A report as JSON, written by hand to keep a serialiser out of the daemon.

use std::fmt::{Display, Write};

use super::snapshot::{Report, counters, drops};
use super::status::{Link, PathState, Status};
use crate::config::LinkMode;
use crate::fabric::LinkLayer;
use crate::time::Time;

impl Report<'_> {
    /// The report on one line, without a newline.
    pub fn json(&self) -> String {
        let profile = self.profile;
        let link_mode = profile.link_mode.map(|mode| match mode {
            LinkMode::Passive => "passive",
            LinkMode::Active => "active",
        });
        let cut_off = self.paths.iter().any(|path| path.cut_off);
        let paths = self.paths.iter().enumerate();
        let paths: Vec<_> = paths.map(|(index, path)| self.path(index, path)).collect();
        object([
            ("pid", std::process::id().to_string()),
            ("ring", profile.ring_number.to_string()),
            ("version", text(env!("CARGO_PKG_VERSION"))),
            ("corosync_major", profile.host_major.to_string()),
            ("uptime_seconds", self.age(Time::ZERO)),
            ("protection", text(profile.protection.name())),
            ("net_mtu", self.net_mtu.to_string()),
            ("link_mode", or_null(link_mode.map(text))),
            ("migrations", self.migrations().to_string()),
            ("multicast_failures", self.multicast_failures.to_string()),
            ("cut_off", cut_off.to_string()),
            ("paths", format!("[{}]", paths.join(","))),
        ])
    }

    fn path(&self, index: usize, path: &Status) -> String {
        let port = path.port.as_ref();
        let link_layer = port.map(|port| match port.link_layer {
            LinkLayer::InfiniBand => "infiniband",
            LinkLayer::Ethernet => "ethernet",
        });
        let state = match path.link {
            Link::Down => "down",
            Link::Joining => "joining",
            Link::Rejoining => "rejoining",
            Link::Joined => "joined",
        };
        let failover = self.failover.map(|failover| {
            let state = match failover.states[index] {
                PathState::Armed => "armed",
                PathState::Migrated => "migrated",
                PathState::Rearming => "rearming",
            };
            let seconds = self.age(failover.since[index]);
            object([("state", text(state)), ("state_seconds", seconds)])
        });
        let last_error = path.last_error.as_ref().map(|(message, at)| {
            object([("message", text(message)), ("age_seconds", self.age(*at))])
        });
        let device = port.map(|port| text(&port.binding.device_name));
        let fields = [
            ("path", index.to_string()),
            ("address", or_null(path.local.map(text))),
            ("mcastaddr", text(path.group)),
            ("mcastport", self.profile.ports[index].to_string()),
            ("device", or_null(device)),
            ("port", or_null(port.map(|port| port.binding.port))),
            ("link_layer", or_null(link_layer.map(text))),
            ("mtu", or_null(path.port_mtu())),
            ("state", text(state)),
            ("state_seconds", self.age(path.link_since)),
            ("active", self.is_active(index).to_string()),
            ("failover", or_null(failover)),
            ("last_error", or_null(last_error)),
            ("drops", object(drops(path))),
        ];
        let counters = counters(path).map(|(name, value)| (name, value.to_string()));
        object(fields.into_iter().chain(counters))
    }

    fn age(&self, since: Time) -> String {
        let age = self.now.saturating_sub(since);
        format!("{}.{:03}", age.as_secs(), age.subsec_millis())
    }
}

/// A JSON object. The values must be JSON already.
fn object(fields: impl IntoIterator<Item = (&'static str, impl Display)>) -> String {
    let fields = fields.into_iter();
    let fields: Vec<_> = fields
        .map(|(name, value)| format!("\"{name}\":{value}"))
        .collect();
    format!("{{{}}}", fields.join(","))
}

fn or_null(value: Option<impl Display>) -> String {
    value.map_or("null".into(), |value| value.to_string())
}

fn text(value: impl Display) -> String {
    let mut quoted = String::from('"');
    for character in value.to_string().chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            ..' ' => write!(quoted, "\\u{:04x}", u32::from(character)).expect("a string grows"),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_text_stays_one_json_string_on_one_line() {
        assert_eq!(super::text("a\"b\\c\n\0é"), r#""a\"b\\c\u000a\u0000é""#);
    }
}
