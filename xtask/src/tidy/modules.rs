//! A crate's modules: what each defines, imports and names. Code under `#[cfg(test)]` is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::{
    Attribute, Item, UseTree, Visibility,
    visit::{self, Visit},
};

/// The segments of a path such as `crate::store::Row`.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The names of its items, other than modules and imports.
    pub defined: BTreeSet<String>,
    /// What each imported name stands for.
    pub imports: BTreeMap<String, Segments>,
    /// The modules from which it imports `*`.
    pub globs: Vec<Segments>,
    /// Its private imports, and every path in its code. A re-export counts only where it is used.
    pub used: Vec<Segments>,
}

/// Each module by its path from the crate's root.
pub type Modules = BTreeMap<Segments, Module>;

/// Reads the crate whose root file is `root`.
pub fn read(root: &Path) -> Result<Modules> {
    let mut modules = Modules::new();
    add(&mut modules, root.parent().unwrap_or(root), Vec::new(), root, &parse(root)?)?;
    Ok(modules)
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?.items)
}

fn add(modules: &mut Modules, src: &Path, path: Segments, file: &Path, items: &[Item]) -> Result<()> {
    let mut module = Module { file: file.to_owned(), ..Module::default() };
    for item in items {
        let (attributes, name) = attributes_and_name(item);
        if is_test_only(attributes) {
            continue;
        }
        let Item::Mod(child) = item else {
            module.defined.extend(name.map(ToString::to_string));
            module.visit_item(item);
            continue;
        };
        let child_path = [&path[..], &[child.ident.to_string()]].concat();
        if let Some((_, items)) = &child.content {
            add(modules, src, child_path, file, items)?;
        } else {
            let folder = src.join(child_path.join("/"));
            let flat = folder.with_extension("rs");
            let file = if flat.exists() { flat } else { folder.join("mod.rs") };
            add(modules, src, child_path, &file, &parse(&file)?)?;
        }
    }
    modules.insert(path, module);
    Ok(())
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
    })
}

impl Module {
    /// Notes the imports of `tree`, and returns their paths.
    fn import(&mut self, prefix: &[String], tree: &UseTree) -> Vec<Segments> {
        let with = |name: &syn::Ident| {
            let is_prefix_itself = name == "self" && !prefix.is_empty();
            if is_prefix_itself { prefix.to_vec() } else { [prefix, &[name.to_string()]].concat() }
        };
        let (path, alias) = match tree {
            UseTree::Path(path) => return self.import(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().flat_map(|tree| self.import(prefix, tree)).collect();
            }
            UseTree::Glob(_) => {
                self.globs.push(prefix.to_vec());
                return vec![prefix.to_vec()];
            }
            UseTree::Name(name) => (with(&name.ident), None),
            UseTree::Rename(rename) => (with(&rename.ident), Some(rename.rename.to_string())),
        };
        self.imports.extend(alias.or(path.last().cloned()).map(|name| (name, path.clone())));
        vec![path]
    }

    /// A macro's input is not parsed, so whatever looks like `a::b` in it is taken as a path.
    fn scan_tokens(&mut self, tokens: TokenStream) {
        let (mut paths, mut colons) = (Vec::<Segments>::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) => match paths.last_mut() {
                    Some(path) if colons == 2 => path.push(name.to_string()),
                    _ => paths.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.scan_tokens(group.stream()),
                _ => {}
            }
            colons = 0;
        }
        self.used.extend(paths.into_iter().filter(|path| path.len() > 1));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let paths = self.import(&[], &item.tree);
        if matches!(item.vis, Visibility::Inherited) {
            self.used.extend(paths);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Segments = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        // A lone name is a variable or a local item, unless it is imported.
        if segments.len() > 1 || segments.iter().any(|name| self.imports.contains_key(name)) {
            self.used.push(segments);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan_tokens(call.tokens.clone());
    }

    /// `pub(in crate::store)` names a module without using it.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
