-- A table that is published for logical replication cannot be updated unless it has a key.
ALTER TABLE weave_format ADD PRIMARY KEY (version);

-- What each owner stores, for its quota. A row of format 1 counts from its next write.
ALTER TABLE tasks ADD COLUMN bytes bigint NOT NULL DEFAULT 0;
ALTER TABLE records ADD COLUMN owner bytea, ADD COLUMN bytes bigint NOT NULL DEFAULT 0;

-- A tally is the sum of its parts, so that two commits can change it at once. Scale 0 counts an owner's bytes.
ALTER TABLE tallies
    ADD COLUMN part bigint GENERATED ALWAYS AS IDENTITY,
    ADD COLUMN is_negative boolean GENERATED ALWAYS AS (tasks < 0) STORED,
    DROP CONSTRAINT tallies_pkey,
    ADD PRIMARY KEY (owner, scale, state, period, part);
CREATE INDEX tallies_negative ON tallies (part) WHERE is_negative;
CREATE VIEW usage AS SELECT owner, sum(tasks)::bigint AS bytes FROM tallies WHERE scale = 0 GROUP BY owner;

-- The tasks whose writes other replicas have yet to hear of.
CREATE TABLE notices (
    agent bigint,
    number bigint GENERATED ALWAYS AS IDENTITY,
    payloads text[] NOT NULL,
    PRIMARY KEY (agent, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);

DROP FUNCTION IF EXISTS commit_group, tally, take_turn;
DROP TYPE tally_change;
CREATE TYPE tally_change AS (owner bytea, scale integer, state bigint, period bigint, change bigint);
