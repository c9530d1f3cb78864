//! Our own settings: `totem.iba_*` in corosync.conf on corosync 3. Older hosts give a library no
//! way to read that file, so there the same keys are in [`FILE`].

use std::path::Path;
use std::{fs, io};

pub const FILE: &str = "/etc/corosync/totemiba.conf";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub pin_broadcast: bool,
}

struct Setting {
    key: &'static str,
    /// Fails with what the value should have been.
    apply: fn(&mut Settings, &str) -> Result<(), &'static str>,
}

const TABLE: [Setting; 1] = [Setting {
    key: "iba_pin_broadcast",
    apply: |settings, value| yes_or_no(value).map(|on| settings.pin_broadcast = on),
}];

impl Settings {
    /// Fails with a message that names the key and the fix.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let (key, value) = (key.trim(), unquote(value.trim()));
        let name = key.to_ascii_lowercase();
        let name = name.strip_prefix("totem.").unwrap_or(&name);
        let Some(setting) = TABLE.iter().find(|setting| setting.key == name) else {
            let known = TABLE.map(|setting| setting.key).join(", ");
            return Err(format!(
                "there is no setting {key:?}; the settings are: {known}"
            ));
        };
        (setting.apply)(self, value)
            .map_err(|expected| format!("{} is {value:?}, but must be {expected}", setting.key))
    }

    /// A missing file means the defaults.
    pub fn load(path: &Path) -> Result<Self, String> {
        match fs::read(path) {
            Ok(bytes) => {
                Self::parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    /// Lines of `key: value` or `key = value`, which may stand in a `totem { }` block as they do
    /// in corosync.conf. As there, the last of a repeated key counts.
    fn parse(bytes: &[u8]) -> Result<Self, String> {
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
            pair.ok_or_else(|| format!("expected `key: value`, found {line:?}"))
                .and_then(|(key, value)| settings.set(key, value))
                .map_err(|error| format!("line {number}: {error}"))?;
        }
        Ok(settings)
    }
}

fn unquote(value: &str) -> &str {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

fn yes_or_no(value: &str) -> Result<bool, &'static str> {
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
            ("", false),
            ("iba_pin_broadcast: yes", true),
            ("\u{FEFF}# pin\r\n\r\n  IBA_Pin_Broadcast = On \r\n", true),
            ("# pin\rtotem.iba_pin_broadcast:\t\"1\" # why\r", true),
            ("totem {\n\tiba_pin_broadcast: TRUE\n}\n", true),
            ("iba_pin_broadcast: yes\niba_pin_broadcast: off\n", false),
        ] {
            assert_eq!(
                Settings::parse(text.as_bytes()),
                Ok(Settings {
                    pin_broadcast: pinned
                }),
                "{text:?}"
            );
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_its_fix() {
        for (text, message) in [
            (
                "\r\niba_pin: yes",
                r#"line 2: there is no setting "iba_pin"; the settings are: iba_pin_broadcast"#,
            ),
            (
                "iba_pin_broadcast: maybe",
                r#"line 1: iba_pin_broadcast is "maybe", but must be yes or no"#,
            ),
            (
                "iba_pin_broadcast yes",
                r#"line 1: expected `key: value`, found "iba_pin_broadcast yes""#,
            ),
            ("i\0b\0a\0", "this is not plain text; save it as UTF-8"),
        ] {
            assert_eq!(Settings::parse(text.as_bytes()), Err(message.into()));
        }
    }

    #[test]
    fn only_a_missing_file_means_the_defaults() {
        assert_eq!(
            Settings::load(Path::new("/nonexistent/totemiba.conf")),
            Ok(Settings::default())
        );
        assert!(
            Settings::load(Path::new("/"))
                .unwrap_err()
                .starts_with("cannot read /: ")
        );
    }
}
