//! This test takes over rayon's global pool, so it is a program of its own.

use std::{
    fs,
    sync::{Arc, Barrier, mpsc},
    thread,
    time::Duration,
};

use bridge_sessions::{History, Scope};
use serde_json::json;

#[test]
fn the_index_is_built_while_other_work_has_every_thread_of_the_global_pool() {
    let home = tempfile::tempdir().unwrap();
    // Together the logs are large enough to be read in parallel.
    for id in ["s1", "s2", "s3", "s4"] {
        let header = json!({"type": "session", "version": 4, "id": id, "createdAt": 1});
        let title =
            json!({"type": "session/title", "seq": 0, "time": 2, "data": {"title": "x".repeat(1 << 20)}});
        let folder = home.path().join("sessions/app").join(id);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("session.v4.jsonl"), format!("{header}\n{title}\n")).unwrap();
    }

    // The other work starts before the build and ends after it.
    let barrier = Arc::new(Barrier::new(rayon::current_num_threads() + 1));
    let in_pool = Arc::clone(&barrier);
    rayon::spawn_broadcast(move |_| {
        in_pool.wait();
        in_pool.wait();
    });
    barrier.wait();
    let history = History::new(home.path().join("sessions"), home.path().join("index"));
    let (sender, built) = mpsc::channel();
    thread::spawn(move || sender.send(history.list(&Scope::default(), 0..0).total));
    assert_eq!(built.recv_timeout(Duration::from_secs(60)), Ok(4));
    barrier.wait();
}
