use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use regex::bytes::{Regex, RegexBuilder};

use crate::{ErrorKind, Folders, JailError, Kind};

/// These are closed with all that is in them.
const PLACES: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".password-store",
    ".config/gcloud",
    ".config/gh",
    ".docker/config.json",
    ".local/share/keyrings",
    "/proc",
];

/// Files only: a folder named `token` or `.env` holds source or a Python environment.
const FILES: &[&str] = &[
    "{.env,.env[._-]*,*.env,.envrc,.dev.vars}",
    "id_{rsa,dsa,ecdsa,ed25519}{,_*,-*}",
    "ssh_host_*_key",
    "*.{pem,key,p8,p12,pfx,ppk,jks,keystore,kdbx,tfstate}",
    "{.netrc,_netrc,.npmrc,.pypirc,.pgpass,.my.cnf,.htpasswd,.s3cfg,kubeconfig}",
    "{auth.json,tokens.json,client_secret*.json,service[_-]account*.json}",
    // The word must end the name, and the extension be one for data: `tokenizer.json` and `token.rs` pass.
    "{,*[._-]}{token,{access,auth,refresh}{,_,-}token{,s},credential{,s},secret{,s},password{,s},api{,_,-}key{,s}}\
     {,.json,.yaml,.yml,.toml,.txt,.ini,.cfg,.conf,.csv,.xml,.properties}",
    "{secrets,credentials}.*.{json,yaml,yml,toml,enc}",
];
const BACKUPS: [&str; 5] = ["~", ".bak", ".old", ".orig", ".backup"];
const EXAMPLES: &[&str] = &["{,*[._-]}{example,sample,template,dist}{,.*}", "*.{pub,ts,js,rs,go,py,c,h,md}"];

/// The names of files that hold secrets: keys and their folders, `.env` files other than examples, tokens
/// and credentials. Letter case does not count.
#[derive(Clone, Debug)]
pub struct SensitiveNames {
    places: Globs,
    files: Globs,
    examples: Globs,
}

impl SensitiveNames {
    /// The built-in names and `more`. Each of those closes all that it matches and all inside that, at any
    /// depth unless it starts with `/`. `*` stays within a name, and `**` spans folders.
    pub fn new(more: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, JailError> {
        let more: Vec<_> = more.into_iter().collect();
        let places = PLACES.iter().copied().chain(more.iter().map(AsRef::as_ref)).flat_map(|glob| {
            let bare = glob.trim_start_matches("./").trim_end_matches('/');
            let anchored = if bare.starts_with('/') { bare.to_owned() } else { format!("**/{bare}") };
            [(glob, format!("{anchored}/**")), (glob, anchored)]
        });
        let plain = |globs: &[&'static str]| compile(globs.iter().map(|glob| (*glob, (*glob).to_owned())));
        Ok(Self { places: compile(places)?, files: plain(FILES)?, examples: plain(EXAMPLES)? })
    }

    /// The spellings of a glob that [`new`](Self::new) needs. One that starts with `/` or `~/` may go through a
    /// link, and must hold for the real path too.
    pub fn spellings(glob: &str, folders: &Folders) -> Vec<String> {
        if !glob.starts_with('/') && !glob.starts_with("~/") {
            return vec![glob.to_owned()];
        }
        let wild = glob.find(['*', '?', '[', '{', '\\']).and_then(|at| glob[..=at].rfind('/'));
        let (fixed, rest) = glob.split_at(wild.unwrap_or(glob.len()));
        let fixed = Path::new(if fixed.is_empty() { "/" } else { fixed });
        let spell = |start: PathBuf| globset::escape(start.to_string_lossy().trim_end_matches('/')) + rest;
        vec![spell(folders.expand(fixed)), spell(folders.resolve(fixed))]
    }

    pub(crate) fn matches(&self, path: &Path, kind: Kind) -> bool {
        let path = lower_case(path.as_os_str());
        let name = path.rsplit('/').next().unwrap_or_default();
        let name = BACKUPS.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
        (kind != Kind::Dir && self.files.is_match(name) && !self.examples.is_match(name))
            || self.places.is_match(&path)
    }
}

/// globset's own case folding knows only ASCII.
fn lower_case(text: &std::ffi::OsStr) -> String {
    text.to_string_lossy().to_lowercase()
}

/// One automaton for a list of globs. A `GlobSet` would try several strategies on each of many entries.
#[derive(Clone, Debug)]
struct Globs(Regex);

impl Globs {
    fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }
}

/// Takes each glob as it was given, and as it is to be matched.
fn compile<'a>(globs: impl Iterator<Item = (&'a str, String)>) -> Result<Globs, JailError> {
    let invalid = |given: &str, why: &dyn ToString| JailError {
        kind: ErrorKind::InvalidGlob(why.to_string()),
        path: given.into(),
    };
    let pattern = |(given, glob): (&str, String)| {
        let glob = GlobBuilder::new(&lower_case(glob.as_ref()))
            .literal_separator(true)
            .empty_alternates(true)
            .build();
        glob.map(|glob| format!("(?:{})", glob.regex())).map_err(|error| invalid(given, error.kind()))
    };
    let patterns = globs.map(pattern).collect::<Result<Vec<_>, _>>()?;
    RegexBuilder::new(&patterns.join("|"))
        .dot_matches_new_line(true)
        .build()
        .map(Globs)
        .map_err(|error| invalid("", &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_source_is_not() {
        let names =
            SensitiveNames::new(["*.SQLITE", "private/", "config/prod.*", "/r/only", "ÜBER"]).unwrap();
        let hidden = |name: &str| names.matches(&Path::new("/r").join(name), Kind::File);
        let secrets = ".env .ENV.local prod.env .ssh/config a/.AWS/x id_rsa id_ed25519_work tls.KEY token .token auth_token.json \
            .credentials.yaml .netrc .git-credentials secrets.yml a/b.sqlite a/private/b/c config/prod.yaml only/x über \
            .env~ tls.key.bak terraform.tfstate.backup secrets.prod.yaml api_keys.json accessToken.json a\nb/.ssh/c";
        let source = ".env.example .env.local.sample example.env id_rsa.pub id_rsa_work.pub tokenizer.rs tokenizer.json token.rs \
            token/mod.rs credentials.py design-tokens.json .env/bin/activate environment.yml keyboard.rs a/only .github/x privates \
            .env.d.ts id_rsa_test.go .env.example.md .env.template.prod";
        for (paths, expected) in [(secrets, true), (source, false)] {
            paths.split(' ').for_each(|path| assert_eq!(hidden(path), expected, "{path}"));
        }
        assert!(
            names.matches("/r/.ssh".as_ref(), Kind::Dir) && !names.matches("/r/token".as_ref(), Kind::Dir)
        );
        assert_eq!(SensitiveNames::new(["a["]).unwrap_err().path, Path::new("a["));
    }
}
