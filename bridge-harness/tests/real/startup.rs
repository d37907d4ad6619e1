//! A Harness that cannot be found, installed or started.

use std::{fs, path::Path};

use bridge_core::harness::{Catalog, HarnessState, Process, Unavailable};
use bridge_harness::Launch;
use bridge_testkit::{Scratch, eventually, install, is_running};

use crate::{managed::launch, start_managed, unavailable};

fn write_script(scratch: &Scratch, path: &Path, body: &str) {
    let search = std::env::var("PATH").unwrap();
    scratch.executable(path, &format!("PATH='{search}'\n{body}"));
}

#[tokio::test]
async fn a_failed_start_names_its_cause_and_the_next_call_tries_afresh() {
    let scratch = Scratch::new();
    let command = scratch.root().join("wrapper");
    let harness = start_managed(Launch { command: Some(command.clone()), ..launch(&scratch) }).await;
    assert_eq!(unavailable(&*harness).await, Unavailable::NoSuchProgram(command.clone()));

    let dsh = format!("exec '{}' \"$@\"", install::harness().display());
    write_script(&scratch, &command, &format!("echo 'http://127.0.0.1/?token=s3cret'; {dsh} --no-such-flag"));
    let failure = unavailable(&*harness).await;
    assert!(matches!(failure, Unavailable::StartFailed { .. }), "{failure}");
    let text = failure.to_string();
    assert!(text.contains("--no-such-flag") && !text.contains("s3cret"), "{failure}");
    assert_eq!((harness.status().state, harness.status().error), (HarnessState::Down, Some(text)));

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
    let forbidden = start_managed(bare.clone()).await;
    assert_eq!(unavailable(&*forbidden).await, Unavailable::NotOnPath);
    forbidden.stop().await;

    bare.install = true;
    let harness = start_managed(bare.clone()).await;
    assert!(matches!(unavailable(&*harness).await, Unavailable::PythonMissing(_)));

    write_script(&scratch, &bin.join("python3"), "echo 'ensurepip is not available'; exit 1");
    let failure = unavailable(&*harness).await;
    assert!(
        matches!(&failure, Unavailable::VenvFailed { output, .. } if output.contains("ensurepip")),
        "{failure}"
    );

    write_script(
        &scratch,
        &bin.join("python3"),
        &format!("exec '{}' \"$@\"", install::harness().with_file_name("python3").display()),
    );
    let failure = unavailable(&*harness).await;
    assert!(
        matches!(&failure, Unavailable::PipFailed { output, .. } if output.contains("No matching distribution")),
        "{failure}"
    );
    harness.stop().await;

    let pid_file = scratch.root().join("pid");
    write_script(
        &scratch,
        &bin.join("python3"),
        &format!("echo $$ >'{}'; exec sleep 600", pid_file.display()),
    );
    let harness = start_managed(bare).await;
    let pid =
        eventually("the installer", async || fs::read_to_string(&pid_file).ok()?.trim().parse().ok()).await;
    assert_eq!(harness.status().state, HarnessState::Installing);
    harness.stop().await;
    assert!(!is_running(pid));
}
