//! A short run of `cargo xtask chaos`.

#[tokio::test]
async fn no_promise_is_broken_by_kills_and_cuts() {
    let report = bridge_testkit::chaos::run(env!("CARGO_BIN_EXE_hermes-dsh-bridge").as_ref(), 48, 1).await;
    assert!(report.faults.len() == 4 && report.allowed > 0, "{report:?}");
}
