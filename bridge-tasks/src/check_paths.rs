//! The paths that a check's command may name. Most of its words are no file, which costs only a look.

use std::path::{Component, Path, PathBuf};

const MAX_PATHS: usize = 1000;
/// What ends a path within a word, as in `a.sh;b.sh`, `--config=a.ini` and `test_a.py::test_login`.
const SEPARATORS: &[char] = &[' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>', '=', ':', '`', '"', '\''];

/// The paths from `folder`, in which the checks run.
pub fn named(checks: &[String], folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for check in checks {
        let words = shlex::split(check).unwrap_or_else(|| vec![check.clone()]);
        let (mut entered, mut follows_cd) = (folder.to_owned(), false);
        for word in &words {
            let parts = word.split(SEPARATORS).filter(|part| !part.is_empty());
            // A subshell may have left the folder that it entered, so both are tried.
            for name in parts.clone().chain([word.trim_end_matches(SEPARATORS)]) {
                paths.extend(
                    [folder, &entered].into_iter().filter_map(|from| inside(folder, &from.join(name))),
                );
            }
            for part in parts {
                if std::mem::replace(&mut follows_cd, part == "cd") {
                    entered.push(part);
                }
            }
            if paths.len() > 100 * MAX_PATHS || entered.as_os_str().len() > 4096 {
                break;
            }
        }
    }
    paths.sort();
    paths.dedup();
    paths.truncate(MAX_PATHS);
    paths
}

fn inside(folder: &Path, path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain.strip_prefix(folder).ok().filter(|rest| *rest != Path::new("")).map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_however_the_command_spells_it() {
        for (check, file) in [
            ("./test.sh", "test.sh"),
            ("true&&sh 'my tests.sh'", "my tests.sh"),
            ("bash -c 'sh test.sh|tail'", "test.sh"),
            ("(cd web; node ../ci/run.js)", "ci/run.js"),
            ("cd web && sh test.sh", "web/test.sh"),
            ("pytest --config=a.ini", "a.ini"),
            ("pytest /app/tests/test_a.py::test_login", "tests/test_a.py"),
        ] {
            assert!(named(&[check.into()], "/app".as_ref()).contains(&file.into()), "{check}");
        }
        assert_eq!(named(&["/bin/sh ../other.sh .".into()], "/app".as_ref()), [""; 0].map(PathBuf::from));
    }
}
