//! Reads the library's source, and finds which modules each module uses. Unit tests do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ImplItem, Item, Type, UseTree, Visibility};

/// A path from the crate's root.
pub type Name = Vec<String>;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// What each name that a `use` brings in stands for, as it is written.
    aliases: BTreeMap<String, Name>,
    globs: Vec<Name>,
    /// The paths in the code and in private `use` items. A re-export alone is no use.
    mentioned: Vec<Name>,
    /// The methods of inherent `impl` blocks, and those called on `self`, each with its type.
    methods: BTreeSet<(String, String)>,
    calls: Vec<(String, String)>,
    /// The type of the `impl` block that is being read.
    self_type: String,
}

#[derive(Default)]
pub struct Tree(BTreeMap<Name, Module>);

impl Tree {
    pub fn read(src: &Path) -> Self {
        let mut tree = Self::default();
        tree.load(src, Vec::new());
        tree
    }

    /// Pairs of a module and a path that it mentions, as that is written.
    pub fn mentions(&self) -> impl Iterator<Item = (&Name, &Name)> {
        let modules = self.0.iter();
        modules.flat_map(|(user, module)| module.mentioned.iter().map(move |path| (user, path)))
    }

    /// Pairs of a module and another one that defines an item or a method that the first uses.
    pub fn imports(&self) -> BTreeSet<(Name, Name)> {
        let by_path =
            |(user, path): (&Name, &Name)| Some((user.clone(), self.definer(user, path)?));
        let mut imports = BTreeSet::from_iter(self.mentions().filter_map(by_path));
        for (user, module) in &self.0 {
            for (other, defined) in self.0.iter().filter(|it| it.0.first() == user.first()) {
                let is_foreign =
                    |call| !module.methods.contains(call) && defined.methods.contains(call);
                if module.calls.iter().any(is_foreign) {
                    imports.insert((user.clone(), other.clone()));
                }
            }
        }
        imports.retain(|(user, used)| user != used);
        imports
    }

    fn load(&mut self, src: &Path, name: Name) {
        let stem = src.join(name.join("/"));
        let files = [
            stem.join("lib.rs"),
            stem.join("mod.rs"),
            stem.with_extension("rs"),
        ];
        let file = files.iter().find(|file| file.exists());
        let text = fs::read_to_string(file.unwrap_or_else(|| panic!("no file for {name:?}")));
        let mut module = Module::default();
        for item in &syn::parse_file(&text.unwrap()).unwrap().items {
            match item {
                Item::Mod(child) if is_test_only(&child.attrs) => {}
                Item::Mod(child) if child.content.is_none() => {
                    self.load(src, [&name[..], &[child.ident.to_string()]].concat());
                }
                _ => module.visit_item(item),
            }
        }
        self.0.insert(name, module);
    }

    fn is_ours(&self, scope: &Name, path: &Name) -> bool {
        ["crate", "super", "self"].contains(&path[0].as_str())
            || self.0.contains_key(&[scope, &path[..1]].concat())
    }

    /// The module that defines what `path` names in `scope`. `None` for another crate's items.
    fn definer(&self, scope: &Name, path: &[String]) -> Option<Name> {
        let Some((first, rest)) = path.split_first() else {
            return Some(scope.clone());
        };
        let (module, child) = (&self.0[scope], [&scope[..], &path[..1]].concat());
        match first.as_str() {
            "crate" => self.definer(&Vec::new(), rest),
            "super" => self.definer(&scope[..scope.len() - 1].to_vec(), rest),
            "self" => self.definer(scope, rest),
            _ if self.0.contains_key(&child) => self.definer(&child, rest),
            _ if module.defined.contains(first) => Some(scope.clone()),
            _ => match module.aliases.get(first) {
                Some(alias) if alias[0] == *first => None,
                Some(alias) => self.definer(scope, &[alias, rest].concat()),
                None => (module.globs.iter().filter(|glob| self.is_ours(scope, glob)))
                    .find_map(|glob| self.definer(scope, &[glob, path].concat())),
            },
        }
    }
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut path: Name, is_private: bool) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(&step.tree, path, is_private);
            }
            UseTree::Group(group) => {
                return (group.items.iter())
                    .for_each(|it| self.add_use(it, path.clone(), is_private));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.mentioned.extend(is_private.then(|| path.clone()));
        let alias = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.aliases.insert(alias, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Use(it) => {
                let is_private = matches!(it.vis, Visibility::Inherited);
                return self.add_use(&it.tree, Vec::new(), is_private);
            }
            Item::Const(it) => Some(&it.ident),
            Item::Enum(it) => Some(&it.ident),
            Item::Fn(it) => Some(&it.sig.ident),
            Item::Macro(it) => it.ident.as_ref(),
            Item::Static(it) => Some(&it.ident),
            Item::Struct(it) => Some(&it.ident),
            Item::Trait(it) => Some(&it.ident),
            Item::Type(it) => Some(&it.ident),
            Item::Union(it) => Some(&it.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if let Type::Path(it) = &*block.self_ty {
            self.self_type = it.path.segments.last().unwrap().ident.to_string();
        }
        for item in block.items.iter().filter(|_| block.trait_.is_none()) {
            if let ImplItem::Fn(it) = item {
                self.methods
                    .insert((self.self_type.clone(), it.sig.ident.to_string()));
            }
        }
        visit::visit_item_impl(self, block);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        if matches!(&*call.receiver, Expr::Path(it) if it.path.is_ident("self")) {
            self.calls
                .push((self.self_type.clone(), call.method.to_string()));
        }
        visit::visit_expr_method_call(self, call);
    }

    /// A macro's arguments are not parsed, so their paths are picked out of the text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
        let paths = words.filter(|word| word.contains("::"));
        self.mentioned
            .extend(paths.map(|path| path.split("::").map(String::from).collect()));
        visit::visit_macro(self, call);
    }

    /// `pub(super)` and `pub(in path)` use nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let name = Name::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        // A lone lower-case word is a variable, even where a module has the same name.
        if name.len() > 1 || name[0].starts_with(char::is_uppercase) {
            self.mentioned.push(name);
        }
        visit::visit_path(self, path);
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|it| it == "test")
    })
}
