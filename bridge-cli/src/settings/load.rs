//! Reads and checks the settings file.

use std::{fmt::Display, io::Read, path::Path};

use bridge_api::{ErrorCode, Failure, tools::MAX_WAIT};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_saphyr::{MessageFormatter, UserMessageFormatter};

use super::{keys::Settings, places::expand_home, webhook};

/// The parser speaks of Rust's types and its own tokens; these say what to write.
const PLAIN_WORDS: [(&str, &str); 3] = [
    ("invalid boolean", "it must be true or false, without quotes"),
    ("expected sequence start", "it must be a list, such as [one, two]"),
    ("expected mapping start", "expected lines of the form `key: value`"),
];

/// The settings in `file`, which is at `path`.
pub(super) fn read(file: impl Read, path: &Path, home: &Path) -> Result<Settings, Failure> {
    let mut text = String::new();
    let mut decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    decoded.read_to_string(&mut text).map_err(|error| {
        Failure::new(
            ErrorCode::InvalidSettings,
            "cannot read the settings",
            path.display(),
            error,
            "save them as UTF-8 text",
        )
    })?;
    let text = without_plugin_frame(text);
    let parsed: Option<Settings> =
        serde_saphyr::from_str(&text).map_err(|error| explain(&error, path, &text))?;
    let mut settings = parsed.unwrap_or_default();
    check(&settings).map_err(|why| invalid(path.display(), why))?;
    resolve_paths(&mut settings, path.parent().unwrap_or(path), home);
    Ok(settings)
}

/// The Node plugin's settings sit under a `config:` line, which people paste along. Blanking it keeps the
/// line numbers, and YAML does not mind the indent that is left.
fn without_plugin_frame(text: String) -> String {
    let content = |line: &str| line.split('#').next().unwrap_or_default().trim().to_owned();
    let mut lines: Vec<_> = text.lines().collect();
    match lines.iter_mut().find(|line| !content(line).is_empty()) {
        Some(first) if content(first) == "config:" => *first = "",
        _ => return text,
    }
    lines.join("\n")
}

fn invalid(place: impl Display, why: impl Display) -> Failure {
    Failure::new(ErrorCode::InvalidSettings, "invalid setting", place, why, "correct the file")
}

/// Of the file, this quotes only a key: the lines around a mistake may hold a secret.
fn explain(error: &serde_saphyr::Error, path: &Path, text: &str) -> Failure {
    let line = error.location().map_or(0, |location| location.line() as usize);
    let place = format!("{}, line {line}", path.display());
    match error.without_snippet() {
        serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
            let nearest = bridge_mcp::nearest(field, expected.iter().copied()).unwrap_or_default();
            let fix = format!("the nearest known key is {nearest}");
            Failure::new(ErrorCode::InvalidSettings, "unknown setting", field, place, fix)
        }
        error => {
            let why = UserMessageFormatter.format_message(error);
            let why =
                PLAIN_WORDS.iter().find(|(term, _)| why.ends_with(term)).map_or(&*why, |(_, plain)| plain);
            let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim_start();
            match source.split_once(':').filter(|(key, _)| key.chars().all(char::is_alphabetic)) {
                Some((key, _)) => invalid(format_args!("{key} in {place}"), why),
                None => invalid(place, why),
            }
        }
    }
}

/// The rules that no single type holds.
fn check(settings: &Settings) -> Result<(), String> {
    let (default, max) = (settings.default_sandbox(), settings.max_sandbox);
    if default > max {
        return Err(format!("defaultSandbox, {default}, is wider than maxSandbox, {max}"));
    }
    let longest = MAX_WAIT.as_millis();
    if u128::from(settings.wait_ms) > longest {
        return Err(format!("waitMs is {}, and can be at most {longest}", settings.wait_ms));
    }
    let Settings { workspace_roots, state_dir, harness, agent, .. } = settings;
    let paths = workspace_roots.iter().chain(state_dir).chain(&harness.home).chain(&harness.command);
    if paths
        .chain(&agent.read)
        .chain(&agent.write)
        .chain(&agent.sockets)
        .any(|path| path.as_os_str().is_empty())
    {
        return Err("a path in workspaceRoots, stateDir, harness or agent is empty".into());
    }
    if let Some(model) = settings.prices.invalid_model() {
        return Err(format!("a price of {model} is negative or not a number"));
    }
    webhook::check(&settings.webhooks)
}

/// Relative paths start at the file's folder, so that every command reads them alike wherever it runs.
fn resolve_paths(settings: &mut Settings, folder: &Path, home: &Path) {
    let Settings { workspace_roots, state_dir, harness, agent, .. } = settings;
    // A bare name is looked up on PATH.
    let command = harness.command.iter_mut().filter(|command| command.components().count() > 1);
    let of_agent = agent.read.iter_mut().chain(&mut agent.write).chain(&mut agent.sockets);
    for path in
        workspace_roots.iter_mut().chain(state_dir).chain(&mut harness.home).chain(command).chain(of_agent)
    {
        *path = folder.join(expand_home(path, home)).components().collect();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(bytes: impl AsRef<[u8]>) -> Result<Value, String> {
        let settings = read(bytes.as_ref(), "/etc/b/c.yaml".as_ref(), "/home/u".as_ref());
        settings.map(|settings| json!(settings)).map_err(|failure| failure.error)
    }

    #[test]
    fn a_file_with_nothing_set_gives_the_defaults() {
        for text in ["", "\n", "# port: 1\n", "---\n", "\u{feff}", "harness:\nworkspaceRoots:\nmodel:\n"] {
            assert_eq!(shown(text), Ok(json!(Settings::default())), "{text:?}");
        }
    }

    #[test]
    fn an_empty_name_or_token_is_unset() {
        for empty in ["", "''", "' '", "null", "~"] {
            let text =
                ["authToken", "provider", "model", "preset"].map(|key| format!("{key}: {empty}\n")).concat();
            let set = read(text.as_bytes(), "/c.yaml".as_ref(), "/home/u".as_ref()).unwrap();
            assert_eq!(
                [set.auth_token.0, set.provider, set.model, set.preset],
                [const { None }; 4],
                "{text}"
            );
        }
    }

    #[test]
    fn the_way_a_file_was_saved_does_not_matter() {
        let text = "port: 9\nworkspaceRoots:\n  - /项目\n";
        let expected = shown(text).unwrap();
        assert_eq!((&expected["port"], &expected["workspaceRoots"]), (&json!(9), &json!(["/项目"])));
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(shown(windows).unwrap(), expected);
        assert_eq!(shown(utf16).unwrap(), expected);
        assert!(shown(b"model: caf\xe9\n").unwrap_err().contains("UTF-8"));
    }

    #[test]
    fn paths_start_at_home_or_at_the_file() {
        let settings = shown("workspaceRoots: [~/a, ./b, /c]\nstateDir: s\nharness: {command: dsh}").unwrap();
        assert_eq!(settings["workspaceRoots"], json!(["/home/u/a", "/etc/b/b", "/c"]));
        assert_eq!(settings["stateDir"], "/etc/b/s");
        assert_eq!(settings["harness"]["command"], "dsh");
    }

    #[test]
    fn secrets_are_hidden() {
        let settings =
            shown("authToken: 12345\nharness:\n  url: http://u:p@localhost:3080/?token=abc#d").unwrap();
        assert_eq!(settings["authToken"], "***");
        assert_eq!(settings["harness"]["url"], "http://localhost:3080/?token=***");
    }

    #[test]
    fn each_mistake_has_one_clear_message() {
        let mistakes = [
            "port: 1\nworkspace_roots: []",
            "harness:\n  comand: dsh",
            "authToken: hunter2\nport: 70000",
            "port: abc",
            "port: 1\nport: 2",
            "http: maybe",
            "authToken: ${TOKEN}",
            "maxAgents: 0",
            "maxQueue: many",
            "waitMs: 50s",
            "port=1",
            "maxSandbox: none",
            "maxSandbox: read-only\ndefaultSandbox: workspace-write",
            "waitMs: 3600001",
            "workspaceRoots: /srv",
            "workspaceRoots: ['']",
            "workspaceRoots: [~]",
            "allowedHosts: ['*']",
            "harness:\n  url: localhost:3080/?token=hunter2",
            "harness:\n\tinstall: false",
        ];
        let report = mistakes.map(|text| format!("{text:?}\n  {}", shown(text).unwrap_err()));
        insta::assert_snapshot!(report.join("\n"));
    }
}
