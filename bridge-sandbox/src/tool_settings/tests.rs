use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;
use url::Url;

use super::*;

/// A file of each kind, in which `HIDDEN` marks what must not come out.
const FILES: &[(&str, &str)] = &[
    (
        ".config/pip/pip.conf",
        "# HIDDEN\n[global]\nindex_url = https://me:HIDDEN@pip.test/simple?t=HIDDEN  # HIDDEN\n\n\
         extra-index-url =\n    http://localhost:3141/a\n    ; HIDDEN\n    https://HIDDEN@pip2.test/b\n\
         cert: ~/ca.pem\nclient-cert = /keys/HIDDEN.pem\nproxy = http://HIDDEN.test\nodd = HIDDEN\n\
         timeout = 60\n[install]\nfind-links = file:///wheels\nno-binary = tokenizers\n",
    ),
    (
        ".config/uv/uv.toml",
        "cache-dir = '~/uv-cache' # HIDDEN\npublish-url = 'https://HIDDEN.test'\nnative-tls = true\n\
         [[index]]\nname = 'own'\nurl = 'https://me:HIDDEN@uv.test/simple'\ndefault = true\n\
         [[index]]\nname = 'malformed'\nurl = 'https://me:x/HIDDEN@uv3.test/'\n\
         [pip]\nextra-index-url = ['https://uv2.test/#HIDDEN']\nodd = 'HIDDEN'\n",
    ),
    (
        ".npmrc",
        "; HIDDEN\nregistry = https://me:${NPM_TOKEN}@${NPM_HOST}/ ; HIDDEN\n\n\
         @auth:registry=\"https://npm2.test/feed@Local/\"\n//npm.test/:_authToken=HIDDEN\n_auth=HIDDEN\n\
         @other:registry=https://npm3.test/${NPM_TOKEN}/\nodd=HIDDEN\nkey=HIDDEN\ncache=${HOME}/npm-cache\n\
         https-proxy=http://HIDDEN.test\nsave-exact=true#HIDDEN\n",
    ),
    (".config/pnpm/rc", "store-dir=~/pnpm store\n"),
    (".yarnrc", "# HIDDEN\nregistry \"https://me:HIDDEN@yarn.test\"\nodd HIDDEN\nnetwork-timeout 600\n"),
    (
        ".yarnrc.yml",
        "npmAuthToken: HIDDEN\nnpmScopes:\n  own:\n    npmRegistryServer: https://berry.test # HIDDEN\n    \
         npmAuthIdent: HIDDEN\nnpmRegistries:\n  'https://me:HIDDEN@berry.test':\n    odd: true\n",
    ),
    (
        ".cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'own'\n[source.own]\n\
         registry = 'sparse+https://me:HIDDEN@cargo.test/index/'\n[source.vendored]\ndirectory = 'vendor'\n\
         [registries.work]\nindex = 'https://cargo2.test/git'\ntoken = 'HIDDEN'\n\
         credential-provider = ['HIDDEN']\n[env]\nODD = 'HIDDEN'\n[http]\nproxy = 'HIDDEN.test:1'\n\
         [alias]\nb = ['build', '--locked']\np = ['publish', '--token', 'HIDDEN']\n[build]\njobs = 2\n",
    ),
    (
        ".config/go/env",
        "GOPROXY=https://me:HIDDEN@go.test,go2.test|direct\nGOAUTH=HIDDEN\nODD=HIDDEN\nGOMODCACHE=/go-modules\n",
    ),
    (
        ".m2/settings.xml",
        "<?xml version='1.0'?>\n<settings xmlns='http://maven.apache.org/SETTINGS/1.0.0'><!-- HIDDEN -->\n\
         <localRepository>${user.home}/jars</localRepository>\n\
         <servers><server><id>own</id><password>HIDDEN</password></server></servers>\n\
         <proxies><proxy><active>true</active><host>HIDDEN.test</host></proxy></proxies>\n\
         <mirrors><mirror odd='HIDDEN'><id>a&amp;b</id><mirrorOf>*</mirrorOf>\n\
         <url>\n https://me:HIDDEN@maven.test/all\n</url></mirror></mirrors>\n\
         <profiles><profile><id>own</id><properties><odd>HIDDEN</odd></properties><repositories>\n\
         <repository><id>r</id><url>https://maven2.test/r</url></repository>\n\
         <repository><id>unknown</id><url>${odd}</url></repository></repositories></profile></profiles>\n\
         <activeProfiles><activeProfile>own</activeProfile></activeProfiles></settings>\n",
    ),
    (
        ".gitconfig",
        "# HIDDEN\n[user]\nname = Ada\nsigningkey = HIDDEN\n[commit]\ngpgsign\n[odd]\nname = HIDDEN\n\
         [http]\nextraHeader = HIDDEN\nsslKey = /HIDDEN\n[credential]\nhelper = HIDDEN\n\
         [url \"https://me:HIDDEN@git.test/\"]\ninsteadOf = ssh://git@git.test/\n\
         [url \"git@ssh.test:\"]\ninsteadOf = https://ssh.test/\n[core]\nhooksPath = ~/hooks\n\
         [alias]\nmine = log --author=me\na = !curl -H 'Authorization: HIDDEN'\nb = !GH_TOKEN=HIDDEN gh\n\
         c = push https://HIDDEN@git.test\n",
    ),
];

const VARIABLES: &[(&str, &str)] = &[
    ("NPM_HOST", "npm.test"),
    ("NPM_TOKEN", "HIDDEN"),
    ("PIP_ODD", "HIDDEN"),
    ("UV_INDEX", "own=https://me:HIDDEN@variable.test/"),
    ("UV_INDEX_OWN_PASSWORD", "HIDDEN"),
    ("CARGO_REGISTRIES_WORK_TOKEN", "HIDDEN"),
    ("GOPROXY", "me:HIDDEN@go.test"),
    ("GOFLAGS", "-ldflags=-X=main.apiKey=HIDDEN"),
    ("GRADLE_OPTS", "-Dodd=HIDDEN"),
];

struct Home(TempDir);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| home.write(name, text));
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Trusts only what lies in this home and outside its `project`, so the system's files play no part.
    fn read(&self, variables: &[(&str, &str)]) -> ToolSettings {
        read(&Source {
            home: self.0.path(),
            env: &variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            git: Some(&which::which("git").unwrap()),
            git_dir: Some(&self.path("project/.git")),
            proxy_port: 3128,
            is_trusted: &|path| path.starts_with(self.0.path()) && !path.starts_with(self.path("project")),
        })
    }

    fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new(which::which("git").unwrap());
        git.args(arguments).env_clear().env("HOME", self.0.path()).current_dir(self.0.path());
        String::from_utf8(git.output().unwrap().stdout).unwrap()
    }

    /// What git reads in the file that is written for it.
    fn git_settings(&self) -> String {
        self.write("written", file(&self.read(&[]), ".gitconfig"));
        self.git(&["config", "--file", "written", "--list"])
    }
}

fn file<'a>(settings: &'a ToolSettings, name: &str) -> &'a str {
    &settings.files[Path::new(name)]
}

fn indexes(settings: &ToolSettings) -> Vec<&str> {
    settings.indexes.iter().map(Url::as_str).collect()
}

#[test]
fn each_tool_names_its_indexes_paths_and_caches() {
    let home = Home::with(FILES);
    let settings = home.read(VARIABLES);
    let expected =
        "http://localhost:3141/a https://berry.test/ https://cargo.test/index/ https://cargo2.test/git
        https://go.test/ https://go2.test/ https://maven.test/all https://maven2.test/r https://npm.test/
        https://npm2.test/feed@Local/ https://pip.test/simple https://pip2.test/b https://uv.test/simple
        https://uv2.test/ https://variable.test/ https://yarn.test/";
    assert_eq!(indexes(&settings), Vec::from_iter(expected.split_whitespace()));

    let mut readable =
        [".config/git/attributes", ".config/git/ignore", "ca.pem", "hooks", "vendor", "/wheels"]
            .map(|name| home.path(name));
    readable.sort();
    assert_eq!(settings.readable, readable);
    for cache in
        [".cache/pip", "uv-cache", "npm-cache/_cacache", "pnpm store", ".cargo/git", "/go-modules", "jars"]
    {
        assert!(settings.caches.contains(&home.path(cache)), "{cache}");
    }
    assert_eq!(settings.private_folders, [] as [PathBuf; 0]);
}

#[test]
fn what_matters_to_builds_is_kept() {
    let settings = Home::with(FILES).read(VARIABLES);
    for (name, kept) in [
        (".config/pip/pip.conf", "extra-index-url = http://localhost:3141/a\n    https://pip2.test/b\n"),
        (".config/pip/pip.conf", "no-binary = tokenizers\n"),
        (".config/uv/uv.toml", "native-tls = true"),
        (".npmrc", "save-exact=true\n"),
        (".yarnrc", "\"network-timeout\" 600\n"),
        (".cargo/config.toml", "b = [\"build\", \"--locked\"]"),
        (".cargo/config.toml", "jobs = 2"),
        (".config/go/env", "GOPROXY=https://go.test,go2.test|direct\n"),
        (".m2/settings.xml", "<id>a&amp;b</id>\n<mirrorOf>*</mirrorOf>"),
        (".m2/settings.xml", "<host>127.0.0.1</host><port>3128</port>"),
    ] {
        assert!(file(&settings, name).contains(kept), "{kept} in {}", file(&settings, name));
    }
    assert!(!file(&settings, ".config/uv/uv.toml").contains("malformed"));
    assert!(!file(&settings, ".m2/settings.xml").contains("unknown"));
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let home = Home::with(FILES);
    let expected = home.read(VARIABLES);
    let variants: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\n{}", text.replace('\n', " \n\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for variant in variants {
        // Git reads its own file, and knows no UTF-16.
        for (name, text) in FILES.iter().filter(|(name, _)| *name != ".gitconfig") {
            home.write(name, variant(text));
        }
        assert_eq!(home.read(VARIABLES), expected);
    }
}

#[test]
fn broken_and_untrusted_files_are_passed_over() {
    let home = Home::with(&[("project/npmrc", "registry=https://npm.test/")]);
    let expected = home.read(&[]);
    for name in
        [".config/pip/pip.conf", ".config/uv/uv.toml", ".yarnrc.yml", ".m2/settings.xml", ".gitconfig"]
    {
        home.write(name, "[<broken\n");
    }
    assert_eq!(home.read(&[("NPM_CONFIG_USERCONFIG", "~/project/npmrc")]), expected);
}

#[test]
fn only_the_tools_own_lasting_variables_pass() {
    let passed = ["PIP_TIMEOUT", "npm_config_fetch_retries", "CARGO_BUILD_JOBS", "RUSTFLAGS", "JAVA_HOME"];
    let dropped = "GIT_DIR GIT_AUTHOR_NAME VIRTUAL_ENV CARGO_MANIFEST_DIR CARGO_PKG_NAME CARGO_TARGET_DIR
        npm_config_local_prefix npm_lifecycle_event UV_PROJECT RUSTUP_TOOLCHAIN PIP_PROXY GOOGLE_API_KEY";
    let variables = Vec::from_iter(dropped.split_whitespace().chain(passed).map(|name| (name, "1")));
    let mut env = Home::with(&[]).read(&variables).env;
    for name in passed {
        assert_eq!(env.remove(name).as_deref(), Some("1"), "{name}");
    }
    assert_eq!(Vec::from_iter(env.keys()), ["GRADLE_OPTS", "UV_LINK_MODE", "pnpm_config_store_dir"]);
}

#[test]
fn folders_outside_the_home_become_private() {
    let home = Home::with(&[("own.conf", "[global]\ntimeout = 5\ncache-dir = /loses\n")]);
    let settings = home.read(&[
        ("XDG_CONFIG_HOME", "/data/config"),
        ("CARGO_HOME", "/data/cargo"),
        ("GOPATH", "/data/go:/data/more"),
        ("PNPM_HOME", "/data/pnpm"),
        ("PIP_CONFIG_FILE", "~/own.conf"),
        ("PIP_CACHE_DIR", "/data/pip"),
    ]);
    assert_eq!(settings.private_folders, ["/data/cargo", "/data/config", "/data/go"].map(PathBuf::from));
    for cache in ["/data/cargo/registry", "/data/go/pkg/mod", "/data/pip", "/data/pnpm/store"] {
        assert!(settings.caches.contains(&cache.into()), "{cache}");
    }
    assert!(file(&settings, "/data/config/pip/pip.conf").contains("timeout = 5"));
    assert!(!settings.env.contains_key("PIP_CONFIG_FILE"));
    assert_eq!(file(&settings, "/data/config/pnpm/rc"), "store-dir=\"/data/pnpm/store\"\n");
    assert_eq!(settings.env["pnpm_config_store_dir"], "/data/pnpm/store");
}

#[test]
fn no_setting_opens_a_folder_with_credentials() {
    let home = Home::with(&[]);
    let expected = home.read(&[]);
    for folder in ["~", "/", "~/.cache", "~/.m2/", "~/x/../.cargo", "relative"] {
        assert_eq!(home.read(&[("UV_CACHE_DIR", folder)]), expected, "{folder}");
        assert_eq!(home.read(&[("PIP_FIND_LINKS", folder)]).readable, expected.readable, "{folder}");
    }
    assert_eq!(home.read(&[("XDG_CACHE_HOME", "/")]), expected);
}

#[test]
fn git_keeps_behaviour_and_neither_signs_nor_turns_to_ssh() {
    let expected = "user.name=Ada\nurl.https://git.test/.insteadof=ssh://git@git.test/\ncore.hookspath=~/hooks\n\
        alias.mine=log --author=me\ncommit.gpgsign=false\ntag.gpgsign=false\ntag.forcesignannotated=false\n\
        gc.auto=0\nmaintenance.auto=false\ngc.worktreepruneexpire=never\n";
    assert_eq!(Home::with(FILES).git_settings(), expected);
}

#[test]
fn git_reads_both_its_files_and_the_trusted_includes() {
    let home = Home::with(&[
        (".config/git/config", "[user]\nname = Ada\n"),
        (".gitconfig", "[includeIf \"gitdir:~/project/\"]\npath = work\n[include]\npath = ~/project/more\n"),
        ("work", "[user]\nemail = ada@work.test\n"),
        ("project/more", "[core]\nhooksPath = /chosen\n[include]\npath = ~/other\n"),
        ("other", "[core]\nexcludesFile = /chosen\n"),
    ]);
    home.git(&["init", "project"]);
    let settings = home.git_settings();
    assert!(settings.starts_with("user.name=Ada\nuser.email=ada@work.test\ncommit."), "{settings}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_secret_comes_out(middle in "[a-z0-9%+=:@!$*,_.-]{0,6}") {
        let secret = format!("hidden{middle}hidden");
        let home = Home::with(&[]);
        FILES.iter().for_each(|(name, text)| home.write(name, text.replace("HIDDEN", &secret)));
        let values = Vec::from_iter(VARIABLES.iter().map(|(name, text)| (*name, text.replace("HIDDEN", &secret))));
        let variables = Vec::from_iter(values.iter().map(|(name, text)| (*name, text.as_str())));
        let output = format!("{:?}", home.read(&variables));
        prop_assert!(!output.contains("hidden"), "{output}");
    }

    #[test]
    fn git_values_stay_text(value in "[a-c \"'\\\\\n\t#;=\\[\\]${}é]{1,12}") {
        let home = Home::with(&[]);
        home.git(&["config", "--global", "alias.odd", &value]);
        let settings = home.git_settings();
        prop_assert!(settings.starts_with(&format!("alias.odd={value}\ncommit.")), "{settings}");
    }
}
