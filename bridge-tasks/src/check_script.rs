//! Makes a check fail when its tests do, even if their output is piped through `tail`.
//!
//! Bash gives a pipeline the status of its last stage. Its `pipefail` counts every stage, which would fail
//! `grep TODO f | wc -l | grep -qx 0`. So only the stages that merely pass output on are looked through.

use tree_sitter::{Node, Parser};

const PASSING_ON: [&str; 4] = ["tail", "head", "tee", "cat"];

/// `_status N STATUS...` returns the first failure among the last N, other than a death by SIGPIPE.
const PRELUDE: &str =
    r#"_status() { local s; for s in "${@: -$1}"; do case $s in 0|141) ;; *) return $s;; esac; done; }; "#;
/// Follows `head`, so that the tests run to their end. The bound ends a command that never would, such as `yes`.
const DRAIN: &str = "; _head=$?; command head -c 256M > /dev/null; (exit $_head); }";

/// The script to run for a check. It has the same lines, so that bash's messages name the right one.
pub fn script(check: &str) -> String {
    let mut insertions = Vec::new();
    // A check that looks after the statuses itself would be overruled.
    let handles_statuses = ["pipefail", "PIPESTATUS"].iter().any(|word| check.contains(word));
    if check.contains('|')
        && !handles_statuses
        && let Some(tree) = parse(check)
    {
        find_pipelines(tree.root_node(), check, &mut insertions);
    }
    if insertions.is_empty() {
        return check.to_owned();
    }
    insertions.sort_by_key(|(at, _)| *at);
    let (mut script, mut copied) = (PRELUDE.to_owned(), 0);
    for (at, text) in insertions {
        script.extend([&check[copied..at], &text]);
        copied = at;
    }
    script + &check[copied..]
}

/// `None` if the parser does not understand all of it.
fn parse(script: &str) -> Option<tree_sitter::Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(script, None).filter(|tree| !tree.root_node().has_error())
}

/// Adds the text to insert, and where, for each pipeline at or under `root`.
fn find_pipelines(root: Node<'_>, check: &str, insertions: &mut Vec<(usize, String)>) {
    let mut unvisited = vec![root];
    while let Some(node) = unvisited.pop() {
        let (stages, before) = if is_pipeline(node) { split(node) } else { (Vec::new(), children(node)) };
        unvisited.extend(before);
        unvisited.extend(stages.iter().flat_map(|stage| children(stage.command)));

        let passing = stages
            .iter()
            .rev()
            .take_while(|stage| stage.name(check).is_some_and(|name| PASSING_ON.contains(&name)));
        let passing: Vec<_> = passing.collect();
        let (Some(first), Some(last)) = (stages.first(), passing.first()) else { continue };
        // A group cannot be closed between a here-document's start and its text.
        if stages.len() < 2 || check[first.command.start_byte()..last.end].contains("<<") {
            continue;
        }
        insertions.push((first.command.start_byte(), "{ ".into()));
        for head in
            passing.iter().filter(|stage| stage.name(check) == Some("head") && stage.command != first.command)
        {
            insertions.extend([(head.command.start_byte(), "{ ".into()), (head.end, DRAIN.into())]);
        }
        let counted = stages.len().min(passing.len() + 1);
        insertions.push((last.end, format!(r#"; _status {counted} "${{PIPESTATUS[@]}}"; }}"#)));
    }
}

struct Stage<'a> {
    command: Node<'a>,
    /// Where its redirections end.
    end: usize,
}

impl Stage<'_> {
    /// Its program, without a folder.
    fn name<'a>(&self, check: &'a str) -> Option<&'a str> {
        let name = self.command.child_by_field_name("name").filter(|_| self.command.kind() == "command")?;
        check[name.byte_range()].rsplit('/').next()
    }
}

fn is_pipeline(node: Node<'_>) -> bool {
    node.kind() == "pipeline"
        || (node.kind() == "redirected_statement" && node.named_child(0).is_some_and(is_pipeline))
}

/// A pipeline's stages, and the other commands that the parser has put in it. The parser binds a redirection more
/// loosely than bash does, so it reads `a && b 2>&1 | c` as if `a && b` were one stage.
fn split(pipeline: Node<'_>) -> (Vec<Stage<'_>>, Vec<Node<'_>>) {
    let (mut stages, mut others) = (Vec::new(), Vec::new());
    let mut unvisited = vec![(pipeline, pipeline.end_byte())];
    while let Some((node, end)) = unvisited.pop() {
        let mut inside = children(node);
        match (node.kind(), inside.pop()) {
            ("pipeline" | "negated_command", Some(last)) => {
                unvisited.push((last, end));
                unvisited.extend(inside.into_iter().rev().map(|stage| (stage, stage.end_byte())));
            }
            ("redirected_statement", _) if !inside.is_empty() => unvisited.push((inside[0], end)),
            ("list", Some(last)) => {
                others.extend(inside);
                unvisited.push((last, end));
            }
            _ => stages.push(Stage { command: node, end }),
        }
    }
    (stages, others)
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn an_earlier_stage_counts_only_when_the_rest_pass_output_on() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("fails"), "seq 100000; exit 3").unwrap();
        for (check, status) in [
            ("sh fails 2>&1 | tail -20", 3),
            ("sh fails | head -1", 3),
            ("sh fails |& tee log | /usr/bin/tail -n 1 # the end", 3),
            ("sh fails 2>&1 | tee log 2>&1 | cat > copy", 3),
            ("cd . && sh fails 2>&1 | tail && echo passed", 3),
            ("true || sh fails 2>&1 | tail", 0),
            ("sh fails | tail && true 2>&1 | tail", 3),
            ("(cd .; sh fails | tail)", 3),
            ("out=$(sh fails | tail)", 3),
            ("set -e\nsh fails |\n  tail\necho passed", 3),
            ("for n in 1 2; do sh fails | tail || exit 9; done", 9),
            ("time sh fails | tail", 3),
            ("{ sh fails; } 2>&1 | tail", 3),
            ("sh <<'END' 2>&1 | tail\nexit 0\nEND", 0),
            ("set -o pipefail; sh fails | grep -v warn | tail", 3),
            ("sh fails | grep -v warn | tail; exit ${PIPESTATUS[0]}", 3),
            ("sh fails | tail || true", 0),
            ("! sh fails | tail", 0),
            ("! true 2>&1 | tail", 1),
            ("true | tail absent", 1),
            ("cat absent | head -1", 1),
            ("seq 1000000 | head -1", 0),
            ("yes | head -1", 0),
            ("sh fails | grep 7 | tail -1", 0),
            ("seq 1000000 | grep -q 7", 0),
            ("! seq 1000000 | grep -q 7", 1),
            ("grep TODO fails | wc -l | grep -qx 0", 0),
            (r#"test "$(echo 'a | tail' | cat)" = 'a | tail'"#, 0),
        ] {
            let ran =
                Command::new("bash").args(["-c", &script(check)]).current_dir(&folder).output().unwrap();
            assert_eq!(
                ran.status.code(),
                Some(status),
                "{}\n{}",
                script(check),
                String::from_utf8_lossy(&ran.stderr)
            );
        }
    }
}
