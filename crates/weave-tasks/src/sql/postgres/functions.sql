-- Run after every migration. One that changes a function's parameters drops the old function.

CREATE OR REPLACE FUNCTION clock() RETURNS bigint LANGUAGE sql STABLE
RETURN floor(extract(epoch FROM statement_timestamp()) * 1000);

-- Whatever changes more than one row takes its agent's turn first, so no two replicas can deadlock. It costs
-- little, since commits that notify take turns anyway. Each is one statement, which ends without the client's help.
CREATE OR REPLACE FUNCTION take_turn(agent bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'57656176'::integer, agent::integer);
END $$;

CREATE OR REPLACE FUNCTION tally(changes tally_change[]) RETURNS void LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION charge(changes usage_change[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO usage
    SELECT owner, sum(bytes) FROM unnest(changes) WHERE owner IS NOT NULL GROUP BY 1 HAVING sum(bytes) <> 0
    ON CONFLICT (owner) DO UPDATE SET bytes = usage.bytes + excluded.bytes;
    DELETE FROM usage WHERE owner = ANY (ARRAY(SELECT owner FROM unnest(changes) WHERE bytes < 0)) AND bytes = 0;
END $$;

-- Takes a column of the group in each array, and says for each task and then each record whether it was saved.
CREATE OR REPLACE FUNCTION commit_group(
    us bigint, sender text, failed_before bigint, now_millis bigint,
    ids bytea[], replaced bigint[], versions bigint[], owners bytea[], contexts bytea[], states bigint[],
    status_times bigint[], holders bytea[], wake_times bigint[], awaiting_ids bytea[], end_times bigint[],
    heads bytea[], claim_keys bytea[], new_claims bytea[], entry_counts bigint[], new_entries bytea[],
    record_keys bytea[], expected bytea[], new_values bytea[], expiries bigint[],
    task_sizes bigint[], record_owners bytea[], record_sizes bigint[]
) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    saved boolean[] := '{}';
    changes tally_change[] := '{}';
    charges usage_change[] := '{}';
    entries_seen bigint := 0;
    task_number bigint;
    fence bigint;
    item record;
    stored record;
    former record;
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
            awaiting_ids, end_times, heads, claim_keys, new_claims, entry_counts, task_sizes
        ) AS columns (
            id, replaces, version, owner, context, state, status_time, runner, wake_at,
            awaiting, ended_at, head, claim_key, claim, added, bytes
        )
    LOOP
        entries_seen := entries_seen + item.added;
        SELECT number, version, length, owner, state, status_time, bytes INTO stored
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
                runner, wake_at, awaiting, ended_at, head, bytes
            ) VALUES (
                us, item.id, item.version, item.added, item.owner, item.context, item.state, item.status_time,
                item.runner, item.wake_at, item.awaiting, item.ended_at, item.head, item.bytes
            ) RETURNING number INTO task_number;
        ELSE
            UPDATE tasks SET
                version = item.version, length = length + item.added, context = item.context,
                state = item.state, status_time = item.status_time, runner = item.runner,
                wake_at = item.wake_at, awaiting = item.awaiting, ended_at = item.ended_at, head = item.head,
                bytes = item.bytes
            WHERE id = item.id AND agent = us;
            task_number := stored.number;
            changes := changes || (stored.owner, stored.state, stored.status_time, -1)::tally_change;
        END IF;
        changes := changes || (item.owner, item.state, item.status_time, 1)::tally_change;
        charges := charges || (item.owner, item.bytes - coalesce(stored.bytes, 0))::usage_change;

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
        SELECT * FROM unnest(record_keys, expected, new_values, expiries, record_owners, record_sizes)
        AS columns (key, old, value, expires_at, owner, bytes)
    LOOP
        SELECT owner, bytes, CASE WHEN coalesce(expires_at > now_millis, true) THEN value END AS live INTO former
        FROM records WHERE agent = us AND key = item.key;
        IF item.old IS DISTINCT FROM former.live THEN
            saved := saved || false;
            CONTINUE;
        ELSIF item.value IS NULL THEN
            DELETE FROM records WHERE agent = us AND key = item.key;
        ELSE
            INSERT INTO records VALUES (us, item.expires_at, item.key, item.value, item.owner, item.bytes)
            ON CONFLICT (agent, key) DO UPDATE SET
                expires_at = excluded.expires_at, value = excluded.value, owner = excluded.owner, bytes = excluded.bytes;
        END IF;
        charges := charges || (item.owner, item.bytes)::usage_change || (former.owner, -former.bytes)::usage_change;
        saved := saved || true;
    END LOOP;
    PERFORM charge(charges);
    RETURN saved;
END $$;

CREATE OR REPLACE FUNCTION prune(us bigint, ended_before bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    numbers bigint[];
    changes tally_change[];
    charges usage_change[];
BEGIN
    PERFORM take_turn(us);
    WITH deleted AS (
        DELETE FROM tasks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tasks WHERE agent = us AND ended_at < ended_before ORDER BY ended_at LIMIT most
        ))
        RETURNING number, owner, state, status_time, bytes
    )
    SELECT
        array_agg(number), array_agg((owner, state, status_time, -1)::tally_change),
        array_agg((owner, -bytes)::usage_change)
    INTO numbers, changes, charges FROM deleted;
    DELETE FROM entries WHERE task = ANY (numbers);
    DELETE FROM claims WHERE task = ANY (numbers);
    PERFORM tally(changes);
    PERFORM charge(charges);
    RETURN coalesce(cardinality(numbers), 0);
END $$;

CREATE OR REPLACE FUNCTION sweep(us bigint, now_millis bigint, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    charges usage_change[];
BEGIN
    PERFORM take_turn(us);
    DELETE FROM fences WHERE agent = us AND raised_at < clock() - 86400000;
    DELETE FROM runners WHERE agent = us AND alive_until <= clock();
    WITH deleted AS (
        DELETE FROM records WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM records WHERE agent = us AND expires_at <= now_millis ORDER BY expires_at LIMIT most
        ))
        RETURNING owner, bytes
    )
    SELECT array_agg((owner, -bytes)::usage_change) INTO charges FROM deleted;
    PERFORM charge(charges);
    RETURN coalesce(cardinality(charges), 0);
END $$;
