//! The keys that have no effect on corosync 3, in the daemon's own words.

use totemiba::file_keys::{self, Transport};

use super::syntax::Section;
use crate::outcome::Problem;

/// Corosync's `ICMAP_KEYNAME_MAXLEN`. It refuses a file with a longer name.
const NAME_BYTES_MAX: usize = 255;

pub fn warnings<'a>(sections: impl Iterator<Item = &'a Section>, is_knet: bool) -> Vec<Problem> {
    let mut names = Vec::new();
    sections.for_each(|section| add_names(section, section.name.clone(), &mut names));
    let transport = match is_knet {
        true => Transport::Knet,
        false => Transport::Iba,
    };
    let warnings = file_keys::warnings(transport, names.iter().map(String::as_str));
    let problem = |text| Problem::new(text, "Correct it, or remove it.");
    warnings.into_iter().map(problem).collect()
}

/// Names the keys as cmap does, but for the nodes' numbers, which do not matter.
fn add_names(section: &Section, mut path: String, names: &mut Vec<String>) {
    match path.as_str() {
        "totem.interface" => {
            let link = section.number::<u8>("linknumber").ok().flatten();
            path += &format!(".{}", link.unwrap_or(0));
        }
        "nodelist.node" => path += ".0",
        _ if path.len() > NAME_BYTES_MAX => return,
        _ => {}
    }
    let entries = section.entries.iter();
    names.extend(entries.map(|entry| format!("{path}.{}", entry.key)));
    for inner in &section.sections {
        add_names(inner, format!("{path}.{}", inner.name), names);
    }
}
