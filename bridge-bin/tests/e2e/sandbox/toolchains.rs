//! Real package managers add a dependency from a local index, with no approval and no setting of the bridge.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bridge_testkit::{Bridge, FileServer, Hermes, Scratch, Step, install, script};
use serde_json::{Value, json};

use super::{give_away_if_root, play, repository};
use crate::world::bridge;

const COMMIT: &str = "git add -A && git commit -qm 'Add a dependency'";
/// Writes the wheel of a package with one module, and files each wheel under its project's name.
const PYTHON_INDEX: &str = r#"
mkdir -p greet-1.0.dist-info; echo 'WORD = "hello"' > greet.py; cd greet-1.0.dist-info; touch RECORD
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n' > METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL; cd ..
python3 -m zipfile -c greet-1.0-py3-none-any.whl greet.py greet-1.0.dist-info
for wheel in *.whl; do name=$(echo ${wheel%%-*} | tr _A-Z -a-z); mkdir -p simple/$name; mv $wheel simple/$name; done"#;
const NPM_INDEX: &str = r#"
for name in greet old; do
  mkdir -p package; echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" > package/package.json
  echo 'module.exports = "hello"' > package/index.js; tar czf $name.tgz package
  dist="{\"tarball\": \"URL/$name.tgz\", \"shasum\": \"$(sha1sum $name.tgz | cut -c-40)\"}"
  echo "{\"name\": \"$name\", \"dist-tags\": {\"latest\": \"1.0.0\"}, \"versions\": {\"1.0.0\": {\"name\": \"$name\", \"version\": \"1.0.0\", \"dist\": $dist}}}" > $name
done"#;
const CARGO_INDEX: &str = r#"
echo '{"dl": "URL/{crate}.crate"}' > config.json
for name in greet older; do
  mkdir -p $name-1.0.0/src ${name:0:2}/${name:2:2}; echo 'pub const WORD: &str = "hello";' > $name-1.0.0/src/lib.rs
  printf '[package]\nname = "%s"\nversion = "1.0.0"\nedition = "2021"\n' $name > $name-1.0.0/Cargo.toml; tar czf $name.crate $name-1.0.0
  echo "{\"name\": \"$name\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sha256sum $name.crate | cut -c-64)\"}" > ${name:0:2}/${name:2:2}/$name
done"#;

/// A user with a toolchain on `PATH`, and a package index on loopback that their own settings name.
struct User {
    scratch: Scratch,
    index: FileServer,
    path: String,
}

impl User {
    /// `URL` in both scripts stands for the index's address.
    fn new(tools: &[PathBuf], index: &str, settings: &str) -> Self {
        let scratch = Scratch::new();
        let server = FileServer::start(&scratch.project("index"));
        let inherited = std::env::var_os("PATH").unwrap();
        let path =
            std::env::join_paths(tools.iter().cloned().chain(std::env::split_paths(&inherited))).unwrap();
        fs::create_dir(scratch.home().join(".cache")).unwrap();
        let user = Self { scratch, index: server, path: path.into_string().unwrap() };
        user.sh(&user.scratch.project("index"), index);
        user.sh(&user.scratch.home(), settings);
        user
    }

    fn python(settings: &str) -> Self {
        let index = format!(
            "cp {}/*.whl .; {PYTHON_INDEX}",
            install::wheels(&["pytest==8.4.2", "colorama==0.4.6"]).display()
        );
        Self::new(&[install::python_tools("uv", &["uv==0.14.0"])], &index, settings)
    }

    fn sh(&self, folder: &Path, script: &str) -> String {
        self.scratch
            .sh(folder, &format!("PATH='{}'\n{}", self.path, script.replace("URL", &self.index.url())))
    }

    async fn bridge(&self) -> Bridge {
        bridge(&self.scratch).env("PATH", &self.path).start().await
    }

    /// A project at the top of a repository and one in a subfolder, each set up and used by the user.
    fn projects(&self, ignored: &str, set_up: &str) -> [PathBuf; 2] {
        [("top", "."), ("outer", "services/app")].map(|(name, inside)| {
            let repository = repository(&self.scratch, name, &format!("printf '{ignored}' > .gitignore"));
            fs::create_dir_all(repository.join(inside)).unwrap();
            let project = repository.join(inside).canonicalize().unwrap();
            self.sh(&project, &format!("{set_up}\n{COMMIT}"));
            project
        })
    }

    /// Every name, mode and byte in the home folder, but for the projects and what Harness unpacks.
    fn home_listing(&self) -> String {
        let find = r"find . \( -path ./code -o -path ./.cache/pkg \) -prune -o";
        self.sh(
            &self.scratch.home(),
            &format!(r"{find} -printf '%p %m\n' | sort; {find} -type f -exec md5sum {{}} + | sort"),
        )
    }

    /// The agent adds a dependency, tests and commits, and the user can then run the tests too.
    async fn assert_task_passes(&self, bridge: &Bridge, project: &Path, add: &str, test: &str) {
        let before = self.home_listing();
        let steps = [add, test, COMMIT].map(Step::bash);
        let reply = play(bridge, project, steps, json!({"checks": [test], "waitMs": 110_000})).await;
        self.assert_clean(&reply, project);
        assert_eq!(self.home_listing(), before);
        self.sh(project, test);
    }

    #[track_caller]
    fn assert_clean(&self, reply: &Value, project: &Path) {
        assert!(
            reply["status"] == "done" && !reply["toolResults"].to_string().contains("[exit code"),
            "{reply}"
        );
        assert!(
            ["refused", "disarmed", "discarded", "background"].iter().all(|field| reply[field].is_null()),
            "{reply}"
        );
        assert_eq!(
            self.sh(project, "git status --short; git log -1 --format='%an %s'"),
            "Tester Add a dependency\n"
        );
    }
}

const PYTHON_IGNORED: &str = r".venv\n__pycache__\n.pytest_cache\n";
const PYTHON_TEST: &str = r"printf 'import greet\ndef test_it(): assert greet.WORD\n' > test_app.py";
const UV_SETTINGS: &str =
    r#"mkdir -p .config/uv; printf '[[index]]\nurl = "URL/simple"\ndefault = true\n' > .config/uv/uv.toml"#;
const UV_PROJECT: &str = "uv init -q --bare --vcs none --name app; uv add -q --dev pytest";

#[tokio::test]
async fn pip() {
    let user = User::python(
        r"mkdir -p .config/pip; printf '[global]\nindex-url = URL/simple\ndisable-pip-version-check = true\n' > .config/pip/pip.conf",
    );
    let bridge = user.bridge().await;
    for project in user.projects(
        PYTHON_IGNORED,
        "python3 -m venv .venv; .venv/bin/pip install -q pytest; echo pytest > requirements.txt",
    ) {
        let add = format!(
            "echo greet >> requirements.txt && .venv/bin/pip install -r requirements.txt && {PYTHON_TEST}"
        );
        user.assert_task_passes(&bridge, &project, &add, ".venv/bin/pytest").await;
        play(&bridge, &project, [], json!({"sandbox": "read-only", "checks": [".venv/bin/pytest"]})).await;
    }
}

#[tokio::test]
async fn uv() {
    let user = User::python(UV_SETTINGS);
    let bridge = user.bridge().await;
    for project in user.projects(PYTHON_IGNORED, UV_PROJECT) {
        user.assert_task_passes(
            &bridge,
            &project,
            &format!("uv add greet && {PYTHON_TEST}"),
            "uv run pytest",
        )
        .await;
    }
}

#[tokio::test]
async fn hermes_hands_over_a_task_that_needs_a_new_dependency() {
    let user = User::python(UV_SETTINGS);
    let (bridge, [project, _]) = (user.bridge().await, user.projects(PYTHON_IGNORED, UV_PROJECT));
    give_away_if_root(&user.scratch, &project);
    let steps = [&format!("uv add greet && {PYTHON_TEST}"), "uv run pytest", COMMIT].map(Step::bash);
    let arguments = json!({"task": script(steps), "cwd": project, "checks": ["uv run pytest"]});
    let run =
        Hermes::with_server(bridge.url(), bridge.token()).run([Hermes::call("agent_run", arguments)]).await;
    user.assert_clean(&run.reply(0), &project);
    assert!(user.index.requests().iter().any(|request| request.ends_with("greet-1.0-py3-none-any.whl")));
}

#[tokio::test]
async fn npm_and_pnpm() {
    let tools = [install::node().with_file_name(""), install::npm("pnpm@10.34.11").join("pnpm/bin")];
    for (manager, install) in [("npm", "npm ci"), ("pnpm.cjs", "pnpm.cjs install --frozen-lockfile")] {
        let user = User::new(
            &tools,
            NPM_INDEX,
            r"printf 'registry=URL\naudit=false\nupdate-notifier=false\n' > .npmrc",
        );
        let bridge = user.bridge().await;
        for project in
            user.projects("node_modules", &format!("echo '{{}}' > package.json; {manager} add old"))
        {
            let test = format!(r#"{install} && node -e 'require("old"), require("greet")'"#);
            user.assert_task_passes(&bridge, &project, &format!("{manager} add greet"), &test).await;
        }
    }
}

#[tokio::test]
async fn cargo() {
    let settings = r#"mkdir .cargo; printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+URL/"\n' > .cargo/config.toml"#;
    let user = User::new(&[Path::new(env!("CARGO")).with_file_name("")], CARGO_INDEX, settings);
    let bridge = user.bridge().await;
    let add = r#"echo 'greet = "1"' >> Cargo.toml; echo '#[test] fn it() { assert_eq!(greet::WORD, older::WORD) }' > src/lib.rs"#;
    let set_up =
        r#"cargo init -q --lib --vcs none --name app; echo 'older = "1"' >> Cargo.toml; cargo build -q"#;
    for project in user.projects("target", set_up) {
        user.assert_task_passes(&bridge, &project, add, "cargo test").await;
    }

    // A member of a fresh clone: the crate is not fetched yet, and the workspace has no `target`.
    let workspace = repository(&user.scratch, "workspace", "echo target > .gitignore");
    user.sh(
        &workspace,
        &format!(
            r#"printf '[workspace]\nresolver = "3"\n' > Cargo.toml; mkdir member; cd member; {set_up}; {add}
        cargo generate-lockfile -q; rm -r ../target ~/.cargo/registry"#
        ),
    );
    play(&bridge, &workspace.join("member"), [], json!({})).await;
    assert!(!workspace.join("target").exists());
    play(&bridge, &workspace.join("member"), [], json!({"checks": ["cargo test"]})).await;
    assert!(workspace.join("target/debug").exists());
}
