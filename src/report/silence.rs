//! The line for a path that reaches no peer: what it has tried, and the likely causes in order.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

/// Long enough for the nodes of a cluster to be started one after another.
pub(crate) const SILENCE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Silence {
    /// The listed peers, by what has come of the last SIDR request.
    pub refusing: u16,
    pub silent: u16,
    pub unroutable: u16,
    pub answering: u16,
    pub unasked: u16,
    /// The group, if the path is in it.
    pub group: Option<IpAddr>,
    pub is_ethernet: bool,
    pub has_second_link: bool,
    /// Whether multicast, or the other path, shows that some peer runs.
    pub is_any_running: bool,
    /// Whether protection has dropped frames meanwhile.
    pub has_refused_frames: bool,
}

impl Silence {
    fn causes(&self) -> impl Iterator<Item = &'static str> {
        let is_lost = self.silent + self.answering + self.unasked > 0;
        let is_lost_on_roce = is_lost && self.is_ethernet;
        // Strict reverse-path filtering drops ARP itself, so that no route is found.
        let may_be_arp =
            self.is_ethernet && self.has_second_link && (is_lost || self.unroutable > 0);
        let arp = "two links share a subnet, and need arp_ignore=1, arp_announce=2 and rp_filter=2";
        let causes = [
            (self.has_refused_frames, "the authkeys or protection differ"),
            (
                self.refusing > 0,
                "corosync does not use RDMA there, or has another mcastport",
            ),
            (may_be_arp && self.is_any_running, arp),
            (
                self.unroutable + self.unasked > 0 && !self.is_any_running,
                "the peers are down",
            ),
            (
                self.unroutable > 0,
                "their addresses are wrong, or on another VLAN or partition",
            ),
            (is_lost_on_roce, "a firewall blocks RoCE's UDP port 4791"),
            (
                is_lost_on_roce,
                "an address is on a bridge, and the RDMA device on its port",
            ),
            (may_be_arp && !self.is_any_running, arp),
            (
                !self.is_ethernet && (is_lost || self.unroutable > 0),
                "the subnet manager or a switch has failed",
            ),
        ];
        causes.into_iter().filter_map(|it| it.0.then_some(it.1))
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let results = [
            (self.refusing, "refused"),
            (self.silent, "silent"),
            (self.unroutable, "without a route"),
            (self.answering, "answered"),
            (self.unasked, "not asked"),
        ];
        let results = results.iter().filter(|it| it.0 > 0);
        let results = Vec::from_iter(results.map(|(count, result)| format!("{count} {result}")));
        let how = if self.is_any_running { " answer" } else { "" };
        let group = self.group.map(|it| format!("group {it} and "));
        write!(
            f,
            "this node has heard none of its listed peers{how} for {} s. It has tried {}SIDR ({}). \
             Likely causes: {}. Run totemiba-ctl check on every node",
            SILENCE_TIME.as_secs(),
            group.unwrap_or_default(),
            results.join(", "),
            Vec::from_iter(self.causes()).join("; ")
        )
    }
}
