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

CREATE FUNCTION clock() RETURNS bigint LANGUAGE sql STABLE
RETURN floor(extract(epoch FROM statement_timestamp()) * 1000);

-- Whatever changes more than one row takes its agent's turn first, so no two replicas can deadlock. It costs
-- little, since commits that notify take turns anyway. Each is one statement, which ends without the client's help.
CREATE FUNCTION take_turn(agent bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'57656176'::integer, agent::integer);
END $$;

CREATE TYPE tally_change AS (owner bytea, state bigint, status_time bigint, change bigint);

CREATE FUNCTION tally(changes tally_change[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    emptied tid[];
BEGIN
    WITH changed AS (
        INSERT INTO tallies
        SELECT owner, scale, state, status_time >> scale, sum(change)
        FROM unnest(changes), unnest(ARRAY[10, 19, 28]) AS scale
        GROUP BY 1, 2, 3, 4 HAVING sum(change) <> 0
        ON CONFLICT (owner, scale, state, period) DO UPDATE SET tasks = tallies.tasks + excluded.tasks
        RETURNING ctid AS place, tasks
    )
    SELECT array_agg(place) INTO emptied FROM changed WHERE tasks = 0;
    DELETE FROM tallies WHERE ctid = ANY (emptied);
END $$;

-- Takes a column of the group in each array, and says for each task and then each record whether it was saved.
CREATE FUNCTION commit_group(
    us bigint, sender text, failed_before bigint, now_millis bigint,
    ids bytea[], replaced bigint[], versions bigint[], owners bytea[], contexts bytea[], states bigint[],
    status_times bigint[], holders bytea[], wake_times bigint[], awaiting_ids bytea[], end_times bigint[],
    heads bytea[], claim_keys bytea[], new_claims bytea[], entry_counts bigint[], new_entries bytea[],
    record_keys bytea[], expected bytea[], new_values bytea[], expiries bigint[]
) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    saved boolean[] := '{}';
    changes tally_change[] := '{}';
    entries_seen bigint := 0;
    task_number bigint;
    fence bigint;
    item record;
    stored record;
BEGIN
    PERFORM take_turn(us);
    fence := coalesce((SELECT failures FROM fences WHERE name = sender), 0);
    IF failed_before < fence THEN
        RAISE 'this commit was given up';
    ELSIF failed_before > fence THEN
        INSERT INTO fences VALUES (sender, us, failed_before, clock())
        ON CONFLICT (name) DO UPDATE SET failures = excluded.failures, raised_at = excluded.raised_at;
    END IF;

    FOR item IN
        SELECT * FROM unnest(
            ids, replaced, versions, owners, contexts, states, status_times, holders, wake_times,
            awaiting_ids, end_times, heads, claim_keys, new_claims, entry_counts
        ) AS columns (
            id, replaces, version, owner, context, state, status_time, runner, wake_at,
            awaiting, ended_at, head, claim_key, claim, added
        )
    LOOP
        entries_seen := entries_seen + item.added;
        SELECT number, version, length, owner, state, status_time INTO stored
        FROM tasks WHERE id = item.id AND agent = us;
        IF coalesce(stored.version, 0) <> item.replaces OR stored.owner <> item.owner
            OR EXISTS (SELECT FROM claims WHERE key = item.claim_key)
        THEN
            saved := saved || false;
            CONTINUE;
        END IF;

        IF stored.number IS NULL THEN
            INSERT INTO tasks (
                agent, id, version, length, owner, context, state, status_time,
                runner, wake_at, awaiting, ended_at, head
            ) VALUES (
                us, item.id, item.version, item.added, item.owner, item.context, item.state, item.status_time,
                item.runner, item.wake_at, item.awaiting, item.ended_at, item.head
            ) RETURNING number INTO task_number;
        ELSE
            UPDATE tasks SET
                version = item.version, length = length + item.added, context = item.context,
                state = item.state, status_time = item.status_time, runner = item.runner,
                wake_at = item.wake_at, awaiting = item.awaiting, ended_at = item.ended_at, head = item.head
            WHERE id = item.id AND agent = us;
            task_number := stored.number;
            changes := changes || (stored.owner, stored.state, stored.status_time, -1)::tally_change;
        END IF;
        changes := changes || (item.owner, item.state, item.status_time, 1)::tally_change;

        INSERT INTO entries
        SELECT task_number, coalesce(stored.length, 0) + nth - 1, entry
        FROM unnest(new_entries[entries_seen - item.added + 1 : entries_seen]) WITH ORDINALITY AS added (entry, nth);
        IF item.claim IS NOT NULL THEN
            INSERT INTO claims VALUES (task_number, item.claim_key, item.claim);
        END IF;
        PERFORM pg_notify('weave_' || us, sender || convert_from(item.id, 'UTF8'));
        saved := saved || true;
    END LOOP;
    PERFORM tally(changes);

    FOR item IN
        SELECT * FROM unnest(record_keys, expected, new_values, expiries) AS columns (key, old, value, expires_at)
    LOOP
        IF item.old IS DISTINCT FROM (
            SELECT value FROM records WHERE agent = us AND key = item.key AND coalesce(expires_at > now_millis, true)
        ) THEN
            saved := saved || false;
            CONTINUE;
        ELSIF item.value IS NULL THEN
            DELETE FROM records WHERE agent = us AND key = item.key;
        ELSE
            INSERT INTO records VALUES (us, item.expires_at, item.key, item.value)
            ON CONFLICT (agent, key) DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value;
        END IF;
        saved := saved || true;
    END LOOP;
    RETURN saved;
END $$;

CREATE FUNCTION prune(us bigint, ended_before bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    numbers bigint[];
    changes tally_change[];
BEGIN
    PERFORM take_turn(us);
    WITH deleted AS (
        DELETE FROM tasks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tasks WHERE agent = us AND ended_at < ended_before ORDER BY ended_at LIMIT most
        ))
        RETURNING number, owner, state, status_time
    )
    SELECT array_agg(number), array_agg((owner, state, status_time, -1)::tally_change) INTO numbers, changes
    FROM deleted;
    DELETE FROM entries WHERE task = ANY (numbers);
    DELETE FROM claims WHERE task = ANY (numbers);
    PERFORM tally(changes);
    RETURN coalesce(cardinality(numbers), 0);
END $$;

CREATE FUNCTION sweep(us bigint, now_millis bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    swept bigint;
BEGIN
    PERFORM take_turn(us);
    DELETE FROM fences WHERE agent = us AND raised_at < clock() - 86400000;
    DELETE FROM runners WHERE agent = us AND alive_until <= clock();
    DELETE FROM records WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM records WHERE agent = us AND expires_at <= now_millis ORDER BY expires_at LIMIT most
    ));
    GET DIAGNOSTICS swept = ROW_COUNT;
    RETURN swept;
END $$;
