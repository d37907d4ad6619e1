-- A record's state becomes one stage, results are kept in a form of their own, and the outbox becomes the journal.

UPDATE tasks SET record = json_object(
    'task', json_object(
        'id', record -> 'id',
        'title', record -> 'title',
        'created_at', record -> 'created_at',
        'spec', json_insert(json_remove(record -> 'order', '$.worktree'), '$.read', json('[]'), '$.hosts', json('[]')),
        'worktree', record -> '$.order.worktree',
        'changes', json(iif(
            record -> '$.work.Unseen' IS NULL, record -> 'work', json_object('Unknown', record -> '$.work.Unseen')
        ))
    ),
    'stage', json(CASE
        WHEN record ->> 'end' IS NOT NULL THEN json_object(
            'name', 'ended',
            'at', record -> '$.end.at',
            'failure', record -> '$.end.failure',
            'session', record -> '$.seat.session'
        )
        WHEN record ->> 'started_at' IS NOT NULL OR cancel_requested THEN json_object(
            'name', 'started',
            'started_at', coalesce(record ->> 'started_at', record ->> 'created_at'),
            'paused_at', record -> 'paused_at',
            'binding', record -> 'seat',
            'may_write', json(iif(record ->> '$.order.sandbox' = 'read-only', 'false', 'true')),
            'stop', json(iif(cancel_requested, json_object(
                'error', 'stopped by: task_cancel (it was asked for; what the task had changed is still there)',
                'code', 'cancelled'
            ), 'null'))
        )
        ELSE json_object('name', 'queued')
    END)
);
ALTER TABLE tasks DROP COLUMN cancel_requested;
ALTER TABLE tasks ADD COLUMN session TEXT AS (coalesce(
    record ->> '$.stage.session', record ->> '$.stage.binding.session', record ->> '$.task.spec.named_session'
));
CREATE INDEX tasks_by_session ON tasks (session) WHERE session IS NOT NULL;

UPDATE reports SET report = json_object(
    'session', report -> 'sessionId',
    'answer', report -> 'assistantText',
    'summary', json_object(
        'changes', report -> 'changes', 'verification', report -> 'verification', 'leftovers', report -> 'leftovers'
    ),
    'checks', json(coalesce(report ->> 'checks', '[]')),
    'checks_changed', json('[]'),
    'repairs', coalesce(report ->> 'repairs', 0),
    'interruptions', coalesce(report ->> 'interrupted', 0),
    'files', json(coalesce(report ->> 'files', '[]')),
    'files_unknown', report -> 'filesUnknown',
    'only_commits', json(iif(report ->> 'worktreeKept' IS NULL, 'false', 'true')),
    'background', json((
        SELECT json_group_array(json(iif(type = 'text', json_object('command', value), value)))
        FROM json_each(report, '$.background')
    )),
    'refused', json(coalesce(report ->> 'refused', '[]')),
    'disarmed', json(coalesce(report ->> 'disarmed', '[]')),
    'discarded', json(coalesce(report ->> 'discarded', '[]')),
    'stats', report -> 'stats',
    'tool_uses', json((
        SELECT json_group_array(json_object(
            'name', value -> 'name', 'arguments', value -> 'args', 'output', report -> 'toolResults' -> key
        ))
        FROM json_each(report, '$.toolCalls')
    )),
    'omitted', json_object(
        'tool_uses', coalesce(report ->> 'omittedToolCalls', 0),
        'files', coalesce(report ->> 'omittedFiles', 0),
        'findings', coalesce(report ->> 'omittedFindings', 0)
    )
);
ALTER TABLE reports RENAME TO results;
ALTER TABLE results RENAME COLUMN report TO result;
ALTER TABLE briefs RENAME TO prompts;
ALTER TABLE strays RENAME TO watched_sessions;

-- The journal. `id` is set for events that can be raised again, which are then not added again.
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    id TEXT,
    body TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX events_by_id ON events (id) WHERE id IS NOT NULL;
-- The events that a webhook has yet to get.
CREATE TABLE deliveries (
    url TEXT NOT NULL,
    event INTEGER NOT NULL,
    stale_at INTEGER NOT NULL,
    PRIMARY KEY (url, event)
) STRICT, WITHOUT ROWID;
INSERT INTO events (at, id, body)
    SELECT unixepoch() * 1000, event_id, body FROM outbox WHERE body IS NOT NULL
    GROUP BY event_id ORDER BY min(number);
INSERT INTO deliveries
    SELECT url, events.number, stale_at FROM outbox JOIN events ON events.id = event_id WHERE outbox.body IS NOT NULL;
DROP TABLE outbox;

-- Expired tasks whose folders are still to be deleted.
CREATE TABLE expired (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Tasks that were undone, of which their session has yet to be told.
CREATE TABLE undone (session TEXT NOT NULL, title TEXT NOT NULL, PRIMARY KEY (session, title)) STRICT, WITHOUT ROWID;
CREATE TRIGGER note_undone AFTER UPDATE OF record ON tasks
WHEN new.record ->> '$.task.changes' = 'Undone' AND new.session IS NOT NULL AND new.record ->> '$.task.worktree' IS NULL BEGIN
    INSERT OR IGNORE INTO undone VALUES (new.session, new.record ->> '$.task.title');
END;
CREATE TRIGGER told_of_undone AFTER UPDATE OF outcome ON tasks WHEN new.outcome = 'done' AND old.outcome != 'done' BEGIN
    DELETE FROM undone WHERE session = new.session;
END;
