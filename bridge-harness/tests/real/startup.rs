//! A Harness that cannot be found, installed or started.

use std::{fs, path::Path};

use bridge_core::{Harness, harness::HarnessState};
use bridge_harness::{Connect, Dsh, Launch};
use bridge_testkit::{Scratch, eventually, install, is_running};

use crate::{managed::launch, unavailable};

fn write_script(scratch: &Scratch, path: &Path, body: &str) {
    let search = std::env::var("PATH").unwrap();
    scratch.executable(path, &format!("PATH='{search}'\n{body}"));
}

#[tokio::test]
async fn a_failed_start_names_its_cause_and_the_next_call_tries_afresh() {
    let scratch = Scratch::new();
    let command = scratch.root().join("wrapper");
    let harness = Dsh::start(Connect::Managed(Launch { command: Some(command.clone()), ..launch(&scratch) }));
    assert_eq!(unavailable(&*harness).await.code.to_string(), "harness-not-found");

    let dsh = format!("exec '{}' \"$@\"", install::harness().display());
    write_script(&scratch, &command, &format!("echo 'http://127.0.0.1/?token=s3cret'; {dsh} --no-such-flag"));
    let failure = unavailable(&*harness).await;
    assert_eq!(failure.code.to_string(), "harness-start-failed");
    assert!(failure.error.contains("--no-such-flag") && !failure.error.contains("s3cret"), "{failure}");
    assert_eq!((harness.status().state, harness.status().error), (HarnessState::Down, Some(failure.error)));

    write_script(&scratch, &command, &dsh);
    harness.presets().await.unwrap();
    harness.stop().await;
}

#[tokio::test]
async fn each_obstacle_to_installing_has_its_own_failure() {
    let scratch = Scratch::new();
    let bin = scratch.project("bin");
    let mut bare = Launch { command: None, ..launch(&scratch) };
    bare.env.extend([("PATH".into(), bin.clone().into()), ("PIP_NO_INDEX".into(), "1".into())]);
    let forbidden = Dsh::start(Connect::Managed(bare.clone()));
    assert_eq!(unavailable(&*forbidden).await.code.to_string(), "harness-not-found");
    forbidden.stop().await;

    bare.install = true;
    let harness = Dsh::start(Connect::Managed(bare.clone()));
    assert_eq!(unavailable(&*harness).await.code.to_string(), "python-missing");

    write_script(&scratch, &bin.join("python3"), "echo 'ensurepip is not available'; exit 1");
    let failure = unavailable(&*harness).await;
    assert!(failure.code.to_string() == "venv-failed" && failure.error.contains("ensurepip"), "{failure}");

    write_script(
        &scratch,
        &bin.join("python3"),
        &format!("exec '{}' \"$@\"", install::harness().with_file_name("python3").display()),
    );
    let failure = unavailable(&*harness).await;
    assert!(
        failure.code.to_string() == "pip-failed" && failure.error.contains("No matching distribution"),
        "{failure}"
    );
    harness.stop().await;

    let pid_file = scratch.root().join("pid");
    write_script(
        &scratch,
        &bin.join("python3"),
        &format!("echo $$ >'{}'; exec sleep 600", pid_file.display()),
    );
    let harness = Dsh::start(Connect::Managed(bare));
    let pid =
        eventually("the installer", async || fs::read_to_string(&pid_file).ok()?.trim().parse().ok()).await;
    assert_eq!(harness.status().state, HarnessState::Installing);
    harness.stop().await;
    assert!(!is_running(pid));
}
