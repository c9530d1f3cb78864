//! The status in Prometheus's text format. Dashboards rely on these names and labels.

use super::Results;
use super::carrier::BesideKnet;
use super::peer::{Peer, Route};
use super::ring::{Health, Path, Ring};

/// Each series' extra labels, and its value.
type Samples = Vec<(Labels, f64)>;
type Labels = Vec<(&'static str, String)>;
type Metric<T> = (&'static str, &'static str, fn(&T) -> Samples);

const RING_METRICS: [Metric<Ring>; 7] = [
    ("info", "The library's version and settings.", |ring| {
        let labels = vec![
            ("version", ring.version.clone()),
            ("corosync_major", ring.corosync_major.to_string()),
            ("protection", ring.protection.clone()),
        ];
        vec![(labels, 1.0)]
    }),
    ("healthy", "Whether the ring's health is ok.", |ring| {
        flag(ring.health == Health::Ok)
    }),
    ("usable", "Whether some path can carry the ring.", |ring| {
        flag(ring.health != Health::Down)
    }),
    (
        "cut_off",
        "Whether the other nodes' multicast fails to arrive.",
        |ring| flag(ring.cut_off),
    ),
    (
        "uptime_seconds",
        "Time since the transport started.",
        |ring| one(ring.uptime_seconds),
    ),
    (
        "migrations_total",
        "Moves from one path to the other.",
        |ring| count(ring.migrations),
    ),
    (
        "multicast_failures",
        "Multicasts in a row that no path took.",
        |ring| count(ring.multicast_failures),
    ),
];

const CARRIER_METRICS: [Metric<BesideKnet>; 4] = [
    (
        "carrier_rdma",
        "Whether RDMA carries the ring, and not knet.",
        |it| flag(it.carrier == "rdma"),
    ),
    ("carrier_seconds", "Time since the carrier changed.", |it| {
        one(it.carrier_seconds)
    }),
    (
        "carrier_changes_total",
        "Changes of carrier, in either direction.",
        |it| count(it.changes),
    ),
    ("carrier_knet_reason", "Why knet carries the ring.", |it| {
        let labels = it
            .reason
            .iter()
            .map(|it| vec![("reason", it.name.clone()), ("nodeid", or_empty(it.nodeid))]);
        labels.map(|labels| (labels, 1.0)).collect()
    }),
];

const PATH_METRICS: [Metric<Path>; 14] = [
    ("path_info", "The path's address and port.", |path| {
        let labels = vec![
            ("address", or_empty(path.address)),
            ("device", or_empty(path.device.as_ref())),
            ("port", or_empty(path.port)),
        ];
        vec![(labels, 1.0)]
    }),
    (
        "path_joined",
        "Whether the path is in its multicast group.",
        |path| flag(path.state == "joined"),
    ),
    (
        "path_unicast_data",
        "Whether the path can send data by unicast.",
        |path| path.unicast_data.map_or(Vec::new(), flag),
    ),
    (
        "path_state_seconds",
        "Time since the path's state changed.",
        |path| one(path.state_seconds),
    ),
    (
        "path_armed",
        "Whether every peer is confirmed on the path.",
        |path| {
            path.failover
                .as_ref()
                .map_or(Vec::new(), |now| flag(now.state == "armed"))
        },
    ),
    (
        "path_active",
        "Whether the path carries the ring.",
        |path| flag(path.active),
    ),
    (
        "path_mtu_bytes",
        "The port's MTU, or 0 while it is down.",
        |path| count(path.mtu.map_or(0, u64::from)),
    ),
    (
        "path_last_error_age_seconds",
        "Time since the last error.",
        |path| {
            path.last_error
                .as_ref()
                .map_or(Vec::new(), |error| one(error.age_seconds))
        },
    ),
    ("path_frames_sent_total", "Datagrams sent.", |path| {
        count(path.frames_sent)
    }),
    (
        "path_frames_received_total",
        "Datagrams from other nodes.",
        |path| count(path.frames_received),
    ),
    ("path_rejoins_total", "Joins after the first.", |path| {
        count(path.rejoins)
    }),
    (
        "path_queue_pairs_revived_total",
        "Queue pairs revived.",
        |path| count(path.queue_pairs_revived),
    ),
    (
        "path_ports_opened_total",
        "Times that the port was opened.",
        |path| count(path.ports_opened),
    ),
    ("path_drops_total", "Frames dropped, by cause.", |path| {
        let sample = |(cause, &count): (&String, _)| (vec![("cause", cause.clone())], count as f64);
        path.drops.iter().map(sample).collect()
    }),
];

const PEER_METRICS: [Metric<Peer>; 6] = [
    ("peer_info", "The peer's node id.", |peer| {
        vec![(vec![("nodeid", or_empty(peer.nodeid))], 1.0)]
    }),
    (
        "peer_listed",
        "Whether the peer is in the nodelist.",
        |peer| flag(peer.listed),
    ),
    ("peer_member", "Whether the peer is in the ring.", |peer| {
        flag(peer.member)
    }),
    (
        "peer_reachable",
        "Whether the peer is reached, even by a relay.",
        |peer| flag(!peer.is_unreachable()),
    ),
    (
        "peer_relayed",
        "Whether the peer is reached only by a relay.",
        |peer| flag(peer.is_relayed()),
    ),
    (
        "peer_running",
        "Whether corosync runs there, if that is known.",
        |peer| peer.running.map_or(Vec::new(), flag),
    ),
];

const ROUTE_METRICS: [Metric<Route>; 5] = [
    (
        "peer_path_reachable",
        "Whether data gets to the peer on the path.",
        |route| flag(route.reachable),
    ),
    (
        "peer_path_unicast",
        "Whether data gets there by unicast.",
        |route| flag(route.carrier.as_deref() == Some("unicast")),
    ),
    (
        "peer_path_datagram_limit_bytes",
        "The largest datagram that gets there.",
        |route| {
            route
                .datagram_limit
                .map_or(Vec::new(), |limit| count(limit.into()))
        },
    ),
    (
        "peer_path_round_trip_seconds",
        "The round trip to the peer.",
        |route| route.round_trip_seconds.map_or(Vec::new(), one),
    ),
    (
        "peer_path_last_heard_seconds",
        "Time since the peer was last heard.",
        |route| route.last_heard_seconds.map_or(Vec::new(), one),
    ),
];

pub fn render(results: &Results) -> String {
    let (rings, unanswered) = (results.rings.len() as u64, results.unanswered.len() as u64);
    let mut text = family("rings", "Rings that answered.", count(rings));
    text += &family("rings_unanswered", "Rings that did not.", count(unanswered));
    let (mut rings, mut paths, mut peers, mut routes) = (vec![], vec![], vec![], vec![]);
    let mut carriers = vec![];
    for ring in &results.rings {
        // The group identifies a daemon, as a pid would change at every restart.
        let group = or_empty(ring.paths.first().map(|first| first.mcastaddr));
        let of_ring = vec![("group", group), ("ring", ring.ring.to_string())];
        for path in &ring.paths {
            paths.push((with(&of_ring, "path", path.path), path));
        }
        for peer in ring.peers() {
            let of_peer = with(&of_ring, "peer", peer.address);
            for route in &peer.paths {
                routes.push((with(&of_peer, "path", route.path), route));
            }
            peers.push((of_peer, peer));
        }
        carriers.extend(ring.beside_knet.iter().map(|it| (of_ring.clone(), it)));
        rings.push((of_ring, ring));
    }
    text += &families(&RING_METRICS, &rings);
    text += &families(&CARRIER_METRICS, &carriers);
    text += &families(&PATH_METRICS, &paths);
    text += &families(&PEER_METRICS, &peers);
    text + &families(&ROUTE_METRICS, &routes)
}

fn with(labels: &Labels, name: &'static str, value: impl ToString) -> Labels {
    [&labels[..], &[(name, value.to_string())]].concat()
}

/// Each metric for all subjects, with a subject's labels before those of its samples.
fn families<T>(metrics: &[Metric<T>], subjects: &[(Labels, &T)]) -> String {
    let of_metric = |&(name, help, samples): &Metric<T>| {
        let all = subjects.iter().flat_map(|(own, subject)| {
            let labelled = |(extra, value)| ([own.clone(), extra].concat(), value);
            samples(subject).into_iter().map(labelled)
        });
        family(name, help, all.collect())
    };
    metrics.iter().map(of_metric).collect()
}

fn family(name: &str, help: &str, samples: Samples) -> String {
    if samples.is_empty() {
        return String::new();
    }
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let mut text = format!("# HELP totemiba_{name} {help}\n# TYPE totemiba_{name} {kind}\n");
    for (labels, value) in samples {
        let pair = |(label, value): (_, String)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            format!("{label}=\"{}\"", value.replace('\n', r"\n"))
        };
        text += &match labels.into_iter().map(pair).collect::<Vec<_>>().join(",") {
            labels if labels.is_empty() => format!("totemiba_{name} {value}\n"),
            labels => format!("totemiba_{name}{{{labels}}} {value}\n"),
        };
    }
    text
}

fn one(value: f64) -> Samples {
    vec![(Vec::new(), value)]
}

fn count(value: u64) -> Samples {
    one(value as f64)
}

fn flag(value: bool) -> Samples {
    count(value.into())
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}
