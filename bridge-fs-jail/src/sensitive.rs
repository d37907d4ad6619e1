use std::path::Path;

use globset::{GlobBuilder, GlobSet};

use crate::{ErrorKind, JailError};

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
    "id_{rsa,dsa,ecdsa,ed25519}{,_*,-*,.bak,.old}",
    "ssh_host_*_key",
    "*.{pem,key,p8,p12,pfx,ppk,jks,keystore,kdbx,tfstate}",
    "{.netrc,_netrc,.npmrc,.pypirc,.pgpass,.my.cnf,.htpasswd,.s3cfg,kubeconfig}",
    "{auth.json,tokens.json,client_secret*.json,service[_-]account*.json}",
    // The word must end the name, and the extension be one for data: `tokenizer.json` and `token.rs` pass.
    "{,*[._-]}{token,credential,credentials,secret,secrets,password,passwords,apikey,api_key,api-key}\
     {,.json,.yaml,.yml,.toml,.txt,.ini,.cfg,.conf,.csv,.xml,.properties}{,.bak,.old}",
];

const EXAMPLES: &[&str] = &["{,*[._-]}{example,sample,template,dist}{,.env,.local}", "*.pub"];

/// The names of files that hold secrets: keys and their folders, `.env` files other than examples, tokens
/// and credentials. Letter case does not count.
#[derive(Clone, Debug)]
pub struct SensitiveNames {
    places: GlobSet,
    files: GlobSet,
    examples: GlobSet,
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

    pub(crate) fn hide(&self, path: &Path, is_folder: bool) -> bool {
        let path = path.to_string_lossy().to_lowercase();
        let name = path.rsplit('/').next().unwrap_or_default();
        (!is_folder && self.files.is_match(name) && !self.examples.is_match(name))
            || self.places.is_match(&path)
    }
}

/// Takes each glob as it was given, and as it is to be matched.
fn compile<'a>(globs: impl Iterator<Item = (&'a str, String)>) -> Result<GlobSet, JailError> {
    let invalid = |given: &str, error: globset::Error| JailError {
        kind: ErrorKind::InvalidGlob(error.kind().to_string()),
        path: given.into(),
    };
    // globset's own case folding knows only ASCII.
    let build = |(given, glob): (&str, String)| {
        GlobBuilder::new(&glob.to_lowercase())
            .literal_separator(true)
            .empty_alternates(true)
            .build()
            .map_err(|error| invalid(given, error))
    };
    GlobSet::new(globs.map(build).collect::<Result<Vec<_>, _>>()?).map_err(|error| invalid("", error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_source_is_not() {
        let names =
            SensitiveNames::new(["*.SQLITE", "private/", "config/prod.*", "/r/only", "ÜBER"]).unwrap();
        let hidden = |name: &str| names.hide(&Path::new("/r").join(name), false);
        let secrets = ".env .ENV.local prod.env .ssh/config a/.AWS/x id_rsa id_ed25519_work tls.KEY token .token auth_token.json \
            .credentials.yaml .netrc .git-credentials secrets.yml a/b.sqlite a/private/b/c config/prod.yaml only/x über";
        let source = ".env.example .env.local.sample example.env id_rsa.pub id_rsa_work.pub tokenizer.rs tokenizer.json token.rs \
            token/mod.rs credentials.py design-tokens.json .env/bin/activate environment.yml keyboard.rs a/only .github/x privates";
        for (paths, expected) in [(secrets, true), (source, false)] {
            paths.split(' ').for_each(|path| assert_eq!(hidden(path), expected, "{path}"));
        }
        assert!(names.hide("/r/.ssh".as_ref(), true) && !names.hide("/r/token".as_ref(), true));
        assert_eq!(SensitiveNames::new(["a["]).unwrap_err().path, Path::new("a["));
    }
}
