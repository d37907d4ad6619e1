//! Files of a crate that use each other in a ring.
//!
//! A file uses the file that defines an item, however many re-exports lie between. Declaring a module or
//! re-exporting from it is no use.

use std::path::Path;

use anyhow::Result;
use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};

use super::modules::{self, Modules, Segments};

/// No real chain of re-exports is longer. An import such as `use log::log` would lead to itself for ever.
const MAX_HOPS: usize = 8;

/// Each ring in the crate whose root file is `root`, as the uses that make it up.
pub fn find(root: &Path) -> Result<Vec<String>> {
    let modules = modules::read(root)?;
    let file_of = |module: &Segments| {
        let file = &modules[module].file;
        file.strip_prefix(root.parent().unwrap_or(root)).unwrap_or(file)
    };
    let mut graph = DiGraphMap::<&Path, ()>::new();
    for (name, module) in &modules {
        for path in &module.used {
            if let Some(target) = resolve(&modules, name, path, MAX_HOPS)
                && file_of(target.module()) != file_of(name)
            {
                graph.add_edge(file_of(name), file_of(target.module()), ());
            }
        }
    }
    let describe = |files: Vec<&Path>| {
        let inside = graph.all_edges().filter(|(from, to, ())| files.contains(from) && files.contains(to));
        let mut uses: Vec<_> =
            inside.map(|(from, to, ())| format!("{} -> {}", from.display(), to.display())).collect();
        uses.sort();
        uses.join(", ")
    };
    Ok(tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1).map(describe).collect())
}

/// What a path leads to.
enum Target {
    Module(Segments),
    /// An item that this module defines.
    ItemIn(Segments),
}

impl Target {
    fn module(&self) -> &Segments {
        let (Self::Module(module) | Self::ItemIn(module)) = self;
        module
    }
}

/// Follows a path that is written in the module `from`. `None` if it leads out of the crate.
fn resolve(modules: &Modules, from: &[String], path: &[String], hops: usize) -> Option<Target> {
    let hops = hops.checked_sub(1)?;
    let mut current = from.to_vec();
    for (index, name) in path.iter().enumerate() {
        let child = [&current[..], std::slice::from_ref(name)].concat();
        let module = &modules[&current];
        // A module and a function can share a name, and only the last segment can be the function.
        let is_item =
            index + 1 == path.len() && (module.defined.contains(name) || module.imports.contains_key(name));
        match name.as_str() {
            "crate" => current.clear(),
            "self" => {}
            "super" => _ = current.pop()?,
            _ if modules.contains_key(&child) && !is_item => current = child,
            _ => match look_up(modules, &current, name, hops) {
                Some(Target::Module(module)) => current = module,
                Some(item) => return Some(item),
                // An item that is reached through a module, but not found there, is made by a macro.
                None if index > 0 && !module.imports.contains_key(name) => {
                    return Some(Target::ItemIn(current));
                }
                None => return None,
            },
        }
    }
    Some(Target::Module(current))
}

/// What `name` means among the items and imports of the module `at`.
fn look_up(modules: &Modules, at: &[String], name: &str, hops: usize) -> Option<Target> {
    let module = &modules[at];
    if module.defined.contains(name) {
        return Some(Target::ItemIn(at.to_vec()));
    }
    if let Some(path) = module.imports.get(name) {
        return resolve(modules, at, path, hops);
    }
    module.globs.iter().find_map(|glob| match resolve(modules, at, glob, hops)? {
        Target::Module(source) => look_up(modules, &source, name, hops.checked_sub(1)?),
        Target::ItemIn(_) => None,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const A_AND_B: &str = "a.rs -> b.rs, b.rs -> a.rs";

    fn rings(files: &[(&str, &str)]) -> Vec<String> {
        let src = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = src.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        find(&src.path().join("lib.rs")).unwrap()
    }

    /// `a.rs` uses `b.rs`, which has this text besides.
    fn rings_with_b(text: &str) -> Vec<String> {
        rings(&[
            ("lib.rs", "mod a; mod b; pub use a::{A, A as Alias, a}; pub use b::*;"),
            ("a.rs", "use crate::B; pub struct A(B); pub fn a() {} id! { Id }"),
            ("b.rs", &format!("pub struct B; {text}")),
        ])
    }

    #[test]
    fn every_way_to_name_an_item_leads_to_the_file_that_defines_it() {
        for text in [
            "use crate::a::A;",
            "use crate::A;",
            "use crate::Alias as Other;",
            "use crate::a::{self};",
            "use crate::a::Id;",
            "use super::a::*;",
            "fn f() -> Vec<crate::A> {}",
            "fn f() { use crate::A; }",
            "fn f() { crate::a() }",
            r#"fn f() { json!({"a": [crate::A::new()]}); }"#,
            "pub use crate::A; fn f(_: A) {}",
            "mod inner { use super::super::A; }",
        ] {
            assert_eq!(rings_with_b(text), [A_AND_B], "{text}");
        }
    }

    #[test]
    fn tests_re_exports_and_other_crates_are_no_use() {
        for text in [
            "",
            "pub use crate::A;",
            "pub(crate) use crate::a::A;",
            "#[cfg(test)] use crate::A;",
            "#[cfg(test)] mod tests { use crate::A; }",
            "#[cfg(test)] mod in_a_missing_file;",
            "impl B { #[cfg(test)] fn f(_: crate::A) {} }",
            "use log::log; use other::a::A; fn f(a: u8) { log!(a) }",
        ] {
            assert_eq!(rings_with_b(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn a_parent_and_its_child_are_a_ring_only_if_each_uses_the_other() {
        let with_parent = |text: &str| {
            let parent = format!("mod child; pub use child::Child; pub struct Parent; {text}");
            rings(&[
                ("lib.rs", "mod parent;"),
                ("parent/mod.rs", &parent),
                ("parent/child.rs", "use super::Parent; pub struct Child; pub fn run() {}"),
            ])
        };
        assert_eq!(with_parent("fn f(child: u8) -> u8 { child }"), [""; 0]);
        let ring = ["parent/child.rs -> parent/mod.rs, parent/mod.rs -> parent/child.rs"];
        assert_eq!(with_parent("fn f() { child::run() }"), ring);
        assert_eq!(with_parent("fn f(_: Child) {}"), ring);
    }

    #[test]
    fn a_longer_ring_is_shown_without_the_files_outside_it() {
        let found = rings(&[
            ("lib.rs", "mod a; mod b; mod c; use a::A;"),
            ("a.rs", "pub struct A(crate::b::B);"),
            ("b.rs", "pub struct B(crate::c::C);"),
            ("c.rs", "pub struct C(crate::a::A);"),
        ]);
        assert_eq!(found, ["a.rs -> b.rs, b.rs -> c.rs, c.rs -> a.rs"]);
    }
}
