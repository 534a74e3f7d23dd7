-- A table that is published for logical replication cannot be updated unless it has a key.
ALTER TABLE weave_format ADD PRIMARY KEY (version);

-- What each owner stores, for its quota. A row of format 1 counts from its next write.
ALTER TABLE tasks ADD COLUMN bytes bigint NOT NULL DEFAULT 0;
ALTER TABLE records ADD COLUMN owner bytea, ADD COLUMN bytes bigint NOT NULL DEFAULT 0;
CREATE TABLE usage (owner bytea PRIMARY KEY, bytes bigint NOT NULL) WITH (fillfactor = 70);
CREATE TYPE usage_change AS (owner bytea, bytes bigint);

DROP FUNCTION IF EXISTS commit_group;
