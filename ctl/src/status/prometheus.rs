//! The status in Prometheus's text format. Dashboards rely on these names and labels.

use super::Results;
use super::ring::{Health, Path, Ring};

/// Each series' extra labels, and its value.
type Samples = Vec<(Vec<(&'static str, String)>, f64)>;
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
    ("healthy", "Whether every path is sound.", |ring| {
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

const PATH_METRICS: [Metric<Path>; 13] = [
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

pub fn render(results: &Results) -> String {
    let (rings, unanswered) = (results.rings.len() as u64, results.unanswered.len() as u64);
    let mut text = family("rings", "Rings that answered.", count(rings));
    text += &family("rings_unanswered", "Rings that did not.", count(unanswered));
    for (name, help, samples) in RING_METRICS {
        let of_ring = |ring| labelled(ring, None, samples(ring));
        text += &family(name, help, results.rings.iter().flat_map(of_ring).collect());
    }
    for (name, help, samples) in PATH_METRICS {
        let all = results.rings.iter().flat_map(|ring| {
            let of_path = move |path| labelled(ring, Some(path), samples(path));
            ring.paths.iter().flat_map(of_path)
        });
        text += &family(name, help, all.collect());
    }
    text
}

/// Labels the samples. The group identifies a daemon, as a pid would change at every restart.
fn labelled(ring: &Ring, path: Option<&Path>, mut samples: Samples) -> Samples {
    let group = or_empty(ring.paths.first().map(|first| first.mcastaddr));
    let mut own = vec![("group", group), ("ring", ring.ring.to_string())];
    own.extend(path.map(|path| ("path", path.path.to_string())));
    for (labels, _) in &mut samples {
        labels.splice(..0, own.clone());
    }
    samples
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
