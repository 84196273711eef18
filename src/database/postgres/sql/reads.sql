-- Reading records, as `store::query` does in a database of this process.

-- A collection's records and tombstones with their details, where `schema` is NULL if there are none.
-- This and the next two become part of the query that calls them.
CREATE FUNCTION @.leasehold_rows(name bytea)
RETURNS TABLE (id bytea, version bigint, created bigint, value text, expires_at bigint, schema bigint)
LANGUAGE sql STABLE AS $leasehold$
    SELECT r.id, version, created, value, expires_at, schema FROM @.leasehold_records AS r
    LEFT JOIN LATERAL (
        SELECT * FROM @.leasehold_details AS d WHERE d.collection = name AND d.id = r.id LIMIT 1) AS d ON true
    WHERE r.collection = name
$leasehold$;

-- The records in a span of ids that are there at `now`, and were written after the version `seen`.
CREATE FUNCTION @.leasehold_by_id(name bytea, first bytea, past bytea, seen bigint, now bigint)
RETURNS TABLE (id bytea, version bigint, created bigint, value text, expires_at bigint, schema bigint)
LANGUAGE sql STABLE AS $leasehold$
    SELECT * FROM @.leasehold_rows(name) AS r WHERE r.id >= first AND r.id < past
        AND r.value IS NOT NULL AND r.version + 0 > seen AND coalesce(r.expires_at > now, true)
$leasehold$;

-- The same for a span of entries.
CREATE FUNCTION @.leasehold_by_entry(name bytea, first bytea, past bytea, seen bigint, now bigint)
RETURNS TABLE (id bytea, version bigint, created bigint, value text, expires_at bigint, schema bigint, entry bytea)
LANGUAGE sql STABLE AS $leasehold$
    SELECT r.*, e.entry FROM @.leasehold_entries AS e,
        LATERAL (SELECT * FROM @.leasehold_rows(name) AS r WHERE r.id = e.id LIMIT 1) AS r
    WHERE e.entry >= first AND e.entry < past AND r.version > seen AND coalesce(r.expires_at > now, true)
$leasehold$;

-- Answers a query at one instant. The rows that it finds are in parallel arrays, in this order:
--
-- 1. A row for each of the first `versions_only` addresses, with no contents, and with NULL for its
--    version if it is absent.
-- 2. A row for each further address, up to the one that takes them past `most_bytes`. A record that has
--    never existed has NULL for its version. `answered` counts these and the above.
-- 3. The rows of each of the `pages`. `heads` has five numbers for each: its collection's version, floor
--    and length, how many rows it has or has counted, and 1 if more did not fit.
--
-- It also gives the outcome that is stored under `retry_key`, and the first `expiring` records to expire.
CREATE FUNCTION @.leasehold_run_reads(known_features text[], manual_time bigint, names bytea[], wanted bytea[],
    versions_only integer, most_bytes bigint, pages text, retry_key text, expiring integer,
    OUT now bigint, OUT answered integer, OUT heads bigint[], OUT settings text[], OUT outcome text,
    OUT ids bytea[], OUT entries bytea[], OUT versions bigint[], OUT births bigint[], OUT contents text[],
    OUT expiries bigint[], OUT schemas bigint[],
    OUT expiring_names bytea[], OUT expiring_ids bytea[], OUT expiring_times bigint[])
LANGUAGE plpgsql STABLE @SETTINGS SET enable_sort = off AS $leasehold$
DECLARE
    page record;
    head @.leasehold_collections;
    scan refcursor;
    r record;
    n integer := 0;
    taken bigint;
    has_more boolean;
BEGIN
    PERFORM @.leasehold_check_format(known_features);
    now := @.leasehold_now(manual_time);
    WHILE n < cardinality(wanted) AND most_bytes > 0 LOOP
        n := n + 1;
        IF n <= versions_only THEN
            SELECT version, created, NULL::text AS value, expires_at, schema INTO r FROM @.leasehold_rows(names[n])
            WHERE id = wanted[n] AND value IS NOT NULL AND coalesce(expires_at > now, true);
        ELSE
            SELECT version, created, value, expires_at, schema INTO r FROM @.leasehold_rows(names[n])
            WHERE id = wanted[n];
        END IF;
        versions[n] := r.version;
        births[n] := r.created;
        contents[n] := r.value;
        expiries[n] := r.expires_at;
        schemas[n] := r.schema;
        most_bytes := most_bytes - coalesce(octet_length(r.value), 0);
    END LOOP;
    answered := n;

    IF pages <> '[]' THEN
        FOR page IN SELECT * FROM jsonb_to_recordset(pages::jsonb) AS page (name bytea, kind text,
            is_reversed boolean, first bytea, past bytea, seen bigint, most_rows bigint, most_bytes bigint)
        LOOP
            SELECT * INTO head FROM @.leasehold_collections WHERE name = page.name;
            settings := settings || coalesce((SELECT s.settings FROM @.leasehold_settings AS s WHERE s.name = page.name), '');
            taken := 0;
            has_more := false;
            IF page.kind = 'count of records' THEN
                taken := coalesce(head.len, 0) - (
                    SELECT count(*) FILTER (WHERE collection = page.name) FROM @.leasehold_details WHERE expires_at <= now);
            ELSIF page.kind = 'count of entries' THEN
                SELECT count(*) INTO taken FROM @.leasehold_entries
                WHERE entry >= page.first AND entry < page.past AND id NOT IN (
                    SELECT id FROM (SELECT * FROM @.leasehold_details WHERE expires_at <= now OFFSET 0) AS expired
                    WHERE collection = page.name);
            ELSIF page.most_rows > 0 THEN
                IF page.kind = 'changes' THEN
                    OPEN scan NO SCROLL FOR SELECT *, ''::bytea AS entry FROM @.leasehold_rows(page.name)
                        WHERE version > page.seen AND version > 0 ORDER BY version;
                ELSIF page.kind = 'ids' AND NOT page.is_reversed THEN
                    OPEN scan NO SCROLL FOR SELECT *, ''::bytea AS entry
                        FROM @.leasehold_by_id(page.name, page.first, page.past, page.seen, now) ORDER BY id;
                ELSIF page.kind = 'ids' THEN
                    OPEN scan NO SCROLL FOR SELECT *, ''::bytea AS entry
                        FROM @.leasehold_by_id(page.name, page.first, page.past, page.seen, now) ORDER BY id DESC;
                ELSIF NOT page.is_reversed THEN
                    OPEN scan NO SCROLL FOR SELECT *
                        FROM @.leasehold_by_entry(page.name, page.first, page.past, page.seen, now) ORDER BY entry;
                ELSE
                    OPEN scan NO SCROLL FOR SELECT *
                        FROM @.leasehold_by_entry(page.name, page.first, page.past, page.seen, now) ORDER BY entry DESC;
                END IF;
                most_bytes := page.most_bytes;
                LOOP
                    FETCH scan INTO r;
                    has_more := FOUND;
                    EXIT WHEN NOT FOUND OR taken = page.most_rows OR most_bytes <= 0;
                    taken := taken + 1;
                    n := n + 1;
                    ids[n - answered] := r.id;
                    entries[n - answered] := r.entry;
                    versions[n] := r.version;
                    births[n] := r.created;
                    contents[n] := r.value;
                    expiries[n] := r.expires_at;
                    schemas[n] := r.schema;
                    most_bytes := most_bytes - coalesce(octet_length(r.value), 0);
                END LOOP;
                CLOSE scan;
            END IF;
            heads := heads || ARRAY [coalesce(head.version, 0), coalesce(head.floor, 0), coalesce(head.len, 0),
                taken, has_more::integer];
        END LOOP;
    END IF;

    IF retry_key IS NOT NULL THEN
        SELECT receipt INTO outcome FROM @.leasehold_receipts WHERE key = retry_key AND expires_at > now;
    END IF;
    IF expiring > 0 THEN
        SELECT array_agg(collection), array_agg(id), array_agg(expires_at)
        INTO expiring_names, expiring_ids, expiring_times FROM (
            SELECT * FROM @.leasehold_details WHERE expires_at IS NOT NULL ORDER BY expires_at LIMIT expiring
        ) AS first;
    END IF;
END
$leasehold$;

CREATE PROCEDURE @.leasehold_read(known_features text[], manual_time bigint, names bytea[], wanted bytea[],
    versions_only integer, most_bytes bigint, pages text, retry_key text, expiring integer,
    INOUT now bigint DEFAULT NULL, INOUT answered integer DEFAULT NULL, INOUT heads bigint[] DEFAULT NULL,
    INOUT settings text[] DEFAULT NULL, INOUT outcome text DEFAULT NULL, INOUT ids bytea[] DEFAULT NULL,
    INOUT entries bytea[] DEFAULT NULL, INOUT versions bigint[] DEFAULT NULL, INOUT births bigint[] DEFAULT NULL,
    INOUT contents text[] DEFAULT NULL, INOUT expiries bigint[] DEFAULT NULL, INOUT schemas bigint[] DEFAULT NULL,
    INOUT expiring_names bytea[] DEFAULT NULL, INOUT expiring_ids bytea[] DEFAULT NULL,
    INOUT expiring_times bigint[] DEFAULT NULL)
LANGUAGE plpgsql AS $leasehold$
BEGIN
    @READ_COMMITTED
    SELECT * INTO now, answered, heads, settings, outcome, ids, entries, versions, births, contents, expiries,
        schemas, expiring_names, expiring_ids, expiring_times
    FROM @.leasehold_run_reads(known_features, manual_time, names, wanted, versions_only, most_bytes, pages,
        retry_key, expiring);
    COMMIT;
END
$leasehold$;
