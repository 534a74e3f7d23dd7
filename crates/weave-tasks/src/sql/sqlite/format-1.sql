-- Times are milliseconds since 1970. Owners, contexts and claims' keys are digests.
-- A file serves one agent, number 0; the column is there so that PostgreSQL's queries fit.

CREATE TABLE tasks (
    number INTEGER PRIMARY KEY,
    agent INTEGER NOT NULL DEFAULT 0,
    id BLOB NOT NULL,
    version INTEGER NOT NULL,
    length INTEGER NOT NULL,
    owner BLOB NOT NULL,
    context BLOB NOT NULL,
    state INTEGER NOT NULL,
    status_time INTEGER NOT NULL,
    runner BLOB,
    wake_at INTEGER,
    awaiting BLOB,
    ended_at INTEGER,
    head BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX tasks_by_id ON tasks (id);
CREATE INDEX tasks_by_owner ON tasks (owner, state, status_time, id);
CREATE INDEX tasks_by_context ON tasks (context, state, status_time, id);
CREATE INDEX tasks_held ON tasks (runner) WHERE runner IS NOT NULL;
CREATE INDEX tasks_waking ON tasks (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX tasks_awaiting ON tasks (awaiting) WHERE awaiting IS NOT NULL;
CREATE INDEX tasks_ended ON tasks (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE entries (
    task INTEGER NOT NULL,
    place INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (task, place)
) STRICT;

CREATE TABLE claims (key BLOB NOT NULL PRIMARY KEY, task INTEGER NOT NULL, claim BLOB NOT NULL) STRICT;
CREATE INDEX claims_by_task ON claims (task);

-- How many of an owner's tasks in a state have a status_time for which (status_time >> scale) = period.
CREATE TABLE tallies (
    owner BLOB,
    scale INTEGER,
    state INTEGER,
    period INTEGER,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (owner, scale, state, period)
) STRICT, WITHOUT ROWID;

CREATE TABLE runners (
    agent INTEGER,
    name BLOB,
    alive_until INTEGER NOT NULL,
    PRIMARY KEY (agent, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE records (
    agent INTEGER NOT NULL DEFAULT 0,
    key BLOB NOT NULL PRIMARY KEY,
    expires_at INTEGER,
    value BLOB NOT NULL
) STRICT;
CREATE INDEX records_expiring ON records (expires_at) WHERE expires_at IS NOT NULL;

-- Inserting into this view changes the tallies, as calling a procedure would.
CREATE VIEW tally (owner, state, status_time, change) AS SELECT NULL, NULL, NULL, NULL;
CREATE TRIGGER tally INSTEAD OF INSERT ON tally BEGIN
    INSERT INTO tallies VALUES
        (new.owner, 10, new.state, new.status_time >> 10, new.change),
        (new.owner, 19, new.state, new.status_time >> 19, new.change),
        (new.owner, 28, new.state, new.status_time >> 28, new.change)
    ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks;
END;
CREATE TRIGGER tally_emptied AFTER UPDATE ON tallies WHEN new.tasks = 0 BEGIN
    DELETE FROM tallies WHERE owner = new.owner AND scale = new.scale AND state = new.state AND period = new.period;
END;

CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
    INSERT INTO tally VALUES (new.owner, new.state, new.status_time, 1);
END;
CREATE TRIGGER task_moved AFTER UPDATE ON tasks
WHEN new.state != old.state OR new.status_time >> 10 != old.status_time >> 10 BEGIN
    INSERT INTO tally VALUES (new.owner, new.state, new.status_time, 1);
    INSERT INTO tally VALUES (old.owner, old.state, old.status_time, -1);
END;
CREATE TRIGGER task_deleted AFTER DELETE ON tasks BEGIN
    INSERT INTO tally VALUES (old.owner, old.state, old.status_time, -1);
    DELETE FROM entries WHERE task = old.number;
    DELETE FROM claims WHERE task = old.number;
END;
