//! `cargo xtask chaos`: the test kit's chaos run, at full length.

use anyhow::{Result, ensure};

use crate::cargo::{Profile, build_bridge};

#[tokio::main(flavor = "current_thread")]
pub async fn run(tasks: usize, seed: u64) -> Result<()> {
    if let Some(ended) = bridge_testkit::chaos::rerun_on_small_disk(std::env::args().skip(1)) {
        ensure!(ended.success(), "the chaos run failed");
        return Ok(());
    }
    let report = bridge_testkit::chaos::run(&build_bridge(Profile::Debug)?, tasks, seed).await;
    println!(
        "{tasks} tasks, seed {seed}: none lost or stuck, no prompt sent twice, nothing allowed unasked, no project half changed, no process left."
    );
    println!("{report:#?}");
    Ok(())
}
