CREATE TABLE tasks (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    cwd TEXT NOT NULL,
    outcome TEXT NOT NULL DEFAULT '',
    finished_at INTEGER,
    has_worktree INTEGER NOT NULL DEFAULT 0,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    idempotency_key TEXT UNIQUE,
    fingerprint BLOB,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX tasks_by_end ON tasks (finished_at);
CREATE INDEX tasks_by_outcome ON tasks (outcome);
CREATE INDEX tasks_by_cwd ON tasks (cwd);
CREATE INDEX tasks_by_both ON tasks (cwd, outcome);
-- Counting rows takes as long as there are rows. The folder '' stands for all folders.
CREATE TABLE totals (
    cwd TEXT NOT NULL,
    outcome TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (cwd, outcome)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER count_new AFTER INSERT ON tasks BEGIN
    INSERT INTO totals VALUES ('', new.outcome, 1), (new.cwd, new.outcome, 1)
        ON CONFLICT DO UPDATE SET total = total + 1;
END;
CREATE TRIGGER count_ended AFTER UPDATE OF outcome ON tasks WHEN new.outcome != old.outcome BEGIN
    UPDATE totals SET total = total - 1 WHERE cwd IN ('', old.cwd) AND outcome = old.outcome;
    INSERT INTO totals VALUES ('', new.outcome, 1), (new.cwd, new.outcome, 1)
        ON CONFLICT DO UPDATE SET total = total + 1;
END;
CREATE TRIGGER count_deleted AFTER DELETE ON tasks BEGIN
    UPDATE totals SET total = total - 1 WHERE cwd IN ('', old.cwd) AND outcome = old.outcome;
END;
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY,
    url TEXT NOT NULL,
    event_id TEXT NOT NULL,
    body TEXT, -- NULL once sent: the row stays, so that an event that is raised again is not sent again.
    stale_at INTEGER NOT NULL,
    UNIQUE (url, event_id)
) STRICT;
CREATE INDEX outbox_unsent ON outbox (url) WHERE body IS NOT NULL;
CREATE TABLE choices (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
CREATE TABLE briefs (
    number INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    task TEXT NOT NULL,
    context TEXT
) STRICT;
CREATE TABLE reports (
    number INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    report TEXT NOT NULL
) STRICT;
CREATE TABLE pool (
    session TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    last_seq INTEGER NOT NULL,
    returned_at INTEGER NOT NULL
) STRICT;
CREATE INDEX pool_by_key ON pool (key, returned_at);
CREATE TABLE strays (session TEXT PRIMARY KEY, scheduled INTEGER NOT NULL) STRICT;
