//! Holds the keys of a corosync.conf, under the names that cmap gives them, against
//! [the table](super::keys::TABLE).

use std::collections::BTreeMap;

use super::keys::{self, Rule, Section, reload_refusal};
use super::settings::{self, quoted};

/// Corosync's `INTERFACE_MAX`.
const LINKS_MAX: u32 = 8;
/// Link 0's default `mcastport`. Each further link adds one.
const DEFAULT_PORT: u32 = 5405;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Iba,
    /// knet, with or without RDMA beside it.
    Knet,
}

/// One warning for each key that has no effect. `names` are those of the whole file, as cmap has
/// them: `totem.knet_mtu`, `totem.interface.0.ttl`, `nodelist.node.2.name`. Corosync's parser gives
/// no link number to a key that it does not know, as in `totem.interface.ringnumber`.
pub fn warnings<'a>(transport: Transport, names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let keys = names.into_iter().map(|name| (name.into(), String::new()));
    FileKeys(keys.collect()).warnings(transport, None)
}

/// The values of a file's keys.
pub(crate) struct FileKeys(pub BTreeMap<String, String>);

/// The parts of a key's name.
#[derive(Clone, Copy)]
struct Name<'a> {
    /// `None` for a key of `nodelist` that is in no `node`.
    section: Option<Section>,
    /// The number of an `interface` block's link, or of the link that a node's address is for.
    link: Option<u32>,
    key: &'a str,
}

impl<'a> Name<'a> {
    /// `None` outside the sections that concern the transport.
    fn parse(path: &'a str) -> Option<Self> {
        let numbered = |rest: &'a str| {
            let (number, key) = rest.split_once('.')?;
            Some((number.parse::<u32>().ok()?, key))
        };
        let (section, link, key) = if let Some(rest) = path.strip_prefix("totem.interface.") {
            let (link, key) = numbered(rest).unzip();
            let key = key.unwrap_or(rest);
            let is_member = key.starts_with("member.");
            let key = if is_member { "member" } else { key };
            (Some(Section::Interface), link, key)
        } else if let Some(rest) = path.strip_prefix("nodelist.node.") {
            let key = numbered(rest).map_or(rest, |(_, key)| key);
            let digits = key
                .strip_prefix("ring")
                .and_then(|it| it.strip_suffix("_addr"));
            let link = digits.and_then(|digits| digits.parse().ok());
            (
                Some(Section::Node),
                link,
                link.map_or(key, |_| "ringX_addr"),
            )
        } else {
            match path.split_once('.')? {
                ("totem", key) => (Some(Section::Totem), None, key),
                ("nozzle", key) => (Some(Section::Nozzle), None, key),
                ("nodelist", key) => (None, None, key),
                _ => return None,
            }
        };
        Some(Self { section, link, key })
    }

    fn rule(self) -> Option<Rule> {
        Some(keys::find(self.section?, self.key)?.rule)
    }

    /// Whether the library is given the key, and so refuses it if it is misspelt.
    fn is_our_setting(self) -> bool {
        self.section == Some(Section::Totem) && self.key.starts_with("iba_")
    }

    /// The fix, if the key was meant as one of our settings.
    fn meant_as_ours(self) -> Option<String> {
        let last = self.key.rsplit('.').next()?;
        let name = last.to_ascii_lowercase().replace('-', "_");
        if settings::names().any(|known| known == name) {
            return Some(format!("write it as {name}, directly in the totem section"));
        }
        name.starts_with("iba_")
            .then(|| "totemiba has no such setting".into())
    }
}

impl FileKeys {
    fn entries(&self) -> impl Iterator<Item = (Name<'_>, &str)> {
        let entries = self.0.iter();
        entries.filter_map(|(path, value)| Some((Name::parse(path)?, value.as_str())))
    }

    fn value(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(String::as_str)
    }

    /// The links on which a node has an address.
    fn links(&self) -> Vec<u32> {
        let of_nodes = self
            .entries()
            .filter(|it| it.0.section == Some(Section::Node));
        of_nodes.filter_map(|(name, _)| name.link).collect()
    }

    /// The warnings at start, or those that a reload adds to what `running` drew.
    pub fn warnings(&self, transport: Transport, running: Option<&Self>) -> Vec<String> {
        let mut warnings = self.without_effect(transport, running.is_some());
        if let Some(running) = running {
            let given = running.without_effect(transport, true);
            warnings.retain(|warning| given.binary_search(warning).is_err());
            warnings.extend(
                self.moved_port(running)
                    .filter(|_| transport == Transport::Knet),
            );
        }
        warnings
    }

    /// In alphabetical order.
    fn without_effect(&self, transport: Transport, is_reload: bool) -> Vec<String> {
        let links = self.links();
        let warning = |name: Name| {
            let why = match (name.rule(), name.meant_as_ours()) {
                _ if name.is_our_setting() => return None,
                (None, Some(fix)) => fix,
                _ if transport == Transport::Knet => return None,
                (None, None) => "corosync has no such key".into(),
                (Some(Rule::Ignored(why)), _) if name.section == Some(Section::Nozzle) => {
                    return Some(format!("the nozzle section has no effect: {why}"));
                }
                (Some(Rule::Ignored(why)), _) => why.into(),
                (Some(Rule::Superseded), _) if is_reload => "the nodelist takes its place".into(),
                (Some(_), _) => {
                    let link = name.link.filter(|link| !links.contains(link))?;
                    return Some(format!(
                        "the interface section of link {link} has no effect: no node has a \
                         ring{link}_addr"
                    ));
                }
            };
            let (key, section) = (
                quoted(name.key),
                name.section.map_or("nodelist", Section::name),
            );
            Some(format!(
                "{key} in the {section} section has no effect: {why}"
            ))
        };
        let mut warnings = Vec::from_iter(self.entries().filter_map(|(name, _)| warning(name)));
        warnings.sort();
        warnings.dedup();
        warnings
    }

    /// RDMA follows a new `mcastport`, while knet's running links keep the old one.
    fn moved_port(&self, running: &Self) -> Option<String> {
        let mut settings = settings::AllSettings::default();
        settings
            .set("iba_link", self.value("totem.iba_link")?)
            .ok()?;
        let link = u32::from(settings.options().knet_link?);
        let [old, new] = [running, self].map(|file| {
            let port = file.value(&format!("totem.interface.{link}.mcastport"));
            let port = port.and_then(|port| port.parse().ok());
            port.filter(|&port| port != 0)
                .unwrap_or(DEFAULT_PORT + link)
        });
        (old != new && running.links().contains(&link)).then(|| {
            format!(
                "the reload changes link {link}'s mcastport from {old} to {new}, but knet's running \
                 links keep their port, so a restarted node will not meet the others on this link: \
                 undo that, or remove the link and add it again"
            )
        })
    }

    /// With `transport: iba`, refuses what cannot work, and changes that the parsed configuration
    /// does not show.
    pub fn check(&self, running: Option<&Self>) -> Result<(), String> {
        let links = self.links();
        for (name, value) in self.entries() {
            if let Some(Rule::Unsupported(is_idle)) = name.rule()
                && name.link.is_some_and(|link| links.contains(&link))
                && !is_idle(value)
            {
                let (key, value) = (name.key, quoted(value));
                return Err(format!(
                    "{key} is {value}, but transport: iba does not support that: do not set {key}"
                ));
            }
        }
        let Some(running) = running else {
            return Ok(());
        };
        self.entries().try_for_each(check_as_at_start)?;
        let changed = keys::TABLE.iter().filter_map(|row| {
            let (Rule::FixedText(default), &[key]) = (row.rule, row.names) else {
                return None;
            };
            let path = format!("{}.{key}", row.section.name());
            let [old, new] = [running, self].map(|file| file.value(&path).unwrap_or(default));
            (old != new).then_some(key)
        });
        match Vec::from_iter(changed).as_slice() {
            [] => Ok(()),
            keys => Err(reload_refusal(keys)),
        }
    }
}

/// Corosync checks these values at start, but lets a reload pass that would stop the next one.
fn check_as_at_start((name, value): (Name, &str)) -> Result<(), String> {
    let valid: &[&str] = match (name.section, name.key) {
        (Some(Section::Totem), "link_mode") => &["passive", "active", "rr"],
        (Some(Section::Interface), "knet_transport") => &["udp", "sctp"],
        _ => &[value],
    };
    if !valid.contains(&value) {
        return Err(settings::refusal(name.key, value, &valid[..2].join(" or ")));
    }
    match name.link {
        Some(link @ LINKS_MAX..) => Err(format!("there is no link {link}: use links 0 and 1")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
