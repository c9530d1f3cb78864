//! Our own settings: `totem.iba_*` in corosync.conf on corosync 3. Older hosts give a library no
//! way to read that file, so there the same keys are in [`FILE`].

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use super::options::{Multicast, Options};
use super::ring::LinkMode;
use super::{dscp, file};
use crate::wire::seal::Protection;

pub const FILE: &str = "/etc/corosync/totemiba.conf";

/// The longest [`FILE`] that is read. Real ones have a few lines.
pub const FILE_BYTES_MAX: usize = 1 << 20;

/// Corosync 3's own key for the DSCP, which `iba_dscp` overrides.
pub const IP_DSCP: &str = "ip_dscp";

/// The keys under which the glue passes the priorities of links 0 and 1.
const LINK_PRIORITIES: [&str; 2] = [
    "interface.0.knet_link_priority",
    "interface.1.knet_link_priority",
];

/// The value of every key. Callers build [`Settings`] field by field, so later keys are beside it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllSettings {
    pub settings: Settings,
    options: Options,
    ip_dscp: Option<u8>,
    link_priorities: [u8; 2],
}

/// A field that is `None` leaves the choice to the host's version and configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub alternate_addr: Option<IpAddr>,
    pub block_unlisted: Option<bool>,
    pub failback_delay: Duration,
    pub large_frames: Option<bool>,
    pub link_mode: Option<LinkMode>,
    pub mtu: u16,
    pub pin_broadcast: bool,
    pub protection: Option<Protection>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            alternate_addr: None,
            block_unlisted: None,
            failback_delay: Duration::from_secs(2),
            large_frames: None,
            link_mode: None,
            mtu: 4096,
            pin_broadcast: true,
            protection: None,
        }
    }
}

/// A parsed value, or a description of the valid values.
type Parsed<T> = Result<T, &'static str>;

struct Setting {
    key: &'static str,
    apply: fn(&mut AllSettings, &str) -> Parsed<()>,
    differs: fn(&AllSettings, &AllSettings) -> bool,
}

macro_rules! setting {
    ($key:literal, $part:ident.$field:ident, $parse:expr) => {
        Setting {
            key: $key,
            apply: |all, value| $parse(value).map(|value| all.$part.$field = value.into()),
            differs: |one, other| one.$part.$field != other.$part.$field,
        }
    };
}

const TABLE: [Setting; 12] = [
    setting!("iba_alternate_addr", settings.alternate_addr, address),
    setting!("iba_block_unlisted", settings.block_unlisted, yes_or_no),
    setting!("iba_dscp", options.dscp, dscp::parse),
    setting!("iba_failback_ms", settings.failback_delay, milliseconds),
    setting!("iba_large_frames", settings.large_frames, yes_or_no),
    setting!("iba_link", options.knet_link, knet_link),
    setting!("iba_link_mode", settings.link_mode, link_mode),
    setting!("iba_mtu", settings.mtu, mtu),
    setting!("iba_multicast", options.multicast, multicast),
    setting!("iba_pin_broadcast", settings.pin_broadcast, yes_or_no),
    setting!("iba_protection", settings.protection, protection),
    setting!("iba_service_level", options.service_level, service_level),
];

/// Our keys, in alphabetical order.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|setting| setting.key)
}

/// These do as [`AllSettings`] does. They check the keys that have no field here, and drop them.
impl Settings {
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let mut all = AllSettings::with(self);
        all.set(key, value)?;
        *self = all.settings;
        Ok(())
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'static str> + 'a {
        let [one, other] = [self, other].map(AllSettings::with);
        one.differences(&other).into_iter()
    }

    pub fn load(path: &Path) -> Result<Self, String> {
        AllSettings::load(path).map(|all| all.settings)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        AllSettings::parse(bytes).map(|all| all.settings)
    }
}

impl AllSettings {
    fn with(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            ..Self::default()
        }
    }

    /// The options in force. To corosync, an `ip_dscp` of 0 means that none is set.
    pub fn options(&self) -> Options {
        let by_host = self.ip_dscp.filter(|&dscp| dscp != 0);
        // To corosync, a priority of 0 means the default of 1.
        let [first, second] = self.link_priorities.map(|priority| priority.max(1));
        Options {
            dscp: self.options.dscp.or(by_host),
            preferred_path: u8::from(second > first),
            ..self.options
        }
    }

    /// Takes the `knet_link_priority` of links 0 and 1, for `transport: iba` with both links.
    pub fn set_link_priorities(&mut self, priorities: [u8; 2]) {
        self.link_priorities = priorities;
    }

    /// As [`Self::set`], for a key of corosync 3's `totem` section. That may be [`IP_DSCP`], or a
    /// link's priority, as in `interface.1.knet_link_priority`.
    pub fn set_from_host(&mut self, key: &str, value: &str) -> Result<(), String> {
        if let Some(link) = LINK_PRIORITIES.iter().position(|&it| it == key) {
            let wrong = |_| refusal("knet_link_priority", value, "a number from 0 to 255");
            self.link_priorities[link] = value.parse().map_err(wrong)?;
            return Ok(());
        }
        if key != IP_DSCP {
            return self.set(key, value);
        }
        let dscp = dscp::parse_hosts(unquote(value.trim()));
        self.ip_dscp = Some(dscp.map_err(|expected| refusal(IP_DSCP, value, expected))?);
        Ok(())
    }

    /// Fails with a message that names the key and the fix.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (key, value) = (key.trim(), unquote(value.trim()));
        let name = key.to_ascii_lowercase();
        let name = name.strip_prefix("totem.").unwrap_or(&name);
        let Some(setting) = TABLE.iter().find(|setting| setting.key == name) else {
            let known = TABLE.map(|setting| setting.key).join(", ");
            return Err(format!(
                "there is no setting {}; the settings are: {known}",
                quoted(key)
            ));
        };
        (setting.apply)(self, value).map_err(|expected| refusal(setting.key, value, expected))
    }

    /// The keys whose values differ in `new`, and that only a restart applies.
    pub fn differences(&self, new: &Self) -> Vec<&'static str> {
        let ours = TABLE.iter().filter(|setting| (setting.differs)(self, new));
        let hosts =
            new.options.dscp.is_none() && self.ip_dscp.unwrap_or(0) != new.ip_dscp.unwrap_or(0);
        ours.map(|setting| setting.key)
            .chain(hosts.then_some(IP_DSCP))
            .collect()
    }

    /// A missing file means the defaults. A dangling link fails, lest it turn protection off.
    pub fn load(path: &Path) -> Result<Self, String> {
        match file::read(path, FILE_BYTES_MAX) {
            Ok(bytes) => {
                Self::parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                Ok(Self::default())
            }
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    /// Parses lines of `key: value` or `key = value`, which may stand in a `totem { }` block. As in
    /// corosync.conf, the last of a repeated key counts.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.contains(&0) {
            return Err("this is not plain text; save it as UTF-8".into());
        }
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        let mut settings = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{FEFF}').split(['\n', '\r'])) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let opens_block = line
                .strip_suffix('{')
                .is_some_and(|name| name.trim() == "totem");
            if line.is_empty() || line == "}" || opens_block {
                continue;
            }
            let pair = line.split_once([':', '=']);
            pair.ok_or_else(|| format!("expected `key: value`, found {}", quoted(line)))
                .and_then(|(key, value)| settings.set(key, value))
                .map_err(|error| format!("line {number}: {error}"))?;
        }
        Ok(settings)
    }
}

pub(super) fn refusal(key: &str, value: &str, expected: &str) -> String {
    format!("{key} is {}, but must be {expected}", quoted(value))
}

/// Quotes at most 50 characters, or the host's log would cut off the fix that follows.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(50) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn unquote(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

/// Reads the `mcastaddr` of a knet link, which the host does not do at a reload.
pub fn mcastaddr(value: &str) -> Result<IpAddr, String> {
    let expected = "an address in numbers, such as 239.192.0.1";
    value
        .parse()
        .map_err(|_| refusal("mcastaddr", value, expected))
}

fn address(value: &str) -> Parsed<IpAddr> {
    value
        .parse()
        .map_err(|_| "an IP address or a network's, such as 10.0.1.0")
}

fn milliseconds(value: &str) -> Parsed<Duration> {
    let ms = value.parse().ok().filter(|&ms| ms <= 3_600_000);
    ms.map(Duration::from_millis)
        .ok_or("a number of milliseconds from 0 to 3600000")
}

pub(crate) fn link_mode(value: &str) -> Parsed<LinkMode> {
    match value.to_ascii_lowercase().as_str() {
        "passive" => Ok(LinkMode::Passive),
        "active" => Ok(LinkMode::Active),
        _ => Err("passive or active"),
    }
}

fn knet_link(value: &str) -> Parsed<u8> {
    let link = value.parse().ok().filter(|&link| link <= 7);
    link.ok_or("the number of a knet link, from 0 to 7")
}

fn mtu(value: &str) -> Parsed<u16> {
    value
        .parse()
        .ok()
        .filter(|mtu| [512, 1024, 2048, 4096].contains(mtu))
        .ok_or("512, 1024, 2048 or 4096")
}

fn multicast(value: &str) -> Parsed<Multicast> {
    match yes_or_no(value) {
        Ok(true) => Ok(Multicast::Yes),
        Ok(false) => Ok(Multicast::No),
        Err(_) if value.eq_ignore_ascii_case("auto") => Ok(Multicast::Auto),
        Err(_) => Err("auto, no or yes"),
    }
}

fn service_level(value: &str) -> Parsed<u8> {
    let level = value.parse().ok().filter(|&level| level <= 15);
    level.ok_or("a number from 0 to 15")
}

fn protection(value: &str) -> Parsed<Protection> {
    let named = Protection::ALL
        .into_iter()
        .find(|level| level.name().eq_ignore_ascii_case(value));
    let switched = yes_or_no(value).map(|on| {
        if on {
            Protection::Require
        } else {
            Protection::Off
        }
    });
    named
        .or(switched.ok())
        .ok_or("off, accept, send or require")
}

fn yes_or_no(value: &str) -> Parsed<bool> {
    match value.to_ascii_lowercase().as_str() {
        "yes" | "on" | "true" | "1" => Ok(true),
        "no" | "off" | "false" | "0" => Ok(false),
        _ => Err("yes or no"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        for (text, pinned) in [
            ("", true),
            ("iba_pin_broadcast: no", false),
            ("\u{FEFF}# pin\r\n\r\n  IBA_Pin_Broadcast = Off \r\n", false),
            ("# pin\rtotem.iba_pin_broadcast:\t\"0\" # why\r", false),
            ("totem {\n\tiba_pin_broadcast: FALSE\n}\n", false),
            ("iba_pin_broadcast: no\niba_pin_broadcast: On\n", true),
        ] {
            assert_eq!(
                Settings::parse(text.as_bytes()),
                Ok(Settings {
                    pin_broadcast: pinned,
                    ..Settings::default()
                }),
                "{text:?}"
            );
        }
    }

    #[test]
    fn every_key_reaches_its_field() {
        let text = "iba_alternate_addr: fd00::7\niba_block_unlisted: no\niba_failback_ms: 100\n\
                    iba_large_frames: yes\niba_link_mode: Active\niba_mtu: 1024\n\
                    iba_pin_broadcast: no\niba_protection: Send\n\
                    iba_multicast: Off\niba_dscp: AF41\niba_service_level: 15\niba_link: 7";
        let expected = Settings {
            alternate_addr: "fd00::7".parse().ok(),
            block_unlisted: Some(false),
            failback_delay: Duration::from_millis(100),
            large_frames: Some(true),
            link_mode: Some(LinkMode::Active),
            mtu: 1024,
            pin_broadcast: false,
            protection: Some(Protection::Send),
        };
        assert_eq!(Settings::parse(text.as_bytes()).as_ref(), Ok(&expected));
        let all = AllSettings::parse(text.as_bytes()).unwrap();
        let options = Options {
            multicast: Multicast::No,
            dscp: Some(34),
            service_level: Some(15),
            knet_link: Some(7),
            preferred_path: 0,
        };
        assert_eq!(all.options(), options);
        assert_eq!(
            all.differences(&AllSettings::default()),
            TABLE.map(|setting| setting.key)
        );
    }

    fn from_host(keys: &[(&str, &str)]) -> AllSettings {
        let mut all = AllSettings::default();
        for (key, value) in keys {
            all.set_from_host(key, value).unwrap();
        }
        all
    }

    #[test]
    fn the_hosts_dscp_counts_unless_ours_is_set() {
        let dscp = |keys| from_host(keys).options().dscp;
        assert_eq!(dscp(&[("ip_dscp", "cs6")]), Some(48));
        assert_eq!(dscp(&[("ip_dscp", "0")]), None);
        assert_eq!(dscp(&[("iba_dscp", "0"), ("ip_dscp", "cs6")]), Some(0));
        let error = AllSettings::default().set_from_host("ip_dscp", "64");
        assert!(error.unwrap_err().starts_with(r#"ip_dscp is "64", but"#));
    }

    #[test]
    fn the_hosts_dscp_differs_only_if_it_would_take_effect() {
        let differences = |old, new| from_host(old).differences(&from_host(new));
        let (cs6, ef, ours) = (("ip_dscp", "cs6"), ("ip_dscp", "ef"), ("iba_dscp", "8"));
        let (only_cs6, only_ef) = ([cs6], [ef]);
        assert_eq!(differences(&only_cs6, &only_ef), ["ip_dscp"]);
        assert_eq!(differences(&[], &only_ef), ["ip_dscp"]);
        assert!(differences(&only_cs6, &[("ip_dscp", "48")]).is_empty());
        assert_eq!(differences(&only_cs6, &[]), ["ip_dscp"]);
        let [old, new] = [[ours, cs6], [ours, ef]];
        assert!(differences(&old, &new).is_empty());
    }

    #[test]
    fn link_1_is_preferred_only_with_the_higher_priority() {
        for (priorities, path) in [([1, 2], 1), ([5, 5], 0), ([20, 5], 0), ([0, 1], 0)] {
            let [first, second] = priorities.map(|it: u8| it.to_string());
            let all = from_host(&[(LINK_PRIORITIES[0], &first), (LINK_PRIORITIES[1], &second)]);
            assert_eq!(all.options().preferred_path, path, "{priorities:?}");
            assert!(all.differences(&AllSettings::default()).is_empty());
            let mut direct = AllSettings::default();
            direct.set_link_priorities(priorities);
            assert_eq!(direct, all);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_its_fix() {
        for (text, message) in [
            (
                "\r\niba_pin: yes",
                r#"line 2: there is no setting "iba_pin"; the settings are: iba_alternate_addr, "#,
            ),
            (
                "iba_pin_broadcast: maybe",
                r#"line 1: iba_pin_broadcast is "maybe", but must be yes or no"#,
            ),
            (
                "iba_pin_broadcast yes",
                r#"line 1: expected `key: value`, found "iba_pin_broadcast yes""#,
            ),
            (
                "iba_mtu: 1500",
                r#"line 1: iba_mtu is "1500", but must be 512, 1024, 2048 or 4096"#,
            ),
            (
                "iba_failback_ms: 2s",
                r#"line 1: iba_failback_ms is "2s", but must be a number of milli"#,
            ),
            (
                "iba_alternate_addr: ib1",
                r#"line 1: iba_alternate_addr is "ib1", but must be an IP address"#,
            ),
            (
                "iba_multicast: never",
                r#"line 1: iba_multicast is "never", but must be auto, no or yes"#,
            ),
            (
                "iba_service_level: 16",
                r#"line 1: iba_service_level is "16", but must be a number from 0 to 15"#,
            ),
            (
                "iba_link: ib0",
                r#"line 1: iba_link is "ib0", but must be the number of a knet link"#,
            ),
            (
                "iba_link: 8",
                r#"line 1: iba_link is "8", but must be the number of a knet link"#,
            ),
            ("i\0b\0a\0", "this is not plain text; save it as UTF-8"),
        ] {
            let error = Settings::parse(text.as_bytes()).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn a_long_value_leaves_room_for_the_fix() {
        let error = Settings::default().set("iba_mtu", &"é".repeat(2000));
        let shown = "é".repeat(50);
        let expected = format!("iba_mtu is \"{shown}\"..., but must be 512, 1024, 2048 or 4096");
        assert_eq!(error, Err(expected));
    }

    #[test]
    fn a_link_to_a_missing_file_is_refused() {
        let link = std::env::temp_dir().join(format!("totemiba-link-{}", std::process::id()));
        std::os::unix::fs::symlink("/nonexistent/totemiba.conf", &link).unwrap();
        let loaded = Settings::load(&link);
        std::fs::remove_file(&link).unwrap();
        assert!(loaded.unwrap_err().starts_with("cannot read "));
    }

    #[test]
    fn only_a_missing_file_means_the_defaults() {
        let missing = Settings::load(Path::new("/nonexistent/totemiba.conf"));
        assert_eq!(missing, Ok(Settings::default()));
        let error = Settings::load(Path::new("/")).unwrap_err();
        assert!(error.starts_with("cannot read /: "));
        let error = Settings::load(Path::new("/dev/zero")).unwrap_err();
        assert!(error.ends_with("and not a file"));
        let error = Settings::load(&std::env::current_exe().unwrap()).unwrap_err();
        assert!(error.ends_with("longer than the limit of 1048576 bytes"));
    }
}
