//! totemiba-ctl is no library, so its parsers are compiled here once more.

#[path = "../../ctl/src/ping/message.rs"]
mod message;
#[allow(dead_code, reason = "only the parser is wanted")]
#[path = "../../ctl/src/conf/syntax.rs"]
mod syntax;

use totemiba::wire::totem::Dialect;

use self::message::Message;
use self::syntax::Section;

/// What is decoded encodes to the same bytes.
pub fn ping(input: &[u8]) {
    let magic = &message::greeting(0)[..8];
    for bytes in [input, &[magic, input].concat()] {
        if let Some(decoded) = Message::decode(bytes) {
            assert!(bytes.starts_with(&decoded.encode()));
        }
        if let Some(mtu) = message::greeting_mtu(bytes) {
            assert!(bytes.starts_with(&message::greeting(mtu)));
        }
    }
}

/// Each entry is on the line that it names, and no complaint can garble a terminal.
pub fn corosync_conf(input: &[u8]) {
    for file in [input, &[b"totem {\n", input, b"\n}"].concat()] {
        let lines: Vec<_> = file.split(|&byte| byte == b'\n').collect();
        for dialect in [Dialect::V2, Dialect::V3] {
            let mut problems = Vec::new();
            match Section::parse(file, dialect, &mut problems) {
                Ok(mut root) => {
                    let totem = root.take("totem").unwrap_or_default();
                    assert!(root.all("totem").next().is_none());
                    for entry in root.entries.iter().chain(&totem.entries) {
                        let line = String::from_utf8_lossy(lines[entry.line - 1]);
                        assert!(line.contains(&entry.key) && line.contains(&entry.value));
                    }
                    problems.extend(totem.number::<u16>("netmtu").err());
                }
                Err(problem) => problems.push(problem),
            }
            for text in problems.iter().map(ToString::to_string) {
                assert!(!text.contains(char::is_control), "{text:?}");
            }
        }
    }
}
