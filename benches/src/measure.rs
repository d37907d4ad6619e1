//! Clocks, medians and Markdown rows.

use std::time::Instant;

/// Milliseconds that `work` takes.
pub async fn time<T>(work: impl Future<Output = T>) -> f64 {
    let start = Instant::now();
    let outcome = work.await;
    let elapsed = milliseconds_since(start);
    drop(outcome);
    elapsed
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

/// The median milliseconds of `work`. Each outcome goes to `check` once the clock has stopped.
pub async fn checked<T>(rounds: usize, mut work: impl AsyncFnMut() -> T, mut check: impl FnMut(&T)) -> f64 {
    let mut times = Vec::new();
    for _ in 0..rounds {
        let start = Instant::now();
        let outcome = work().await;
        times.push(milliseconds_since(start));
        check(&outcome);
    }
    median(times)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median milliseconds of two rivals. They take turns at going first, so drift favours neither.
pub async fn duel(rounds: usize, mut ours: impl AsyncFnMut(), mut theirs: impl AsyncFnMut()) -> (f64, f64) {
    let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
    for turn in 0..rounds * 2 {
        if matches!(turn % 4, 0 | 3) {
            our_times.push(time(ours()).await);
        } else {
            their_times.push(time(theirs()).await);
        }
    }
    (median(our_times), median(their_times))
}

/// Starts a table.
pub fn table(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// One of a process's memory figures, such as `VmRSS`; 0 if it has gone.
pub fn memory_mb(pid: u32, figure: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(figure)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    kib.unwrap_or(0.0) * 1024.0 / 1e6
}
