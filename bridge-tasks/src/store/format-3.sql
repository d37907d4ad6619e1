-- A call that is repeated without a key is known by its fingerprint. `unanswered` is set until its caller has the id.

ALTER TABLE tasks ADD COLUMN unanswered INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tasks_to_repeat ON tasks (fingerprint)
    WHERE idempotency_key IS NULL AND (finished_at IS NULL OR unanswered);
CREATE INDEX tasks_with_worktree ON tasks (finished_at) WHERE has_worktree;

-- The project of each worktree that there has been. It is kept for good, as the worktrees' sessions are.
CREATE TABLE worktrees (folder TEXT PRIMARY KEY, project TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX worktrees_by_project ON worktrees (project);
INSERT OR IGNORE INTO worktrees
    SELECT record ->> '$.task.worktree', cwd FROM tasks WHERE record ->> '$.task.worktree' IS NOT NULL;
CREATE TRIGGER note_worktree AFTER UPDATE OF has_worktree ON tasks WHEN new.has_worktree AND NOT old.has_worktree BEGIN
    INSERT OR IGNORE INTO worktrees VALUES (new.record ->> '$.task.worktree', new.cwd);
END;

-- The files of each result, so that a look-up by file need not read the results.
CREATE TABLE changed_files (
    number INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    path TEXT NOT NULL,
    PRIMARY KEY (number, path)
) STRICT, WITHOUT ROWID;
INSERT INTO changed_files SELECT DISTINCT number, value ->> 'path' FROM results, json_each(result, '$.files');
CREATE TRIGGER note_files AFTER INSERT ON results BEGIN
    DELETE FROM changed_files WHERE number = new.number;
    INSERT INTO changed_files SELECT DISTINCT new.number, value ->> 'path' FROM json_each(new.result, '$.files');
END;
