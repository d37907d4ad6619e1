//! Parses each kind of settings file, and writes it anew from the values that are kept.

use std::collections::BTreeMap;

use configparser::ini::Ini;
use serde_json::Value;

/// Takes a key, its parts joined by dots, and its value. Gives the value to write, or `None` to drop it.
pub type Keep<'a> = &'a mut dyn FnMut(&str, &str) -> Option<String>;

/// Gives the new text of a file, or `None` if the old one cannot be parsed.
pub type Format = fn(&str, Keep) -> Option<String>;

pub fn pip_conf(text: &str, keep: Keep) -> Option<String> {
    let mut ini = Ini::new();
    ini.set_multiline(true);
    // A `#` within a word may be part of a password, which must be seen whole to be taken out.
    ini.set_inline_comment_symbols(Some(&[]));
    let mut clean = String::new();
    for (section, entries) in BTreeMap::from_iter(ini.read(text.to_owned()).ok()?) {
        clean += &format!("[{section}]\n");
        for (key, value) in BTreeMap::from_iter(entries) {
            let lines = value.iter().flat_map(|value| value.lines()).map(before_comment);
            let kept: Vec<_> = lines
                .filter(|line| !line.is_empty())
                .filter_map(|line| keep(&format!("{section}.{key}"), line))
                .collect();
            if !kept.is_empty() {
                clean += &format!("{key} = {}\n", kept.join("\n    "));
            }
        }
    }
    Some(clean)
}

fn before_comment(line: &str) -> &str {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    marks.find(|before| before.is_empty() || before.ends_with([' ', '\t'])).unwrap_or(line).trim()
}

/// No INI library reads npm's dialect, with its colons in keys, repeated `key[]` and values in JSON.
pub fn npmrc(text: &str, keep: Keep) -> Option<String> {
    let entries = setting_lines(text).take_while(|line| !line.starts_with('[')).filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        let kept = keep(key.trim().trim_end_matches("[]"), &unquote(value)?)?;
        Some(format!("{}={}\n", key.trim(), quote(&kept)))
    });
    Some(entries.collect())
}

pub fn yarnrc(text: &str, keep: Keep) -> Option<String> {
    let entries = setting_lines(text).filter_map(|line| {
        let (key, value) = line.split_once([' ', '\t'])?;
        let key = unquote(key)?;
        Some(format!("{} {}\n", quote(&key), quote(&keep(&key, &unquote(value)?)?)))
    });
    Some(entries.collect())
}

pub fn go_env(text: &str, keep: Keep) -> Option<String> {
    let entries = setting_lines(text).filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        Some(format!("{key}={}\n", keep(key, before_comment(value))?))
    });
    Some(entries.collect())
}

fn setting_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
}

/// A value as npm and yarn read it, without the comment after it.
fn unquote(value: &str) -> Option<String> {
    let value = value.trim();
    match value.chars().next()? {
        '"' => serde_json::Deserializer::from_str(value).into_iter().next()?.ok(),
        '\'' => value.split('\'').nth(1).map(str::to_owned),
        _ => value.split(['#', ';']).next().map(|value| value.trim().to_owned()),
    }
}

/// A value as npm and yarn write it.
pub fn quote(value: &str) -> String {
    let is_bare = value.parse::<bool>().is_ok() || value.parse::<u64>().is_ok();
    if is_bare { value.to_owned() } else { Value::from(value).to_string() }
}

pub fn toml(text: &str, keep: Keep) -> Option<String> {
    toml::to_string(&clean_tree("", toml::from_str(text).ok()?, keep)?).ok()
}

/// The result is JSON, which is also YAML.
pub fn yaml(text: &str, keep: Keep) -> Option<String> {
    let tree = serde_saphyr::from_str(text).ok().filter(Value::is_object)?;
    serde_json::to_string_pretty(&clean_tree("", tree, keep)?).ok()
}

fn clean_tree(key: &str, value: Value, keep: Keep) -> Option<Value> {
    match value {
        Value::Object(table) => {
            let had_url = table.contains_key("url");
            let entries = table.into_iter().filter_map(|(name, value)| {
                let value = clean_tree(format!("{key}.{name}").trim_start_matches('.'), value, keep)?;
                Some((name, value))
            });
            let table: serde_json::Map<_, _> = entries.collect();
            // An index without its URL would make the tool refuse the whole file.
            (!table.is_empty() && had_url == table.contains_key("url")).then_some(table.into())
        }
        Value::Array(items) => {
            // A command line is kept whole or not at all, and a flag's value may be the next item.
            let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            if words.len() > 1 {
                keep(key, &words.join(" "))?;
            }
            let items: Vec<_> = items.into_iter().filter_map(|item| clean_tree(key, item, keep)).collect();
            (!items.is_empty()).then_some(items.into())
        }
        Value::String(text) => keep(key, &text).map(Value::from),
        Value::Bool(_) | Value::Number(_) => keep(key, &value.to_string()).map(|_| value),
        Value::Null => None,
    }
}
