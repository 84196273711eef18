-- Writing records. The rules of a write are restated from `store::rules`, and the same
-- model test runs against both.
--
-- A call that writes holds an advisory lock on each of its collections until it commits, so that
-- versions rise in commit order. Each of its writes is first checked, which changes nothing, and then
-- applied. So one that is refused does not disturb the others.

-- Gives a record these details, and the entries among them.
CREATE FUNCTION @.leasehold_set_details(new @.leasehold_details) RETURNS void
LANGUAGE plpgsql AS $leasehold$
DECLARE
    old @.leasehold_details;
BEGIN
    SELECT * INTO old FROM @.leasehold_details WHERE collection = new.collection AND id = new.id;
    IF old IS NOT DISTINCT FROM new THEN
        RETURN;
    ELSIF new.expires_at IS NULL AND new.schema = 0 AND new.entries = '{}' THEN
        DELETE FROM @.leasehold_details WHERE collection = new.collection AND id = new.id;
    ELSE
        INSERT INTO @.leasehold_details VALUES (new.*) ON CONFLICT (collection, id)
        DO UPDATE SET expires_at = excluded.expires_at, schema = excluded.schema, entries = excluded.entries;
    END IF;
    IF coalesce(old.entries, '{}') <> new.entries THEN
        DELETE FROM @.leasehold_entries
        WHERE entry = ANY (ARRAY (SELECT unnest(old.entries) EXCEPT SELECT unnest(new.entries)));
        INSERT INTO @.leasehold_entries
        SELECT unnest(new.entries), new.id EXCEPT SELECT unnest(old.entries), new.id ON CONFLICT DO NOTHING;
    END IF;
END
$leasehold$;

-- The verdict on each write is one of these, with a detail for some:
--
-- | Verdict       | Detail                                                           |
-- |---------------|------------------------------------------------------------------|
-- | `applied`     | none: `versions` has the version that each of its edits left     |
-- | `{...}`       | none: this is the outcome of an earlier attempt                  |
-- | `grant`       | which of its grants does not allow it                            |
-- | `out_of_turn` | none                                                             |
-- | `settings`    | none                                                             |
-- | `head`        | the version that the collection is at                            |
-- | `span`        | none                                                             |
-- | `edit`        | which edit is refused: `versions` has the version that it found  |
-- | `schema`      | which edit is refused: `versions` has the number that it found   |
-- | `duplicate …` | which entry is refused: the rest is the other record's id in hex |
--
-- The edits of all the writes are in parallel arrays. An edit needs its record's version, which is 0
-- for an absent one, to be from `lowest` to `highest`. `earlier` names the last edit before it, in the
-- same write, that changes the same record. Its kind is one of these:
--
-- | Kind | Meaning                                                                       |
-- |------|-------------------------------------------------------------------------------|
-- | `k`  | keeps the record                                                              |
-- | `c`  | changes it to its `contents`, or deletes it if those are NULL                 |
-- | `i`  | gives it its entries, and is skipped if the record is not at such a version   |
-- | `r`  | deletes it if it has expired, and is skipped otherwise                        |
--
-- `expiries` has a time, or less than zero for one nanosecond more than a span after the commit. An
-- edit's `entries` start at its `first_entries`, and end before the next edit's. `unique_bytes` says how
-- long a start of each entry no other record may share, if there is such a rule.
CREATE FUNCTION @.leasehold_run_writes(this @.leasehold_call, purges boolean, names bytea[], writes jsonb,
    collections integer[], ids bytea[], lowest bigint[], highest bigint[], earlier integer[],
    kinds "char"[], contents text[], expiries bigint[], schemas bigint[], first_entries integer[],
    entries bytea[], unique_bytes integer[],
    OUT verdicts text[], OUT details bigint[], OUT versions bigint[], OUT changed bytea[])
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
    -- Whether each edit's record may have a row of details.
    had_details boolean[];
    settings text[];
    span record;
    own @.leasehold_details;
    other bytea;
    w record;
    r @.leasehold_requests;
    now bigint;
    verdict text;
    detail bigint;
    c integer;
    found_version bigint;
    found_birth bigint;
    found_expiry bigint;
    found_schema bigint;
    is_stored boolean;
    new_floor bigint;
    ignored text;
BEGIN
    ignored := @.leasehold_begin(this);
    verdicts := '{}';
    details := '{}';
    versions := array_fill(0::bigint, ARRAY [cardinality(ids)]);
    births := versions;
    had_details := array_fill(true, ARRAY [cardinality(ids)]);
    SELECT array_agg(coalesce(version, 0) ORDER BY place), array_agg(coalesce(floor, 0) ORDER BY place),
        array_agg(coalesce(len, 0) ORDER BY place), array_agg(coalesce(
            (SELECT s.settings FROM @.leasehold_settings AS s WHERE s.name = wanted_name), '') ORDER BY place)
    INTO stored_heads, floors, lens, settings
    FROM unnest(names) WITH ORDINALITY AS wanted (wanted_name, place)
    LEFT JOIN LATERAL (SELECT * FROM @.leasehold_collections WHERE name = wanted_name LIMIT 1) AS head ON true;
    heads := stored_heads;

    FOR w IN
        SELECT * FROM jsonb_to_recordset(writes) AS w (first_edit integer, last_edit integer,
            retry_key text, outcome text, stripped text, grant_ids bigint[], grant_processes bigint[],
            grant_secrets text[], turn_paths bytea[], own_turn bigint, settings text[], head_of integer,
            head bigint, spans jsonb, settings_of integer, new_settings text)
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
                SELECT FROM unnest(w.turn_paths) AS wanted, @.leasehold_overlapping(wanted, '{0}') AS turn
                WHERE turn.id IS DISTINCT FROM w.own_turn
                    AND (SELECT due > now FROM @.leasehold_requests WHERE id = turn.id));

            verdict := 'settings';
            EXIT checks WHEN settings <> w.settings;

            verdict := 'head';
            detail := heads[w.head_of];
            EXIT checks WHEN detail <> w.head;

            verdict := 'span';
            IF w.spans <> '[]' THEN
                FOR span IN SELECT * FROM jsonb_to_recordset(w.spans)
                    AS span (collection integer, of_entries boolean, first bytea, past bytea, seen bigint)
                LOOP
                    CONTINUE WHEN heads[span.collection] = span.seen;
                    EXIT checks WHEN CASE WHEN span.of_entries
                        THEN EXISTS (SELECT FROM @.leasehold_by_entry(
                            names[span.collection], span.first, span.past, span.seen, now))
                        ELSE EXISTS (SELECT FROM @.leasehold_by_id(
                            names[span.collection], span.first, span.past, span.seen, now)) END;
                END LOOP;
            END IF;

            new_heads := heads;
            new_lens := lens;
            FOR e IN w.first_edit..w.last_edit LOOP
                c := collections[e];
                IF earlier[e] IS NULL THEN
                    SELECT version, created, expires_at, schema
                    INTO found_version, found_birth, found_expiry, found_schema
                    FROM @.leasehold_rows(names[c]) WHERE id = ids[e] AND value IS NOT NULL;
                    had_details[e] := found_schema IS NOT NULL;
                ELSE
                    found_version := CASE WHEN contents[earlier[e]] IS NOT NULL THEN versions[earlier[e]] END;
                    found_birth := births[earlier[e]];
                    found_expiry := expiries[earlier[e]];
                    found_schema := schemas[earlier[e]];
                END IF;
                is_stored := found_version IS NOT NULL;
                IF found_expiry <= now THEN
                    found_version := NULL;
                END IF;
                detail := e;
                versions[e] := coalesce(found_version, 0);
                IF (kinds[e] = 'i' AND versions[e] <> lowest[e]) OR (kinds[e] = 'r' AND (versions[e] > 0 OR NOT is_stored)) THEN
                    kinds[e] := 'k';
                    CONTINUE;
                END IF;
                verdict := 'edit';
                EXIT checks WHEN versions[e] NOT BETWEEN lowest[e] AND highest[e];
                IF kinds[e] = 'i' THEN
                    expiries[e] := found_expiry;
                    schemas[e] := coalesce(found_schema, 0);
                END IF;
                CONTINUE WHEN kinds[e] IN ('k', 'i');
                IF found_version IS NOT NULL AND found_schema > schemas[e] THEN
                    verdict := 'schema';
                    versions[e] := found_schema;
                    EXIT checks;
                END IF;
                IF contents[e] IS NULL THEN
                    expiries[e] := NULL;
                    schemas[e] := 0;
                ELSIF expiries[e] < 0 THEN
                    expiries[e] := nullif(@.leasehold_after(now, -1 - expiries[e]), 9223372036854775807);
                END IF;
                -- Only a record's last change is stored, since each would be slower than the one before.
                IF earlier[e] IS NOT NULL THEN
                    kinds[earlier[e]] := 'k';
                END IF;
                new_heads[c] := new_heads[c] + 1;
                new_lens[c] := new_lens[c] + (contents[e] IS NOT NULL)::integer - is_stored::integer;
                versions[e] := new_heads[c];
                births[e] := CASE WHEN found_version IS NULL THEN versions[e] ELSE found_birth END;
            END LOOP;

            FOR e IN w.first_edit..w.last_edit LOOP
                CONTINUE WHEN kinds[e] = 'k';
                FOR n IN first_entries[e]..first_entries[e + 1] - 1 LOOP
                    CONTINUE WHEN unique_bytes[n] IS NULL;
                    other := substr(entries[n], 1, unique_bytes[n]);
                    FOR other IN SELECT id FROM @.leasehold_by_entry(
                        names[collections[e]], other, other || decode('ff', 'hex'), 0, now) WHERE id <> ids[e]
                    LOOP
                        -- The client has checked the records that this write changes against each other.
                        CONTINUE WHEN EXISTS (
                            SELECT FROM unnest(array_positions(ids, other)) AS k
                            WHERE k BETWEEN w.first_edit AND w.last_edit
                                AND collections[k] = collections[e] AND kinds[k] = 'c');
                        verdict := 'duplicate ' || encode(other, 'hex');
                        detail := n;
                        EXIT checks;
                    END LOOP;
                END LOOP;
            END LOOP;
            verdict := 'applied';
        END;
        verdicts := verdicts || verdict;
        details := details || coalesce(detail, 0);
        CONTINUE WHEN verdict <> 'applied';

        heads := new_heads;
        lens := new_lens;
        FOR e IN w.first_edit..w.last_edit LOOP
            CONTINUE WHEN kinds[e] = 'k';
            IF kinds[e] <> 'i' THEN
                INSERT INTO @.leasehold_records VALUES (names[collections[e]], ids[e], versions[e], births[e], contents[e])
                ON CONFLICT (collection, id)
                DO UPDATE SET version = excluded.version, created = excluded.created, value = excluded.value;
            END IF;
            CONTINUE WHEN NOT had_details[e] AND expiries[e] IS NULL AND schemas[e] = 0
                AND first_entries[e] = first_entries[e + 1];
            -- A slice would copy the whole of `entries` each time.
            own := ROW (names[collections[e]], ids[e], expiries[e], schemas[e], ARRAY (
                SELECT entries[n] FROM generate_series(first_entries[e], first_entries[e + 1] - 1) AS n));
            ignored := @.leasehold_set_details(own);
        END LOOP;
        IF w.settings_of IS NOT NULL THEN
            settings[w.settings_of] := w.new_settings;
            INSERT INTO @.leasehold_settings VALUES (names[w.settings_of], w.new_settings)
            ON CONFLICT (name) DO UPDATE SET settings = excluded.settings;
        END IF;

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
        changed := changed || names[c];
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

-- Each process that waits in `changed` holds the advisory lock `watchers`, shared, for its session. It
-- is told the hash of each collection that has changed.
CREATE PROCEDURE @.leasehold_write(
    id bigint, voids bigint[], locks bigint[], shared boolean[], durable boolean, manual_time bigint,
    known_features text[], channel text, watchers bigint, purges boolean, names bytea[], writes text,
    collections integer[], ids bytea[], lowest bigint[], highest bigint[], earlier integer[],
    kinds "char"[], contents text[], expiries bigint[], schemas bigint[], first_entries integer[],
    entries bytea[], unique_bytes integer[],
    INOUT verdicts text[] DEFAULT NULL, INOUT details bigint[] DEFAULT NULL, INOUT versions bigint[] DEFAULT NULL)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    done record;
BEGIN
    @READ_COMMITTED
    done := @.leasehold_run_writes(
        ROW (id, voids, locks, shared, durable, manual_time, known_features),
        purges, names, writes::jsonb, collections, ids, lowest, highest, earlier, kinds, contents,
        expiries, schemas, first_entries, entries, unique_bytes);
    verdicts := done.verdicts;
    details := done.details;
    versions := done.versions;
    COMMIT;
    -- A transaction that notifies holds a lock on the whole cluster while it syncs. One that does
    -- nothing else has nothing to sync.
    IF done.changed IS NOT NULL AND NOT pg_try_advisory_xact_lock(watchers) THEN
        -- A wait for that lock that timed out would tell the client to make the call again.
        SET LOCAL lock_timeout = 0;
        PERFORM pg_notify(channel, encode(sha256(name), 'hex')) FROM unnest(done.changed) AS name;
    END IF;
    COMMIT;
END
$leasehold$;
