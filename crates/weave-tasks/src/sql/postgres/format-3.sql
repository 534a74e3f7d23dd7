-- The ID once more, while the task is held.
ALTER TABLE tasks ADD COLUMN held bytea;
CREATE INDEX tasks_on_hold ON tasks (agent, held) WHERE held IS NOT NULL;
CREATE INDEX tasks_open ON tasks (agent, id) WHERE ended_at IS NULL;

-- The claim of an erased task outlives it, under task 0.
ALTER TABLE claims ADD COLUMN agent bigint, ADD COLUMN erased_at bigint;
CREATE INDEX claims_erased ON claims (agent, erased_at) WHERE erased_at IS NOT NULL;

DROP FUNCTION IF EXISTS commit_group;
