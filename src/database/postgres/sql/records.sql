-- Reading and writing records. The rules of a write are restated from `store::rules`, and the same
-- model test runs against both.
--
-- A call that writes holds an advisory lock on each of its collections until it commits, so that
-- versions rise in commit order. Each of its writes is first checked, which changes nothing, and then
-- applied. So one that is refused does not disturb the others.

-- The verdict on each write is one of these, with a detail for some:
--
-- | Verdict       | Detail                                                           |
-- |---------------|------------------------------------------------------------------|
-- | `applied`     | none: `versions` has the version that each of its edits left     |
-- | `{...}`       | none: this is the outcome of an earlier attempt                  |
-- | `grant`       | which of its grants does not allow it                            |
-- | `out_of_turn` | none                                                             |
-- | `head`        | the version that the collection is at                            |
-- | `edit`        | which edit is refused: `versions` has the version that it found  |
--
-- The edits of all the writes are in parallel arrays. An edit needs its record's version, which is 0
-- for an absent one, to be from `lowest` to `highest`. `earlier` names the last edit before it, in the
-- same write, that changes the same record. An edit that `changes` its record to NULL deletes it.
CREATE FUNCTION @.leasehold_run_writes(this @.leasehold_call, purges boolean, names bytea[], writes jsonb,
    collections integer[], ids bytea[], lowest bigint[], highest bigint[], earlier integer[],
    changes boolean[], contents text[],
    OUT verdicts text[], OUT details bigint[], OUT versions bigint[], OUT has_changed boolean)
LANGUAGE plpgsql @SETTINGS AS $leasehold$
DECLARE
    -- Each collection's version and length: as stored, after the writes so far, and within one write.
    stored_heads bigint[];
    floors bigint[];
    heads bigint[];
    lens bigint[];
    new_heads bigint[];
    new_lens bigint[];
    -- The version at which each edit's record was created.
    births bigint[];
    w record;
    r @.leasehold_requests;
    now bigint;
    verdict text;
    detail bigint;
    c integer;
    found_version bigint;
    found_birth bigint;
    new_floor bigint;
    ignored text;
BEGIN
    ignored := @.leasehold_begin(this);
    verdicts := '{}';
    details := '{}';
    versions := array_fill(0::bigint, ARRAY [cardinality(ids)]);
    births := versions;
    has_changed := false;
    SELECT array_agg(coalesce(version, 0) ORDER BY place), array_agg(coalesce(floor, 0) ORDER BY place),
        array_agg(coalesce(len, 0) ORDER BY place)
    INTO stored_heads, floors, lens
    FROM unnest(names) WITH ORDINALITY AS wanted (wanted_name, place)
    LEFT JOIN LATERAL (SELECT * FROM @.leasehold_collections WHERE name = wanted_name LIMIT 1) AS head ON true;
    heads := stored_heads;

    FOR w IN
        SELECT * FROM jsonb_to_recordset(writes) AS w (first_edit integer, last_edit integer,
            retry_key text, outcome text, stripped text, grant_ids bigint[], grant_processes bigint[],
            grant_secrets text[], turn_paths bytea[], own_turn bigint, head_of integer, head bigint)
    LOOP
        now := @.leasehold_now(this.manual_time);
        detail := 0;
        <<checks>> BEGIN
            -- This comes first, since an earlier attempt stands even if its lease has ended since.
            IF w.retry_key IS NOT NULL THEN
                SELECT receipt INTO verdict FROM @.leasehold_receipts WHERE key = w.retry_key AND expires_at > now;
                EXIT checks WHEN FOUND;
            END IF;

            verdict := 'grant';
            FOR g IN 1..coalesce(cardinality(w.grant_ids), 0) LOOP
                detail := g;
                -- The lock keeps the grant from being ended before this commits.
                SELECT * INTO r FROM @.leasehold_requests
                WHERE id = coalesce(w.grant_ids[g], (
                        SELECT id FROM @.leasehold_requests WHERE secret = w.grant_secrets[g] AND state = 'held'))
                    AND process = coalesce(w.grant_processes[g], process)
                FOR KEY SHARE;
                EXIT checks WHEN NOT FOUND OR r.state <> 'held' OR NOT true = ANY (r.exclusive)
                    OR @.leasehold_is_stale(r, @.leasehold_now(this.manual_time));
            END LOOP;

            verdict := 'out_of_turn';
            EXIT checks WHEN EXISTS (
                SELECT FROM unnest(w.turn_paths) AS own, @.leasehold_overlapping(own, '{0}') AS other
                WHERE other.id IS DISTINCT FROM w.own_turn
                    AND (SELECT due > now FROM @.leasehold_requests WHERE id = other.id));

            verdict := 'head';
            detail := heads[w.head_of];
            EXIT checks WHEN detail <> w.head;

            verdict := 'edit';
            new_heads := heads;
            new_lens := lens;
            FOR e IN w.first_edit..w.last_edit LOOP
                c := collections[e];
                IF earlier[e] IS NULL THEN
                    SELECT version, created INTO found_version, found_birth FROM @.leasehold_records
                    WHERE collection = names[c] AND id = ids[e] AND value IS NOT NULL;
                ELSIF contents[earlier[e]] IS NULL THEN
                    found_version := NULL;
                ELSE
                    found_version := versions[earlier[e]];
                    found_birth := births[earlier[e]];
                END IF;
                detail := e;
                versions[e] := coalesce(found_version, 0);
                EXIT checks WHEN versions[e] NOT BETWEEN lowest[e] AND highest[e];
                CONTINUE WHEN NOT changes[e];
                new_heads[c] := new_heads[c] + 1;
                new_lens[c] := new_lens[c] + (contents[e] IS NOT NULL)::integer - (found_version IS NOT NULL)::integer;
                versions[e] := new_heads[c];
                births[e] := CASE WHEN found_version IS NULL THEN versions[e] ELSE found_birth END;
            END LOOP;
            verdict := 'applied';
        END;
        verdicts := verdicts || verdict;
        details := details || coalesce(detail, 0);
        CONTINUE WHEN verdict <> 'applied';

        heads := new_heads;
        lens := new_lens;
        FOR e IN w.first_edit..w.last_edit LOOP
            CONTINUE WHEN NOT changes[e];
            INSERT INTO @.leasehold_records VALUES (names[collections[e]], ids[e], versions[e], births[e], contents[e])
            ON CONFLICT (collection, id)
            DO UPDATE SET version = excluded.version, created = excluded.created, value = excluded.value;
        END LOOP;

        CONTINUE WHEN w.retry_key IS NULL;
        -- Both outcomes start with the 13 characters of `{"versions":[`, and have no versions yet.
        verdict := '{"versions":[' || array_to_string(versions[w.first_edit:w.last_edit], ',');
        INSERT INTO @.leasehold_receipts VALUES (w.retry_key, now + @RETENTION, verdict || substr(w.outcome, 14))
        ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at, receipt = excluded.receipt;
        CONTINUE WHEN w.stripped IS NULL;
        c := collections[w.first_edit];
        DELETE FROM @.leasehold_large_outcomes WHERE key = w.retry_key;
        INSERT INTO @.leasehold_large_outcomes VALUES (names[c], heads[c], w.retry_key, now + @RETENTION,
            octet_length(w.outcome), verdict || substr(w.stripped, 14));
        WITH surplus AS (
            DELETE FROM @.leasehold_large_outcomes WHERE key = ANY (ARRAY (
                SELECT key FROM (
                    SELECT key, count(*) OVER latest AS outcomes, sum(bytes) OVER latest AS total
                    FROM @.leasehold_large_outcomes WHERE collection = names[c]
                    WINDOW latest AS (ORDER BY version DESC, expires_at DESC ROWS UNBOUNDED PRECEDING)
                ) AS listed
                WHERE key <> w.retry_key AND (outcomes > @MOST_LARGE_OUTCOMES OR total > @MOST_LARGE_BYTES)))
            RETURNING *)
        UPDATE @.leasehold_receipts AS stored SET receipt = surplus.stripped
        FROM surplus WHERE stored.key = surplus.key AND stored.expires_at = surplus.expires_at;
    END LOOP;

    FOR c IN 1..cardinality(names) LOOP
        CONTINUE WHEN heads[c] = stored_heads[c];
        has_changed := true;
        new_floor := floors[c];
        IF stored_heads[c] >= new_floor + @HISTORY + @SWEEP_EVERY THEN
            new_floor := stored_heads[c] - @HISTORY;
            DELETE FROM @.leasehold_records WHERE collection = names[c]
                AND version > floors[c] AND version <= new_floor AND version > 0 AND value IS NULL;
        END IF;
        INSERT INTO @.leasehold_collections VALUES (names[c], heads[c], new_floor, lens[c])
        ON CONFLICT (name) DO UPDATE SET version = excluded.version, floor = excluded.floor, len = excluded.len;
    END LOOP;

    -- Other collections' outcomes are not locked. Going last and skipping what is busy, this neither
    -- waits for their writers nor deadlocks with them.
    IF purges THEN
        now := @.leasehold_now(this.manual_time);
        DELETE FROM @.leasehold_receipts WHERE key = ANY (ARRAY (
            SELECT key FROM @.leasehold_receipts WHERE expires_at <= now
            ORDER BY expires_at LIMIT 16384 FOR UPDATE SKIP LOCKED));
        DELETE FROM @.leasehold_large_outcomes WHERE key = ANY (ARRAY (
            SELECT key FROM @.leasehold_large_outcomes WHERE expires_at <= now FOR UPDATE SKIP LOCKED));
    END IF;
END
$leasehold$;

-- Each process that waits in `changed` holds the advisory lock `watchers`, shared, for its session.
CREATE PROCEDURE @.leasehold_write(
    id bigint, voids bigint[], locks bigint[], shared boolean[], durable boolean, manual_time bigint,
    known_features text[], channel text, watchers bigint, purges boolean, names bytea[], writes text,
    collections integer[], ids bytea[], lowest bigint[], highest bigint[], earlier integer[],
    changes boolean[], contents text[],
    INOUT verdicts text[] DEFAULT NULL, INOUT details bigint[] DEFAULT NULL,
    INOUT versions bigint[] DEFAULT NULL, INOUT has_changed boolean DEFAULT NULL)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    done record;
BEGIN
    @READ_COMMITTED
    done := @.leasehold_run_writes(
        ROW (id, voids, locks, shared, durable, manual_time, known_features),
        purges, names, writes::jsonb, collections, ids, lowest, highest, earlier, changes, contents);
    verdicts := done.verdicts;
    details := done.details;
    versions := done.versions;
    has_changed := done.has_changed;
    COMMIT;
    -- A transaction that notifies holds a lock on the whole cluster while it syncs. One that does
    -- nothing else has nothing to sync.
    IF has_changed AND NOT pg_try_advisory_xact_lock(watchers) THEN
        -- A wait for that lock that timed out would tell the client to make the call again.
        SET LOCAL lock_timeout = 0;
        PERFORM pg_notify(channel, 'records');
    END IF;
    COMMIT;
END
$leasehold$;

-- The records at these addresses, up to the one that takes them past `most_bytes`, and then the
-- outcome that is stored under `retry_key`. A record that has never existed has NULL for its version.
CREATE FUNCTION @.leasehold_find_records(known_features text[], manual_time bigint, names bytea[], ids bytea[],
    retry_key text, most_bytes bigint,
    OUT versions bigint[], OUT births bigint[], OUT contents text[], OUT outcome text)
LANGUAGE plpgsql STABLE @SETTINGS AS $leasehold$
DECLARE
    r record;
BEGIN
    PERFORM @.leasehold_check_format(known_features);
    FOR n IN 1..cardinality(ids) LOOP
        SELECT version, created, value INTO r FROM @.leasehold_records WHERE collection = names[n] AND id = ids[n];
        versions[n] := r.version;
        births[n] := r.created;
        contents[n] := r.value;
        most_bytes := most_bytes - coalesce(octet_length(r.value), 0);
        EXIT WHEN most_bytes <= 0;
    END LOOP;
    IF retry_key IS NOT NULL THEN
        SELECT receipt INTO outcome FROM @.leasehold_receipts
        WHERE key = retry_key AND expires_at > @.leasehold_now(manual_time);
    END IF;
END
$leasehold$;

CREATE PROCEDURE @.leasehold_read(known_features text[], manual_time bigint, names bytea[], ids bytea[],
    retry_key text, most_bytes bigint,
    INOUT versions bigint[] DEFAULT NULL, INOUT births bigint[] DEFAULT NULL,
    INOUT contents text[] DEFAULT NULL, INOUT outcome text DEFAULT NULL)
LANGUAGE plpgsql AS $leasehold$
BEGIN
    @READ_COMMITTED
    SELECT * INTO versions, births, contents, outcome
    FROM @.leasehold_find_records(known_features, manual_time, names, ids, retry_key, most_bytes);
    COMMIT;
END
$leasehold$;

-- Scans collections at one instant: each by id after its `after_ids`, or where that is NULL, by version
-- after its `after_versions`. They share `most_rows` and `most_bytes`. `heads` has five numbers for each:
-- its version, floor and length, how many of the rows are its, and 1 if more did not fit.
CREATE FUNCTION @.leasehold_scan_records(known_features text[], names bytea[], after_ids bytea[],
    after_versions bigint[], most_rows bigint, most_bytes bigint,
    OUT heads bigint[], OUT ids bytea[], OUT versions bigint[], OUT births bigint[], OUT contents text[])
LANGUAGE plpgsql STABLE @SETTINGS SET enable_sort = off AS $leasehold$
DECLARE
    head @.leasehold_collections;
    r @.leasehold_records;
    scan refcursor;
    taken integer := 0;
    taken_before integer;
BEGIN
    PERFORM @.leasehold_check_format(known_features);
    FOR c IN 1..cardinality(names) LOOP
        SELECT * INTO head FROM @.leasehold_collections WHERE name = names[c];
        IF after_ids[c] IS NOT NULL THEN
            OPEN scan NO SCROLL FOR SELECT * FROM @.leasehold_records
                WHERE collection = names[c] AND id > after_ids[c] AND value IS NOT NULL ORDER BY id;
        ELSE
            OPEN scan NO SCROLL FOR SELECT * FROM @.leasehold_records
                WHERE collection = names[c] AND version > after_versions[c] AND version > 0 ORDER BY version;
        END IF;
        taken_before := taken;
        LOOP
            FETCH scan INTO r;
            EXIT WHEN NOT FOUND OR taken = most_rows OR most_bytes <= 0;
            taken := taken + 1;
            ids[taken] := r.id;
            versions[taken] := r.version;
            births[taken] := r.created;
            contents[taken] := r.value;
            most_bytes := most_bytes - coalesce(octet_length(r.value), 0);
        END LOOP;
        CLOSE scan;
        heads := heads || ARRAY [coalesce(head.version, 0), coalesce(head.floor, 0), coalesce(head.len, 0),
            taken - taken_before, (r.id IS NOT NULL)::integer];
    END LOOP;
END
$leasehold$;

CREATE PROCEDURE @.leasehold_scan(known_features text[], names bytea[], after_ids bytea[],
    after_versions bigint[], most_rows bigint, most_bytes bigint,
    INOUT heads bigint[] DEFAULT NULL, INOUT ids bytea[] DEFAULT NULL, INOUT versions bigint[] DEFAULT NULL,
    INOUT births bigint[] DEFAULT NULL, INOUT contents text[] DEFAULT NULL)
LANGUAGE plpgsql AS $leasehold$
BEGIN
    @READ_COMMITTED
    SELECT * INTO heads, ids, versions, births, contents
    FROM @.leasehold_scan_records(known_features, names, after_ids, after_versions, most_rows, most_bytes);
    COMMIT;
END
$leasehold$;
