-- Times are milliseconds since 1970. Owners, contexts and claims' keys are digests that cover the agent too.

CREATE TABLE weave_format (version bigint NOT NULL);
INSERT INTO weave_format VALUES (0);

CREATE TABLE agents (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace text COLLATE "C" NOT NULL UNIQUE
);

CREATE TABLE tasks (
    number bigint GENERATED ALWAYS AS IDENTITY,
    agent bigint NOT NULL,
    version bigint NOT NULL,
    length bigint NOT NULL,
    state bigint NOT NULL,
    status_time bigint NOT NULL,
    wake_at bigint,
    ended_at bigint,
    id bytea NOT NULL,
    owner bytea NOT NULL,
    context bytea NOT NULL,
    runner bytea,
    awaiting bytea,
    head bytea NOT NULL,
    -- The ID leads, so that no query for all of an agent's tasks is drawn to this index.
    PRIMARY KEY (id, agent)
-- The small indexes below turn over fast, so vacuuming must not wait for a share of a large table to change.
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_index_cleanup = on);
CREATE INDEX tasks_by_owner ON tasks (owner, state, status_time, id);
CREATE INDEX tasks_by_context ON tasks (context, state, status_time, id);
CREATE INDEX tasks_held ON tasks (agent, runner) WHERE runner IS NOT NULL;
CREATE INDEX tasks_waking ON tasks (agent, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX tasks_awaiting ON tasks (agent, awaiting) WHERE awaiting IS NOT NULL;
CREATE INDEX tasks_ended ON tasks (agent, ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE entries (task bigint, place bigint, entry bytea NOT NULL, PRIMARY KEY (task, place));

CREATE TABLE claims (task bigint NOT NULL, key bytea PRIMARY KEY, claim bytea NOT NULL);
CREATE INDEX claims_by_task ON claims (task);

-- How many of an owner's tasks in a state have a status_time for which (status_time >> scale) = period.
CREATE TABLE tallies (
    owner bytea,
    scale integer,
    state bigint,
    period bigint,
    tasks bigint NOT NULL,
    PRIMARY KEY (owner, scale, state, period)
) WITH (fillfactor = 70);

CREATE TABLE runners (agent bigint, name bytea, alive_until bigint NOT NULL, PRIMARY KEY (agent, name));

-- A store counts its failed commits. One from an earlier count was given up, and must not land after a later one.
CREATE TABLE fences (name text PRIMARY KEY, agent bigint NOT NULL, failures bigint NOT NULL, raised_at bigint NOT NULL);

CREATE TABLE records (agent bigint, expires_at bigint, key bytea, value bytea NOT NULL, PRIMARY KEY (agent, key));
CREATE INDEX records_expiring ON records (agent, expires_at) WHERE expires_at IS NOT NULL;

CREATE TYPE tally_change AS (owner bytea, state bigint, status_time bigint, change bigint);
