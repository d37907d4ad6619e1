//! Resolves a path while judging each symbolic link on the way, since a task may have made one of them.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

pub struct Resolved {
    /// The path with no link in it. It need not exist.
    pub real: PathBuf,
    /// The real place of each link that was followed, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// `None` if the path is relative, loops, or meets a link at a place that `may_follow` refuses.
pub fn resolve(path: &Path, may_follow: &dyn Fn(&Path) -> bool) -> Option<Resolved> {
    let mut resolved = Resolved { real: PathBuf::new(), links: Vec::new() };
    (path.is_absolute() && walk(&mut resolved, path, may_follow)).then_some(resolved)
}

fn walk(resolved: &mut Resolved, path: &Path, may_follow: &dyn Fn(&Path) -> bool) -> bool {
    for step in path.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir => _ = resolved.real.pop(),
            _ => resolved.real.push(step),
        }
        if let Ok(target) = fs::read_link(&resolved.real) {
            if resolved.links.len() == MAX_LINKS || !may_follow(&resolved.real) {
                return false;
            }
            resolved.links.push((resolved.real.clone(), target.clone()));
            resolved.real.pop();
            if !walk(resolved, &target, may_follow) {
                return false;
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_on_the_way_is_judged_and_listed() {
        let temp = tempfile::tempdir().unwrap();
        let at = |name: &str| temp.path().canonicalize().unwrap().join(name);
        ["tools/v1", "project"].iter().for_each(|folder| fs::create_dir_all(at(folder)).unwrap());
        for (link, target) in
            [("tools/now", "../project/pick"), ("project/pick", "../tools/v1"), ("loop", "loop")]
        {
            symlink(target, at(link)).unwrap();
        }
        let resolved = resolve(&at("tools/now/../v1/bin"), &|_| true).unwrap();
        assert_eq!((resolved.real, resolved.links.len()), (at("tools/v1/bin"), 2));
        assert!(resolve(&at("tools/now"), &|link| !link.starts_with(at("project"))).is_none());
        assert!(resolve(&at("loop"), &|_| true).is_none() && resolve("tools".as_ref(), &|_| true).is_none());
    }
}
