//! A report as JSON, written by hand to keep a serialiser out of the daemon.

use std::fmt::{Display, Write};

use super::carrier::KnetReason;
use super::peer::{Carrier, PeerStatus, Reach, RouteStatus};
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
        let paths = array(paths.map(|(index, path)| self.path(index, path)));
        let peers = array(self.peers.iter().map(|peer| self.peer(peer)));
        let fields = [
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
            ("multicast", text(profile.multicast.name())),
            ("paths", paths),
            ("peers", peers),
        ];
        let beside_knet = self.beside_knet().map(|it| ("beside_knet", it));
        object(fields.into_iter().chain(beside_knet))
    }

    fn beside_knet(&self) -> Option<String> {
        let (profile, status) = self.profile.knet.as_ref().zip(self.carrier)?;
        let reason = status.on_knet.map(|reason| {
            let last_error = self.paths.first().and_then(|it| it.last_error.as_ref());
            let detail = match reason {
                KnetReason::Settings => profile.refusal.as_ref(),
                KnetReason::Port => last_error.map(|(message, _)| message),
                _ => None,
            };
            object([
                ("name", text(reason.code().1)),
                ("nodeid", or_null(reason.node_id())),
                ("message", detail.map_or_else(|| text(reason), text)),
            ])
        });
        Some(object([
            ("link", or_null(profile.link)),
            ("carrier", text(status.on_knet.map_or("rdma", |_| "knet"))),
            ("carrier_seconds", self.age(status.since)),
            ("changes", status.changes.to_string()),
            ("reason", or_null(reason)),
        ]))
    }

    fn path(&self, index: usize, path: &Status) -> String {
        let port = path.port.as_ref();
        let link_layer = port.map(|port| match port.link_layer {
            LinkLayer::InfiniBand => "infiniband",
            LinkLayer::Ethernet => "ethernet",
        });
        let carriage = self.carriage[index];
        let state = match path.link {
            _ if carriage.is_unicast_only && path.port_mtu().is_some() => "unicast",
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
            ("unicast_data", carriage.has_unicast_data.to_string()),
            ("active", self.is_active(index).to_string()),
            ("failover", or_null(failover)),
            ("last_error", or_null(last_error)),
            ("drops", object(drops(path))),
        ];
        let counters = counters(path).map(|(name, value)| (name, value.to_string()));
        object(fields.into_iter().chain(counters))
    }

    fn peer(&self, peer: &PeerStatus) -> String {
        let (state, relay) = match peer.reach {
            Reach::Direct => ("reachable", None),
            Reach::Relayed(relay) => ("relayed", Some(relay)),
            Reach::Unreachable => ("unreachable", None),
        };
        let routes = peer.routes.iter().enumerate();
        let routes = array(routes.map(|(index, route)| self.route(index, route)));
        object([
            ("address", text(peer.address)),
            ("nodeid", or_null(peer.node_id)),
            ("listed", peer.is_listed.to_string()),
            ("member", peer.is_member.to_string()),
            ("state", text(state)),
            ("relay", or_null(relay.map(text))),
            ("running", or_null(peer.is_running)),
            ("paths", routes),
        ])
    }

    fn route(&self, index: usize, route: &RouteStatus) -> String {
        let carrier = route.carrier.map(|carrier| match carrier {
            Carrier::Multicast => "multicast",
            Carrier::Unicast => "unicast",
        });
        let round_trip = route.round_trip;
        let round_trip = round_trip.map(|it| format!("{}.{:06}", it.as_secs(), it.subsec_micros()));
        let last_heard = route.last_heard.map(|at| self.age(at));
        object([
            ("path", index.to_string()),
            ("address", or_null(route.address.map(text))),
            ("reachable", carrier.is_some().to_string()),
            ("carrier", or_null(carrier.map(text))),
            ("datagram_limit", or_null(route.datagram_limit)),
            ("round_trip_seconds", or_null(round_trip)),
            ("last_heard_seconds", or_null(last_heard)),
        ])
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

fn array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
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
    use super::super::samples::{self, relayed_peer};

    #[test]
    fn a_peer_has_every_field_whether_or_not_it_is_known() {
        let expected = concat!(
            r#""peers":[{"address":"192.0.2.2","nodeid":2,"listed":true,"member":false,"#,
            r#""state":"relayed","relay":"192.0.2.3","running":null,"paths":["#,
            r#"{"path":0,"address":"192.0.2.2","reachable":true,"carrier":"unicast","#,
            r#""datagram_limit":2048,"round_trip_seconds":0.000042,"last_heard_seconds":1.500},"#,
            r#"{"path":1,"address":null,"reachable":false,"carrier":null,"#,
            r#""datagram_limit":null,"round_trip_seconds":null,"last_heard_seconds":null}]}]}"#,
        );
        let json = samples::json(vec![relayed_peer()]);
        assert!(json.ends_with(expected), "{json}");
    }

    #[test]
    fn any_text_stays_one_json_string_on_one_line() {
        assert_eq!(super::text("a\"b\\c\n\0é"), r#""a\"b\\c\u000a\u0000é""#);
    }
}
