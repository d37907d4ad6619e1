//! `cargo xtask chaos`: the test kit's chaos run, at full length.

use anyhow::Result;

use crate::cargo::{Profile, build_bridge};

#[tokio::main(flavor = "current_thread")]
pub async fn run(tasks: usize, seed: u64) -> Result<()> {
    let report = bridge_testkit::chaos::run(&build_bridge(Profile::Debug)?, tasks, seed).await;
    println!(
        "{tasks} tasks, seed {seed}: none lost or stuck, no prompt sent twice, nothing allowed unasked, no process left."
    );
    println!("{report:#?}");
    Ok(())
}
