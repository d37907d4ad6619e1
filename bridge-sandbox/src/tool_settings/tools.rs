//! Where each tool keeps its settings, and which of them may enter the sandbox.
//!
//! A setting has one name however it is spelled: `index_url` in `pip.conf` and the variable
//! `PIP_INDEX_URL` are both `pip-index-url`. The lists are separated by blanks, and `*` stands for any
//! text. A switch in a file needs no listing, since `true` and `false` are no secrets. The settings that
//! move a cache are listed in `folders`.

use super::formats::{self, Format};

pub struct Tool {
    /// What the names of its variables start with. The first also starts the names of its settings.
    pub prefixes: &'static [&'static str],
    /// Its files, the one that wins first. An absolute path is the system's file, which is visible as it is.
    pub files: &'static [(&'static str, Format)],
    /// The variable that names a file to read in place of the first of `files`.
    pub file_variable: &'static str,
    /// Sections that hold the same keys as the top of the file.
    pub sections: &'static str,
    /// Keys whose values are indexes or mirrors, as URLs or as folders.
    pub indexes: &'static str,
    /// Keys whose values are paths that the tool must read.
    pub paths: &'static str,
    /// The other keys to keep.
    pub plain: &'static str,
}

const NONE: Tool =
    Tool { prefixes: &[""], files: &[], file_variable: "", sections: "", indexes: "", paths: "", plain: "" };

pub const TOOLS: &[Tool] = &[PIP, UV, NPM, YARN, CARGO, GO, OTHER_VARIABLES];

const PIP: Tool = Tool {
    prefixes: &["pip-"],
    files: &[
        ("xdg-config-home/pip/pip.conf", formats::pip_conf),
        ("~/.pip/pip.conf", formats::pip_conf),
        ("/etc/pip.conf", formats::pip_conf),
        ("/etc/xdg/pip/pip.conf", formats::pip_conf),
    ],
    file_variable: "pip-config-file",
    sections: "global install download wheel index list lock",
    indexes: "index-url extra-index-url find-links",
    paths: "cert constraint build-constraint",
    plain: "trusted-host timeout default-timeout retries no-index no-binary only-binary prefer-binary pre
        no-cache-dir no-build-isolation require-virtualenv require-hashes break-system-packages no-input
        disable-pip-version-check root-user-action progress-bar upgrade-strategy use-feature use-deprecated
        uploaded-prior-to",
};

const UV: Tool = Tool {
    prefixes: &["uv-"],
    files: &[
        ("xdg-config-home/uv/uv.toml", formats::toml),
        ("/etc/xdg/uv/uv.toml", formats::toml),
        ("/etc/uv/uv.toml", formats::toml),
    ],
    file_variable: "uv-config-file",
    sections: "pip",
    indexes: "index default-index index-url extra-index-url find-links *-install-mirror",
    paths: "python-install-dir",
    plain: "index-name index-format index-strategy allow-insecure-host insecure-host native-tls system-certs
        offline no-cache resolution prerelease fork-strategy exclude-newer* python-preference python-downloads
        managed-python no-managed-python compile-bytecode concurrent-* http-timeout http-retries no-build*
        no-binary* only-binary torch-backend add-bounds",
};

/// pnpm reads npm's file too, and the same keys in its own.
const NPM: Tool = Tool {
    prefixes: &["npm-config-", "pnpm-config-"],
    files: &[
        ("~/.npmrc", formats::npmrc),
        ("xdg-config-home/pnpm/config.yaml", formats::yaml),
        ("xdg-config-home/pnpm/auth.ini", formats::npmrc),
        ("xdg-config-home/pnpm/rc", formats::npmrc),
        ("/etc/npmrc", formats::npmrc),
        ("/usr/etc/npmrc", formats::npmrc),
        ("/usr/local/etc/npmrc", formats::npmrc),
    ],
    file_variable: "npm-config-userconfig",
    indexes: "registry @*:registry registries-default registries-@* disturl *-mirror *-binary-site *-binary-host",
    paths: "cafile",
    plain:
        "ca strict-ssl fetch-* maxsockets network-concurrency offline prefer-offline audit audit-level fund
        update-notifier ignore-scripts engine-strict legacy-peer-deps save-exact save-prefix lockfile-version
        install-strategy node-linker hoist-pattern public-hoist-pattern resolution-mode before
        min-release-age* minimum-release-age* replace-registry-host script-shell",
    ..NONE
};

const YARN: Tool = Tool {
    prefixes: &["yarn-"],
    files: &[("~/.yarnrc", formats::yarnrc), ("~/.yarnrc.yml", formats::yaml)],
    indexes: "registry @*:registry *npm-registry-server disturl *-mirror *-binary-site",
    paths: "cafile ca-file-path https-ca-file-path",
    plain: "network-timeout network-concurrency http-timeout http-retry unsafe-http-whitelist node-linker
        save-prefix default-semver-range-prefix enable-scripts ignore-scripts npm-minimal-age-gate",
    ..NONE
};

/// The build folders are left out, because one outside the project could not be written.
const CARGO: Tool = Tool {
    prefixes: &["cargo-"],
    files: &[("cargo-home/config", formats::toml), ("cargo-home/config.toml", formats::toml)],
    indexes: "registries-*-index source-*-registry source-*-directory source-*-git",
    paths: "http-cainfo",
    plain: "source-*-replace-with source-*-branch source-*-tag source-*-rev registry-default
        registries-*-protocol net-retry net-offline net-git-fetch-with-cli http-timeout http-multiplexing
        http-check-revoke http-low-speed-limit build-jobs build-target build-rustflags build-rustdocflags
        build-rustc-wrapper build-incremental incremental target-*-linker target-*-runner target-*-rustflags
        profile-* resolver-* term-* alias-*",
    ..NONE
};

const GO: Tool = Tool {
    files: &[("xdg-config-home/go/env", formats::go_env)],
    file_variable: "goenv",
    indexes: "goproxy gosumdb",
    plain:
        "goprivate gonoproxy gonosumdb goinsecure govcs goflags gotoolchain goexperiment go111module goroot
        goamd64 cgo-enabled cgo-*flags",
    ..NONE
};

/// `RUSTUP_TOOLCHAIN` and `PYENV_VERSION` are left out. Launchers set them for the program that they
/// start, and they would override the project's own choice.
const OTHER_VARIABLES: Tool = Tool {
    indexes: "rustup-dist-server rustup-update-root corepack-npm-registry bun-config-registry mvnw-repourl
        playwright-download-host electron-mirror nvm-nodejs-org-mirror",
    paths: "ssl-cert-file ssl-cert-dir requests-ca-bundle curl-ca-bundle node-extra-ca-certs git-ssl-cainfo",
    plain: "rustflags rustdocflags rustc-wrapper rustup-home java-home maven-home m2-home gradle-home
        pyenv-root rbenv-root nvm-dir fnm-dir volta-home sdkman-dir asdf-dir asdf-data-dir mise-data-dir",
    ..NONE
};

/// The colon keeps every `GIT_*` variable from matching.
pub const GIT: Tool = Tool {
    prefixes: &["git:"],
    paths: "core-excludesfile core-attributesfile core-hookspath commit-template http-*sslcainfo http-*sslcapath",
    plain:
        "user-name user-email author-name author-email committer-name committer-email alias-* url-*-insteadof
        core-autocrlf core-eol core-safecrlf core-whitespace core-abbrev core-commentchar core-quotepath
        init-defaultbranch pull-* push-default fetch-* rebase-* merge-conflictstyle merge-ff diff-algorithm
        diff-renames diff-context diff-submodule apply-whitespace commit-cleanup status-* log-date pretty-*
        format-pretty branch-sort branch-autosetup* tag-sort checkout-defaultremote grep-patterntype rerere-*
        i18n-* safe-directory safe-barerepository protocol-* filter-lfs-* http-version http-postbuffer",
    ..NONE
};

pub const MAVEN: Tool = Tool {
    prefixes: &["maven:"],
    indexes: "mirrors-mirror-url profiles-*-repository-url profiles-*-plugin-repository-url",
    plain: "mirrors-mirror-id mirrors-mirror-mirror-of mirrors-*-layout profiles-profile-id
        profiles-profile-activation-jdk profiles-*-repository-id profiles-*-repository-layout
        profiles-*-update-policy profiles-*-checksum-policy active-profiles-active-profile
        plugin-groups-plugin-group",
    ..NONE
};

/// Spells `indexUrl`, `INDEX_URL` and `index.url` all as `index-url`.
pub fn setting_name(key: &str) -> String {
    let mut name = String::new();
    let mut after_lowercase = false;
    for letter in key.chars() {
        if after_lowercase && letter.is_ascii_uppercase() {
            name.push('-');
        }
        after_lowercase = letter.is_ascii_lowercase();
        name.push(if matches!(letter, '_' | '.') { '-' } else { letter.to_ascii_lowercase() });
    }
    name
}

pub fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == name,
    })
}
