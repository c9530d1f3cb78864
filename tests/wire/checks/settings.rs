//! A settings file gives settings that are in range, or one printable line that says why not.

use totemiba::settings::AllSettings;

const KEYS: [&str; 11] = [
    "iba_dscp",
    "iba_multicast",
    "iba_service_level",
    "iba_alternate_addr",
    "iba_block_unlisted",
    "iba_failback_ms",
    "iba_large_frames",
    "iba_link_mode",
    "iba_mtu",
    "iba_pin_broadcast",
    "iba_protection",
];
const VALUES: [&str; 11] = [
    "af41", "auto", "15", "fd00::1", "no", "3600000", "'On'", "active", "512", "1", "require",
];
const OTHER_WORDS: [&str; 8] = [
    "totem {\n",
    "}\n",
    "totem.",
    "\u{FEFF}",
    "\r\n",
    " # ",
    ": ",
    "\n",
];

/// The input is tried as a file, and then with its upper bytes standing for words and lines.
pub fn check(input: &[u8]) -> bool {
    let mut spelt = Vec::new();
    for &byte in input {
        let index = usize::from(byte) % KEYS.len();
        match byte {
            ..0x80 => spelt.push(byte),
            0x80..0x90 => spelt.extend(KEYS[index].bytes()),
            0x90..0xA0 => spelt.extend(VALUES[index].bytes()),
            0xA0..0xC0 => spelt.extend(OTHER_WORDS[usize::from(byte % 8)].bytes()),
            0xC0.. => spelt.extend(format!("{}: {}\n", KEYS[index], VALUES[index]).bytes()),
        }
    }
    accepts(input) | accepts(&spelt)
}

fn accepts(file: &[u8]) -> bool {
    let result = AllSettings::parse(file);
    match &result {
        Ok(all) => {
            let (settings, options) = (&all.settings, all.options());
            assert!(options.dscp < Some(64) && options.service_level < Some(16));
            assert!([512, 1024, 2048, 4096].contains(&settings.mtu));
            assert!(settings.failback_delay.as_secs() <= 3600);
        }
        Err(message) => {
            // The host's log cuts a line at 1000 bytes, and the fix comes last.
            assert!(message.len() < 900, "{message}");
            assert!(!message.contains(char::is_control), "{message:?}");
        }
    }
    result.is_ok_and(|all| all != AllSettings::default())
}
