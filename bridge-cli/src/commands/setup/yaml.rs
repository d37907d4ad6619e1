//! Setting our entry in Hermes's `config.yaml` as text, since writing it out again would drop its comments.

use std::ops::Range;

use serde_json::{Map, Value, json};

pub const SERVERS: &str = "mcp_servers";
pub const SERVER: &str = "dsh";
/// The keys that say how to connect. Any others in the entry are the user's.
const CONNECTION_KEYS: [&str; 5] = ["command", "args", "env", "url", "headers"];

pub fn parse(text: &str) -> Result<Value, String> {
    let parsed: Option<Value> =
        serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            // The lines around a mistake may hold a secret.
            format!("line {} is not valid YAML", error.location().map_or(0, |location| location.line()))
        })?;
    Some(parsed.unwrap_or_else(|| json!({})))
        .filter(Value::is_object)
        .ok_or_else(|| "it is not a mapping".into())
}

/// `text` with `connection` in our entry. The result is parsed again, so an odd layout is refused, not damaged.
pub fn with_entry(text: &str, connection: &Map<String, Value>) -> Result<String, String> {
    let before = parse(text)?;
    let mut entry = before[SERVERS][SERVER].as_object().cloned().unwrap_or_default();
    entry.retain(|key, _| !CONNECTION_KEYS.contains(&key.as_str()));
    entry.extend(connection.clone());
    let mut wanted = before.clone();
    let mut servers = before[SERVERS].as_object().cloned().unwrap_or_default();
    servers.insert(SERVER.into(), entry.into());
    wanted[SERVERS] = servers.into();
    if wanted == before {
        return Ok(text.to_owned());
    }

    let (body, end) =
        (text.trim_start_matches('\u{feff}'), if text.contains("\r\n") { "\r\n" } else { "\n" });
    let mut lines: Vec<_> = body.lines().map(str::to_owned).collect();
    let all = 0..lines.len();
    let (servers, indent) = open_block(&mut lines, all, 0, SERVERS);
    let (mut entry, indent) = open_block(&mut lines, servers, indent, SERVER);
    for key in CONNECTION_KEYS {
        if let Some(block) = find_block(&lines, entry.clone(), indent, key) {
            entry.end -= lines.extract_if(block, |line| indent_of(line).is_some()).count();
        }
    }
    // JSON is YAML, and quotes any text.
    lines.splice(
        entry.start..entry.start,
        connection.iter().map(|(key, value)| format!("{:indent$}{key}: {value}", "")),
    );
    let edited = text[..text.len() - body.len()].to_owned() + &lines.join(end) + end;
    if parse(&edited) == Ok(wanted) {
        Ok(edited)
    } else {
        Err(format!("{SERVERS} is not laid out as plain indented blocks"))
    }
}

/// `None` for a blank line or a comment.
fn indent_of(line: &str) -> Option<usize> {
    let content = line.trim_start_matches(' ');
    (!content.trim().is_empty() && !content.starts_with('#')).then_some(line.len() - content.len())
}

/// The lines of a key and its value.
fn find_block(lines: &[String], within: Range<usize>, indent: usize, key: &str) -> Option<Range<usize>> {
    let is_key =
        |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim_matches([' ', '"', '\'']) == key);
    let start = within.clone().find(|&at| indent_of(&lines[at]) == Some(indent) && is_key(&lines[at]))?;
    // A list may stand at its key's own depth.
    let is_past = |line: &str| {
        indent_of(line)
            .is_some_and(|depth| depth < indent || (depth == indent && !line[depth..].starts_with("- ")))
    };
    Some(start..(start + 1..within.end).find(|&at| is_past(&lines[at])).unwrap_or(within.end))
}

/// The lines inside a key's block, which is added if need be, and their indent.
fn open_block(
    lines: &mut Vec<String>,
    within: Range<usize>,
    indent: usize,
    key: &str,
) -> (Range<usize>, usize) {
    let block = find_block(lines, within.clone(), indent, key).unwrap_or_else(|| {
        // Further down, comments that follow a block are mostly about the next one.
        let at = if indent == 0 { within.end } else { within.start };
        lines.insert(at, format!("{:indent$}{key}:", ""));
        at..at + 1
    });
    if let Some((name, rest)) = lines[block.start].split_once(':') {
        let empty = ["{}", "null", "~"].iter().find_map(|empty| rest.trim_start().strip_prefix(empty));
        lines[block.start] = format!("{name}:{}", empty.unwrap_or(rest));
    }
    let inside = block.start + 1..block.end;
    let depth = lines[inside.clone()].iter().find_map(|line| indent_of(line));
    (inside, depth.unwrap_or(indent + 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str) -> Result<String, String> {
        let connection = json!({"command": "/a: b"}).as_object().cloned().unwrap();
        with_entry(text, &connection)
            .inspect(|once| assert_eq!(with_entry(once, &connection).as_ref(), Ok(once)))
    }

    #[test]
    fn only_our_keys_change() {
        for (before, after) in [
            ("", "mcp_servers:\n  dsh:\n    command: \"/a: b\"\n"),
            (
                "\u{feff}a: 1 # 注\r\nmcp_servers: {} # none",
                "\u{feff}a: 1 # 注\r\nmcp_servers: # none\r\n  dsh:\r\n    command: \"/a: b\"\r\n",
            ),
            (
                "mcp_servers:\n    x: {url: u}\n# next\nb: 2\n",
                "mcp_servers:\n    dsh:\n      command: \"/a: b\"\n    x: {url: u}\n# next\nb: 2\n",
            ),
            (
                "mcp_servers:\n  dsh:\n    args:\n    - x\n    # slow\n    timeout: 9\n    headers:\n      A: b\n",
                "mcp_servers:\n  dsh:\n    command: \"/a: b\"\n    # slow\n    timeout: 9\n",
            ),
        ] {
            assert_eq!(edited(before).as_deref(), Ok(after));
        }
    }

    #[test]
    fn what_cannot_be_edited_safely_is_refused() {
        for text in ["{\"a\": 1}", "mcp_servers: {x: {url: u}}", "mcp_servers: [1]", "a: [", "- 1"] {
            assert!(edited(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn fuzz_settings(
            text in r#"\x{feff}?(( {0,4}|\t|\x{3000})(mcp_servers:|"mcp_servers":|dsh:|url:|args:|汉:|- x|---|# note)( \{\}| ~| \|| &a| \*a| x| # note| \PC)?(\n|\r\n|\r)){0,6}"#,
        ) {
            if let Ok(once) = edited(&text) {
                proptest::prop_assert_eq!(edited(&once), Ok(once.clone()));
                let comments = |text: &str| text.lines().filter(|line| line.starts_with('#')).count();
                proptest::prop_assert!(comments(&once) >= comments(&text), "{once}");
            }
        }
    }
}
