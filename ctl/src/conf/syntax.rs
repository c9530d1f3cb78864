//! The sections and keys of corosync.conf.
//!
//! The parser is as literal as corosync's, or `check` would pass a file that the daemon refuses.
//! There are no quotes and no trailing comments, and case matters.

use std::str::FromStr;

use totemiba::wire::totem::Dialect;

use crate::outcome::Problem;

const LINE_BYTES_MAX: usize = 510;
const LINES_MAX: usize = 100_000;
const DEPTH_MAX: usize = 128;
const BLANKS: [char; 2] = [' ', '\t'];

#[derive(Default)]
pub struct Section {
    pub name: String,
    pub entries: Vec<Entry>,
    pub sections: Vec<Section>,
}

pub struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

impl Section {
    /// Parses the file, and adds to `ignored` the lines that old corosync versions skip.
    pub fn parse(
        bytes: &[u8],
        dialect: Dialect,
        ignored: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        check_encoding(bytes)?;
        let (mut section, mut outer) = (Self::default(), Vec::new());
        for (number, raw) in (1..).zip(bytes.split(|&byte| byte == b'\n')) {
            let fault =
                |detail: &str, remedy| Problem::new(format!("line {number}: {detail}"), remedy);
            if raw.len() > LINE_BYTES_MAX {
                return Err(fault("it is over 510 bytes long", "Shorten it."));
            }
            if number > LINES_MAX && !raw.is_empty() {
                return Err(fault("the limit is 100000 lines", "Shorten the file."));
            }
            let text = String::from_utf8_lossy(raw.strip_suffix(b"\r").unwrap_or(raw));
            let line = text.trim_matches(BLANKS);
            let strict = dialect == Dialect::V3;
            if line.is_empty() || line.starts_with('#') {
                continue;
            } else if let Some(odd) = line.chars().find(is_invisible) {
                let detail = format!("it has the invisible character {}", odd.escape_unicode());
                return Err(fault(&detail, "Type the line again with plain spaces."));
            } else if let Some((name, rest)) = line.split_once('{') {
                let name = trim_name(name);
                if name.is_empty() || (strict && !rest.is_empty()) {
                    let detail = format!("{line:?} does not open a section");
                    return Err(fault(&detail, "Write `name {` on a line of its own."));
                }
                if outer.len() == DEPTH_MAX {
                    return Err(fault("sections nest too deeply", "Close each with `}`."));
                }
                let inner = Self {
                    name: name.into(),
                    ..Self::default()
                };
                outer.push(std::mem::replace(&mut section, inner));
            } else if let Some((key, value)) = line.split_once(':') {
                section.entries.push(Entry {
                    line: number,
                    key: trim_name(key).into(),
                    value: value.trim_matches(BLANKS).into(),
                });
            } else if line == "}" || (!strict && line.contains('}')) {
                let parent = outer.pop();
                let parent = parent.ok_or(fault("`}` closes no section", "Remove it."))?;
                let closed = std::mem::replace(&mut section, parent);
                section.sections.push(closed);
            } else {
                let detail = format!("corosync does not understand {line:?}");
                let problem = fault(
                    &detail,
                    "Write `key: value`, `name {` or `}`, one to a line.",
                );
                if strict {
                    return Err(problem);
                }
                ignored.push(problem);
            }
        }
        if !outer.is_empty() {
            let detail = format!("the section {:?} is never closed", section.name);
            return Err(Problem::new(detail, "Add the missing `}`."));
        }
        Ok(section)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.sections.iter().filter(move |each| each.name == name)
    }

    /// Removes all sections of this name, and returns them merged.
    pub fn take(&mut self, name: &str) -> Option<Self> {
        let named = self.sections.extract_if(.., |each| each.name == name);
        named.reduce(|mut first, next| {
            first.entries.extend(next.entries);
            first.sections.extend(next.sections);
            first
        })
    }

    /// Looks up a key. If it is repeated, the last entry counts.
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.key == key)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|entry| entry.value.as_str())
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, Problem> {
        let parse = |entry: &Entry| {
            let number = entry.value.parse();
            number.map_err(|_| entry.refuse("a whole number that is in range"))
        };
        self.get(key).map(parse).transpose()
    }
}

impl Entry {
    pub fn refuse(&self, expected: &str) -> Problem {
        let Self { line, key, value } = self;
        let hint = if value.contains(['#', '"', '\'']) {
            ", without quotes or a comment after it"
        } else {
            ""
        };
        Problem::new(
            format!("line {line}: {key} is {value:?}"),
            format!("Set it to {expected}{hint}."),
        )
    }
}

fn check_encoding(bytes: &[u8]) -> Result<(), Problem> {
    let detail = if bytes.contains(&0) {
        "this is not plain text"
    } else if bytes.starts_with("\u{FEFF}".as_bytes()) {
        "the file starts with a byte-order mark, which corosync takes for text"
    } else if bytes.contains(&b'\r') && !bytes.contains(&b'\n') {
        "the lines end in carriage returns alone, so corosync sees only one"
    } else {
        return Ok(());
    };
    let remedy = "Save it as UTF-8, with no byte-order mark and with Unix line ends.";
    Err(Problem::new(detail, remedy))
}

/// Whether a character is invisible, as some are in text pasted from a web page.
fn is_invisible(character: &char) -> bool {
    let is_space = character.is_whitespace() || matches!(character, '\u{200B}' | '\u{FEFF}');
    is_space && !BLANKS.contains(character)
}

fn trim_name(name: &str) -> &str {
    name.trim_end_matches([' ', '\t', ':'])
}
