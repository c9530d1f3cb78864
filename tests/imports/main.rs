//! The library's imports point one way.

mod source;

use std::collections::BTreeSet;
use std::path::Path;

use source::Name;

/// Folders that still have a circle.
const EXCEPTIONS: &[&str] = &[];

fn imports() -> BTreeSet<(Name, Name)> {
    source::imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

/// The imports that lie on a circle. A folder's own file counts as a sibling of its modules.
fn circles(imports: &BTreeSet<(Name, Name)>) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (user, used) in imports {
        let shared = user.iter().zip(used).take_while(|(a, b)| a == b).count();
        let sibling = |name: &Name| name[..name.len().min(shared + 1)].join("::");
        let folder = user[..shared].join("::");
        if !EXCEPTIONS.contains(&folder.split("::").next().unwrap()) {
            edges.insert((folder, sibling(user), sibling(used)));
        }
    }
    // An edge on a circle has an edge before it and one after it.
    loop {
        let before = edges.clone();
        edges.retain(|(folder, from, to)| {
            let siblings = || before.iter().filter(|it| it.0 == *folder);
            siblings().any(|it| it.1 == *to) && siblings().any(|it| it.2 == *from)
        });
        if edges == before {
            return Vec::from_iter(edges.iter().map(|(_, from, to)| format!("{from} -> {to}")));
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let circles = circles(&imports());
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}
