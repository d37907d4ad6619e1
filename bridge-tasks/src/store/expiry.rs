//! Deleting what is old.

use bridge_api::Failure;
use bridge_core::TaskId;
use jiff::Timestamp;
use rusqlite::params;

use super::database::{Store, rows, run, text};

impl Store {
    /// Lets a finished task's time to live start again. The column serves only expiry; the record has the real end.
    pub async fn renew(&self, id: TaskId) -> Result<(), Failure> {
        let sql = "UPDATE tasks SET finished_at = ? WHERE id = ? AND finished_at IS NOT NULL";
        self.write(move |db| run(db, sql, params![Timestamp::now().as_millisecond(), id.as_str()]).map(drop))
            .await
    }

    /// Deletes the tasks that ended or were renewed before `cutoff`, and the events and pooled sessions from before
    /// then. A task with an unapplied worktree stays.
    ///
    /// Returns the tasks whose folders are to be deleted. Each comes again until [`forget_expired`](Self::forget_expired).
    pub async fn expire(&self, cutoff: Timestamp) -> Result<Vec<TaskId>, Failure> {
        self.write(move |db| {
            run(db, "DELETE FROM deliveries WHERE stale_at < ?", [Timestamp::now().as_millisecond()])?;
            for sql in [
                "INSERT INTO expired SELECT id FROM tasks WHERE finished_at < ? AND NOT has_worktree",
                "DELETE FROM tasks WHERE finished_at < ? AND NOT has_worktree",
                "DELETE FROM events WHERE at < ? AND number NOT IN (SELECT event FROM deliveries)",
                "DELETE FROM pool WHERE returned_at < ?",
            ] {
                run(db, sql, [cutoff.as_millisecond()])?;
            }
            run(db, "DELETE FROM totals WHERE total = 0", [])?;
            rows(db, "SELECT id FROM expired", [], text)
        })
        .await
    }

    /// The folders of the expired tasks are gone.
    pub async fn forget_expired(&self) -> Result<(), Failure> {
        self.write(|db| run(db, "DELETE FROM expired", []).map(drop)).await
    }
}

#[cfg(test)]
mod tests {
    use bridge_queue::{End, Record, Spec, Stage, Task};
    use rusqlite::Connection;

    use super::*;
    use crate::store::database::to_json;

    /// A store with tasks that ended at the epoch.
    fn store_with(folder: &tempfile::TempDir, ids: &[&str]) -> Store {
        let file = folder.path().join("tasks.db");
        let (store, db) = (Store::open(&file).unwrap(), Connection::open(&file).unwrap());
        for id in ids {
            let task =
                Task::new((*id).into(), String::new(), Timestamp::UNIX_EPOCH, Spec::new("/app".into()));
            let stage =
                Stage::Ended(End { at: Timestamp::UNIX_EPOCH, failure: None, session: None, events: None });
            let sql =
                "INSERT INTO tasks (id, cwd, outcome, finished_at, record) VALUES (?, '/app', 'done', 0, ?)";
            run(&db, sql, params![id, to_json(&Record { task, stage }).unwrap()]).unwrap();
        }
        store
    }

    #[tokio::test]
    async fn a_renewed_task_outlives_one_that_ended_with_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = store_with(&folder, &["left", "renewed"]);
        store.renew("renewed".into()).await.unwrap();
        let record = store.record("renewed".into()).await.unwrap().unwrap();
        store.update(vec![record], None).await.unwrap();
        assert_eq!(store.expire(Timestamp::from_second(1).unwrap()).await.unwrap(), ["left".into()]);
        store.forget_expired().await.unwrap();
        assert_eq!(store.expire(Timestamp::MAX).await.unwrap(), ["renewed".into()]);
    }

    #[tokio::test]
    async fn a_stop_before_the_folders_are_deleted_leaves_them_to_the_next_start() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(store_with(&folder, &["old"]).expire(Timestamp::MAX).await.unwrap(), ["old".into()]);
        let restarted = store_with(&folder, &[]);
        assert_eq!(restarted.expire(Timestamp::MAX).await.unwrap(), ["old".into()]);
        restarted.forget_expired().await.unwrap();
        assert_eq!(restarted.expire(Timestamp::MAX).await.unwrap(), []);
    }
}
