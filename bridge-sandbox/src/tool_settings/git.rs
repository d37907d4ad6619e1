//! The user's global git settings, which git itself reads, so that includes work as they do outside.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    reader::Reader,
    secrets::clean_urls,
    tools::{GIT, is_listed},
};

/// Signing is switched off, since the user's keys are not in the sandbox.
const NO_SIGNING: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];
/// Git does not see the user's other worktrees here, so it would tidy up on a false picture.
const NO_HOUSEKEEPING: [(&str, &str); 3] =
    [("gc.auto", "0"), ("maintenance.auto", "false"), ("gc.worktreepruneexpire", "never")];

pub fn read(reader: &mut Reader) {
    let listing = list(reader).unwrap_or_default();
    let mut fields = listing.split('\0');
    let mut text = String::new();
    let (mut last_origin, mut is_trusted) = ("", false);
    while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
        let Some(origin) = origin.strip_prefix("file:") else { continue };
        if origin != last_origin {
            (last_origin, is_trusted) = (origin, (reader.source.is_trusted)(Path::new(origin)));
        }
        let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
        if is_trusted {
            text.extend(keep(reader, key, value));
        } else if is_listed("include.path includeif.*", key) {
            // What follows may come from any file that a task chose to name.
            break;
        }
    }
    text.extend(NO_SIGNING.iter().filter_map(|key| entry(key, "false")));
    text.extend(NO_HOUSEKEEPING.iter().filter_map(|(key, value)| entry(key, value)));
    reader.append(&reader.folders.place("~/.gitconfig"), &text);
    let defaults = ["xdg-config-home/git/ignore", "xdg-config-home/git/attributes"];
    reader.settings.readable.extend(defaults.map(|place| reader.folders.place(place)));
}

/// Each setting's origin and then its key and value, all ended by NUL.
fn list(reader: &Reader) -> Option<String> {
    let files: Vec<PathBuf> = match reader.path_in_variable("git-config-global") {
        Some(file) => vec![file],
        None => {
            vec![reader.folders.place("xdg-config-home/git/config"), reader.folders.place("~/.gitconfig")]
        }
    };
    // With `--global`, git would list only one of its two files, so both are included from its input.
    let usable = files.iter().filter(|file| reader.is_usable(file));
    let includes: String = usable.filter_map(|file| entry("include.path", file.to_str()?)).collect();
    let program = reader.source.git.filter(|_| !includes.is_empty())?;
    let (input, mut writer) = io::pipe().ok()?;
    writer.write_all(includes.as_bytes()).ok()?;
    drop(writer);
    let output = Command::new(program)
        .args(["config", "--file", "-", "--includes", "--show-origin", "-z", "--list"])
        .env_clear()
        .env("HOME", reader.source.home)
        .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")])
        .envs(reader.source.git_dir.map(|git_dir| ("GIT_DIR", git_dir)))
        .current_dir("/")
        .stdin(input)
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn keep(reader: &mut Reader, key: &str, value: &str) -> Option<String> {
    let (group, name) = key.rsplit_once('.')?;
    let key = format!("{}.{name}", clean_urls(group)?);
    let leads_to_ssh = is_listed("url.*", &key) && !is_listed("url.http://* url.https://*", &key);
    if leads_to_ssh || NO_SIGNING.contains(&key.as_str()) || key.starts_with("credential.") {
        return None;
    }
    // An alias with a part cut out would do something else than the user meant.
    let kept = reader.keep(&GIT, &key, value).filter(|kept| group != "alias" || kept == value)?;
    entry(&key, &kept)
}

fn entry(key: &str, value: &str) -> Option<String> {
    let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let (group, name) = key.rsplit_once('.')?;
    let header = match group.split_once('.') {
        Some((section, subsection)) => format!("{section} \"{}\"", quote(subsection)),
        None => group.to_owned(),
    };
    Some(format!("[{header}]\n\t{name} = \"{}\"\n", quote(value)))
}
