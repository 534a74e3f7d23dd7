-- Run after every migration. One that changes a function's parameters drops the old function.
--
-- Only commit_group and erase wait for a row. They take stored tasks, claims, new tasks and records, each kind in order, so no
-- two replicas can deadlock. All else passes over what is locked.

CREATE OR REPLACE FUNCTION clock() RETURNS bigint LANGUAGE sql STABLE
RETURN floor(extract(epoch FROM statement_timestamp()) * 1000);

CREATE OR REPLACE FUNCTION task_count(owner bytea, state bigint, status_time bigint, change bigint)
RETURNS tally_change[] LANGUAGE sql IMMUTABLE
RETURN ARRAY[
    (owner, 10, state, status_time >> 10, change), (owner, 19, state, status_time >> 19, change),
    (owner, 28, state, status_time >> 28, change)
]::tally_change[];

CREATE OR REPLACE FUNCTION byte_count(owner bytea, change bigint) RETURNS tally_change LANGUAGE sql IMMUTABLE
RETURN (owner, 0, 0, 0, change)::tally_change;

-- Merges each change with the parts of its tally that nobody holds.
CREATE OR REPLACE FUNCTION add_to_tally(item tally_change) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    parts tid[];
    total bigint;
BEGIN
    SELECT array_agg(ctid), coalesce(sum(tasks), 0) + item.change INTO parts, total FROM (
        SELECT ctid, tasks FROM tallies
        WHERE (owner, scale, state, period) = (item.owner, item.scale, item.state, item.period) FOR UPDATE SKIP LOCKED
    ) AS free;
    IF total <> 0 AND parts IS NULL THEN
        INSERT INTO tallies VALUES (item.owner, item.scale, item.state, item.period, total);
    ELSIF total <> 0 THEN
        UPDATE tallies SET tasks = total WHERE ctid = parts[1];
        parts := parts[2:];
    END IF;
    IF cardinality(parts) > 0 THEN
        DELETE FROM tallies WHERE ctid = ANY (parts);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION tally(changes tally_change[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_tally((owner, scale, state, period, sum(change))::tally_change)
    FROM unnest(changes) WHERE owner IS NOT NULL AND state IS NOT NULL
    GROUP BY owner, scale, state, period HAVING sum(change) <> 0;
END $$;

-- Takes a column of the group in each array, and gives the places of those that it saved. Places count from 1,
-- through the tasks and then the records.
CREATE OR REPLACE FUNCTION commit_group(
    us bigint, sender text, failed_before bigint, now_millis bigint,
    ids bytea[], replaced bigint[], versions bigint[], owners bytea[], contexts bytea[], states bigint[],
    status_times bigint[], holders bytea[], wake_times bigint[], awaiting_ids bytea[], end_times bigint[],
    heads bytea[], claim_keys bytea[], new_claims bytea[], entry_counts bigint[], new_entries bytea[],
    record_keys bytea[], expected bytea[], new_values bytea[], expiries bigint[],
    task_sizes bigint[], record_owners bytea[], record_sizes bigint[], held_ids bytea[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    saved bigint[];
    beaten bigint[];
    changes tally_change[];
    payloads text[];
    fence bigint;
    item record;
    former record;
BEGIN
    -- Only a replica's own commits take turns, so that one which it gave up cannot pass a later one.
    PERFORM pg_advisory_xact_lock(hashtextextended(sender, 0));
    fence := coalesce((SELECT failures FROM fences WHERE name = sender), 0);
    IF failed_before < fence THEN
        RAISE 'this commit was given up';
    ELSIF failed_before > fence THEN
        INSERT INTO fences VALUES (sender, us, failed_before, clock())
        ON CONFLICT (name) DO UPDATE SET failures = excluded.failures, raised_at = excluded.raised_at;
    END IF;

    PERFORM FROM tasks WHERE id = ANY (ids) AND agent = us ORDER BY id FOR UPDATE;
    WITH items AS (
        SELECT *, sum(added) OVER (ORDER BY nth) AS last_entry FROM unnest(
            ids, replaced, versions, owners, contexts, states, status_times, holders, wake_times,
            awaiting_ids, end_times, heads, claim_keys, new_claims, entry_counts, task_sizes, held_ids
        ) WITH ORDINALITY AS columns (
            id, replaces, version, owner, context, state, status_time, runner, wake_at,
            awaiting, ended_at, head, claim_key, claim, added, bytes, held, nth
        )
    ), fitting AS MATERIALIZED (
        SELECT DISTINCT ON (items.id) items.*,
            coalesce(stored.number, nextval('tasks_number_seq')) AS number, coalesce(stored.length, 0) AS old_length,
            stored.state AS old_state, stored.status_time AS old_time, coalesce(stored.bytes, 0) AS old_bytes
        FROM items LEFT JOIN LATERAL (SELECT * FROM tasks WHERE id = items.id AND agent = us LIMIT 1) AS stored ON true
        WHERE coalesce(stored.version, 0) = replaces AND coalesce(stored.owner = items.owner, true)
        ORDER BY items.id, nth
    ), claimed AS (
        INSERT INTO claims SELECT number, claim_key, claim FROM fitting WHERE claim IS NOT NULL ORDER BY claim_key
        ON CONFLICT (key) DO NOTHING RETURNING task
    ), written AS (
        INSERT INTO tasks (
            number, agent, id, version, length, owner, context, state, status_time,
            runner, wake_at, awaiting, ended_at, head, bytes, held
        ) OVERRIDING SYSTEM VALUE SELECT
            number, us, id, version, old_length + added, owner, context, state, status_time,
            runner, wake_at, awaiting, ended_at, head, bytes, held
        FROM fitting WHERE claim IS NULL OR number IN (TABLE claimed) ORDER BY id
        ON CONFLICT (id, agent) DO UPDATE SET
            version = excluded.version, length = excluded.length, context = excluded.context, state = excluded.state,
            status_time = excluded.status_time, runner = excluded.runner, wake_at = excluded.wake_at,
            awaiting = excluded.awaiting, ended_at = excluded.ended_at, head = excluded.head, bytes = excluded.bytes,
            held = excluded.held
        WHERE tasks.number = excluded.number AND tasks.version < excluded.version
        RETURNING number
    ), done AS (
        SELECT nth, number, id, replaces, owner, state, status_time, bytes, added, last_entry,
            old_length, old_state, old_time, old_bytes
        FROM fitting WHERE number = ANY (ARRAY(TABLE written))
    ), appended AS (
        INSERT INTO entries SELECT number, old_length + place - 1, entry
        FROM done, unnest(new_entries[last_entry - added + 1 : last_entry]) WITH ORDINALITY AS new (entry, place)
    )
    SELECT
        ARRAY(SELECT nth FROM done),
        ARRAY(TABLE claimed EXCEPT TABLE written),
        -- Nobody can be following a task that is new.
        ARRAY(SELECT sender || convert_from(id, 'UTF8') FROM done WHERE replaces <> 0),
        ARRAY(
            SELECT byte_count(owner, bytes - old_bytes) FROM done
            UNION ALL SELECT unnest(task_count(owner, state, status_time, 1) || task_count(owner, old_state, old_time, -1))
            FROM done WHERE (state, status_time) IS DISTINCT FROM (old_state, old_time)
        )
    INTO saved, beaten, payloads, changes;
    -- Another replica has made a task with the same ID meanwhile.
    IF cardinality(beaten) > 0 THEN
        DELETE FROM claims WHERE task = ANY (beaten);
    END IF;

    FOR item IN
        SELECT * FROM unnest(record_keys, expected, new_values, expiries, record_owners, record_sizes)
        WITH ORDINALITY AS columns (key, old, value, expires_at, owner, bytes, nth) ORDER BY key, nth
    LOOP
        SELECT key, owner, bytes, CASE WHEN coalesce(expires_at > now_millis, true) THEN value END AS live INTO former
        FROM records WHERE agent = us AND key = item.key FOR UPDATE;
        CONTINUE WHEN item.old IS DISTINCT FROM former.live;
        IF former.key IS NULL AND item.value IS NOT NULL THEN
            INSERT INTO records VALUES (us, item.expires_at, item.key, item.value, item.owner, item.bytes)
            ON CONFLICT (agent, key) DO NOTHING;
            CONTINUE WHEN NOT FOUND;
        ELSIF item.value IS NOT NULL THEN
            UPDATE records SET expires_at = item.expires_at, value = item.value, owner = item.owner, bytes = item.bytes
            WHERE agent = us AND key = item.key;
        ELSIF former.key IS NOT NULL THEN
            DELETE FROM records WHERE agent = us AND key = item.key;
        END IF;
        changes := changes || ARRAY[byte_count(item.owner, item.bytes), byte_count(former.owner, -former.bytes)];
        saved := saved || (cardinality(ids) + item.nth);
    END LOOP;

    PERFORM tally(changes);
    IF cardinality(payloads) > 0 THEN
        INSERT INTO notices (agent, payloads) VALUES (us, payloads);
    END IF;
    RETURN saved;
END $$;

-- Commits that notify take turns across the whole server, each until it is synced. This one need not be: if it is
-- lost, its notices are sent again.
CREATE OR REPLACE FUNCTION announce(us bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    notified bigint;
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    WITH sent AS (
        DELETE FROM notices WHERE ctid = ANY (ARRAY(SELECT ctid FROM notices WHERE agent = us FOR UPDATE SKIP LOCKED))
        RETURNING payloads
    )
    SELECT count(pg_notify('weave_' || us, payload)) INTO notified FROM sent, unnest(payloads) AS payload;
END $$;

CREATE OR REPLACE FUNCTION prune(us bigint, ended_before bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    numbers bigint[];
    changes tally_change[];
BEGIN
    WITH deleted AS (
        DELETE FROM tasks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tasks WHERE agent = us AND ended_at < ended_before
            ORDER BY ended_at LIMIT most FOR UPDATE SKIP LOCKED
        ))
        RETURNING number, task_count(owner, state, status_time, -1) || byte_count(owner, -bytes) AS own
    )
    SELECT ARRAY(SELECT number FROM deleted), ARRAY(SELECT unnest(own) FROM deleted) INTO numbers, changes;
    DELETE FROM entries WHERE task = ANY (numbers);
    DELETE FROM claims WHERE task = ANY (numbers);
    PERFORM tally(changes);
    RETURN cardinality(numbers);
END $$;

CREATE OR REPLACE FUNCTION erase(us bigint, task_id bytea, task_owner bytea, seen bigint, remains bytea, now_millis bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    gone record;
BEGIN
    DELETE FROM tasks WHERE id = task_id AND agent = us AND substr(owner, 1) = task_owner AND version = seen
    RETURNING number, task_count(owner, state, status_time, -1) || byte_count(owner, -bytes) AS changes INTO gone;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    DELETE FROM entries WHERE task = gone.number;
    UPDATE claims SET task = 0, claim = remains, agent = us, erased_at = now_millis WHERE task = gone.number;
    PERFORM tally(gone.changes);
    RETURN 1;
END $$;

CREATE OR REPLACE FUNCTION sweep(us bigint, now_millis bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    changes tally_change[];
BEGIN
    DELETE FROM fences WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM fences WHERE agent = us AND raised_at < clock() - 86400000 FOR UPDATE SKIP LOCKED
    ));
    DELETE FROM runners WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM runners WHERE agent = us AND alive_until <= clock() FOR UPDATE SKIP LOCKED
    ));
    -- Parts that cancel each other would stay for ever if nothing changed their tally again.
    PERFORM add_to_tally((owner, scale, state, period, 0)::tally_change)
    FROM (SELECT * FROM tallies WHERE is_negative ORDER BY part LIMIT 4096) AS negative;
    WITH deleted AS (
        DELETE FROM records WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM records WHERE agent = us AND expires_at <= now_millis
            ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
        ))
        RETURNING owner, bytes
    )
    SELECT array_agg(byte_count(owner, -bytes)) INTO changes FROM deleted;
    PERFORM tally(changes);
    RETURN coalesce(cardinality(changes), 0);
END $$;
