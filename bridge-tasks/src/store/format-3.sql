-- A call that is repeated without a key is known by its fingerprint. `unanswered` is set until its caller has the id.

ALTER TABLE tasks ADD COLUMN unanswered INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tasks_to_repeat ON tasks (fingerprint)
    WHERE idempotency_key IS NULL AND (finished_at IS NULL OR unanswered);
CREATE INDEX tasks_with_worktree ON tasks (finished_at) WHERE has_worktree;
