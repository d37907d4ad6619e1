//! The config keys that an agent may change, because no value that they may get makes git run a program.
//!
//! Few sections are allowed whole, since git keeps adding keys such as `gc.recentObjectsHook`.

use super::config::{Value, split_key};

/// Whether `key` may go from the values `own` to `new`. `core.worktree` is judged by where it leads instead.
pub fn may_change(key: &[u8], own: &[Value], new: &[Value]) -> bool {
    let Some(is_harmless) = rule(key) else { return false };
    new.iter().all(|value| own.contains(value) || is_harmless(value.as_deref().unwrap_or_default()))
}

/// Any other strategy is a program named `git-merge-STRATEGY`.
pub fn is_built_in_strategy(name: &[u8]) -> bool {
    matches!(name, b"ort" | b"recursive" | b"resolve" | b"octopus" | b"ours" | b"subtree")
}

/// Sections, with `*` for any subsection, and their names that may have any value.
const SWITCHES: &[(&str, &str)] = &[
    ("branch", "autosetupmerge autosetuprebase sort"),
    ("branch.*", "description rebase"),
    ("checkout", "defaultremote guess"),
    ("commit", "cleanup gpgsign verbose"),
    (
        "core",
        "abbrev autocrlf bare commitgraph compression eol filemode ignorecase logallrefupdates longpaths",
    ),
    ("core", "precomposeunicode preloadindex quotepath repositoryformatversion safecrlf sharedrepository"),
    ("core", "sparsecheckout sparsecheckoutcone symlinks untrackedcache whitespace"),
    ("diff", "algorithm colormoved context mnemonicprefix noprefix renamelimit renames"),
    ("extensions", "objectformat relativeworktrees worktreeconfig"),
    ("fetch", "prune prunetags"),
    ("gc", "auto autodetach autopacklimit"),
    ("index", "sparse version"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("log", "date decorate follow"),
    ("maintenance", "auto"),
    ("merge", "conflictstyle ff renamelimit renames"),
    ("pull", "ff rebase"),
    ("push", "autosetupremote default followtags"),
    ("rebase", "autosquash autostash updaterefs"),
    ("receive", "denynonfastforwards"),
    ("remote.*", "followremotehead mirror partialclonefilter promisor prune prunetags skipfetchall tagopt"),
    ("rerere", "autoupdate enabled"),
    ("status", "branch short showuntrackedfiles"),
    ("submodule", "active"),
    ("submodule.*", "active fetchrecursesubmodules ignore shallow"),
    ("tag", "gpgsign sort"),
];

fn rule(key: &[u8]) -> Option<fn(&[u8]) -> bool> {
    let (section, subsection, name) = split_key(key)?;
    // Git passes the names of remotes and branches to itself as arguments.
    if subsection.is_some_and(|name| !is_no_option(name)) {
        return None;
    }
    let section = str::from_utf8(section).ok()?;
    let group = if subsection.is_some() { format!("{section}.*") } else { section.to_owned() };
    let name = str::from_utf8(name).ok()?;
    let is_switch =
        |(listed, names): &(&str, &str)| *listed == group && names.split(' ').any(|it| it == name);
    Some(match (group.as_str(), name) {
        // A URL may stand wherever a remote is named.
        ("remote.*", "url" | "pushurl")
        | ("submodule.*", "url")
        | ("branch.*", "remote" | "pushremote")
        | ("remote", "pushdefault")
        | ("extensions", "partialclone") => is_plain_url,
        ("remote.*", "fetch" | "push") | ("branch.*", "merge") | ("submodule.*", "branch") => is_no_option,
        ("submodule.*", "update") => |how| matches!(how, b"checkout" | b"merge" | b"rebase" | b"none"),
        ("extensions", "refstorage") => |format| matches!(format, b"files" | b"reftable"),
        // This section is that of `sequencer/opts`.
        ("options", "strategy") => is_built_in_strategy,
        ("options" | "advice" | "author" | "color" | "color.*" | "committer" | "user", _) => |_| true,
        _ if SWITCHES.iter().any(is_switch) => |_| true,
        _ => return None,
    })
}

fn is_no_option(value: &[u8]) -> bool {
    !value.starts_with(b"-")
}

/// Git hands `NAME::…` and an unknown `NAME://…` to a program named `git-remote-NAME`.
fn is_plain_url(url: &[u8]) -> bool {
    let url = String::from_utf8_lossy(url);
    let (before, after) = url.split_once(':').unwrap_or((&url, ""));
    let is_known = matches!(before, "https" | "http" | "ssh" | "git" | "file" | "git+ssh" | "ssh+git");
    !url.starts_with('-')
        && !after.starts_with(':')
        && after.strip_prefix("//").is_none_or(|host| is_known && !host.starts_with('-'))
}
