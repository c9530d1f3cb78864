//! The library's imports point one way, as docs/architecture.md draws them.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use source::{Name, Tree};

fn tree() -> Tree {
    Tree::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

/// The imports that lie on a circle. A folder's own file counts as a sibling of its modules.
fn circles(imports: &BTreeSet<(Name, Name)>) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (user, used) in imports {
        let shared = user.iter().zip(used).take_while(|(a, b)| a == b).count();
        let sibling = |name: &Name| name[..name.len().min(shared + 1)].join("::");
        edges.insert((&user[..shared], sibling(user), sibling(used)));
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
    let circles = circles(&tree().imports());
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

/// The picture's folders from top to bottom, each with the folders that it imports.
fn layers() -> Vec<(&'static str, BTreeSet<&'static str>)> {
    let rows = include_str!("../../docs/architecture.md").lines();
    let rows = rows.filter_map(|row| row.strip_prefix('│')?.split_once('│'));
    Vec::from_iter(rows.map(|(folder, imports)| {
        let imports = imports
            .split([' ', ','])
            .filter(|it| !["", "->"].contains(it));
        (folder.trim(), imports.collect())
    }))
}

#[test]
fn the_picture_shows_exactly_the_imports_between_folders() {
    let (imports, mut actual) = (tree().imports(), BTreeMap::<_, BTreeSet<_>>::new());
    for (user, used) in &imports {
        if let ([user, ..], [used, ..]) = (&user[..], &used[..]) {
            actual.entry(used.as_str()).or_default();
            let list = actual.entry(user.as_str()).or_default();
            list.extend((user != used).then_some(used.as_str()));
        }
    }
    assert_eq!(BTreeMap::from_iter(layers()), actual);
}

#[test]
fn a_folder_imports_only_from_below_and_framing_not_from_path() {
    let layers = layers();
    for (index, (folder, imports)) in layers.iter().enumerate() {
        let below = BTreeSet::from_iter(layers[index + 1..].iter().map(|it| it.0));
        assert!(imports.is_subset(&below), "{folder} imports from above");
        assert!(*folder != "framing" || !imports.contains("path"));
    }
}

/// The simulator could not seed a clock or random numbers that the ring took for itself.
#[test]
fn only_ffi_and_verbs_call_the_operating_system() {
    for (user, path) in tree().mentions() {
        let is_os =
            |word: &String| ["os", "rustix", "Instant", "SystemTime"].contains(&word.as_str());
        let user = user.join("::");
        let is_allowed = ["ffi", "fabric::verbs", "os"].map(|it| user.starts_with(it));
        assert!(
            !path.iter().any(is_os) || is_allowed.contains(&true),
            "{user} uses {path:?}"
        );
    }
}

#[test]
fn a_path_knows_nothing_of_totem() {
    for (user, used) in tree().imports() {
        let (user, used) = (user.join("::"), used.join("::"));
        assert!(
            !(user.starts_with("path") && used.starts_with("wire::totem")),
            "{user} imports {used}"
        );
    }
}
