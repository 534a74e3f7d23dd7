-- The ID once more, while the task is held.
ALTER TABLE tasks ADD COLUMN held BLOB;
CREATE INDEX tasks_on_hold ON tasks (held) WHERE held IS NOT NULL;
CREATE INDEX tasks_open ON tasks (id) WHERE ended_at IS NULL;

-- The claim of an erased task outlives it, under task 0.
ALTER TABLE claims ADD COLUMN agent INTEGER;
ALTER TABLE claims ADD COLUMN erased_at INTEGER;
CREATE INDEX claims_erased ON claims (erased_at) WHERE erased_at IS NOT NULL;
