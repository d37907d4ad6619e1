//! A short run of `cargo xtask chaos`.

use bridge_testkit::chaos;

#[tokio::test]
async fn no_promise_is_broken_by_kills_cuts_and_a_full_disk() {
    let this_test = ["--exact", "--nocapture", std::thread::current().name().unwrap()].map(String::from);
    if let Some(ended) = chaos::rerun_on_small_disk(this_test) {
        return assert!(ended.success());
    }
    let report = chaos::run(env!("CARGO_BIN_EXE_hermes-dsh-bridge").as_ref(), 48, 1).await;
    assert!(
        report.faults.len() == 6 && report.allowed > 0 && report.applies > 0 && report.landed > 0,
        "{report:?}"
    );
}
