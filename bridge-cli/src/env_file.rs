//! Files of `NAME=value` lines: Hermes's `.env`, and the bridge's own, which keeps Harness's API key.

use std::path::Path;

/// What Harness needs to reach its model.
pub(crate) const API_KEY: &str = "DEEPSEEK_API_KEY";
/// Where Hermes keeps the bridge's token.
pub const HERMES_TOKEN: &str = "MCP_DSH_API_KEY";

/// The variables in a file; none if it cannot be read. A line that makes no sense is passed over.
pub(crate) fn read(path: &Path) -> Vec<(String, String)> {
    let Ok(file) = std::fs::File::open(path) else { return Vec::new() };
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    dotenvy::from_read_iter(text).flatten().filter(|(_, value)| !value.is_empty()).collect()
}

pub(crate) fn get(path: &Path, name: &str) -> Option<String> {
    read(path).into_iter().rfind(|(found, _)| found == name).map(|(_, value)| value)
}

/// `text` with one variable set, and every other line as it was.
pub(crate) fn with(text: &str, name: &str, value: &str) -> String {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/+=,@".contains(&byte));
    let escaped = || value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let assignment = if is_plain {
        format!("{name}={value}")
    } else if !value.contains(['\'', '\\', '\n']) {
        format!("{name}='{value}'")
    } else {
        format!("{name}=\"{}\"", escaped())
    };
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let sets_it = |line: &&str| {
        let start = line.trim_start_matches(['\u{feff}', ' ', '\t']);
        start
            .strip_prefix("export ")
            .unwrap_or(start)
            .split_once('=')
            .is_some_and(|(found, _)| found.trim() == name)
    };
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    let assignment = assignment + end;
    match lines.iter().rposition(sets_it) {
        Some(at) => lines[at] = &assignment,
        None if text.is_empty() || text.ends_with('\n') => lines.push(&assignment),
        None => lines.extend([end, &assignment]),
    }
    lines.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_changes_and_its_value_reads_back() {
        assert_eq!(with("# mine\r\nexport A = old\r\nB=2", "A", "new"), "# mine\r\nA=new\r\nB=2");
        assert_eq!(with("AB=1", "A", "2"), "AB=1\nA=2\n");
        let file = tempfile::NamedTempFile::new().unwrap();
        for value in ["a b#$HOME", "it's \"so\"\nB=1"] {
            std::fs::write(&file, with("\u{feff}C=3\n", "A", value)).unwrap();
            assert_eq!(read(file.path()), [("C".into(), "3".into()), ("A".into(), value.into())]);
        }
    }
}
