-- What every call has in common.
--
-- A call is one procedure, which commits before it returns. So it holds no lock while the server waits
-- for its client, and it leaves nothing in the session. A procedure that commits cannot have settings
-- of its own, so each does its work in a function that has them. The crate fills those in, along with
-- its constants. They make every statement use its index, however small the tables were when it was
-- planned.
--
-- On the common paths a function is called by an assignment, because `PERFORM` and `SELECT INTO` each
-- start the server's executor, which costs more than most of these functions do.

-- Refuses a database that a newer release has migrated, or that needs a feature which is not `known`.
CREATE FUNCTION @.leasehold_check_format(known text[]) RETURNS void
LANGUAGE plpgsql STABLE AS $leasehold$
DECLARE
    found_format bigint;
    unknown text;
BEGIN
    SELECT format, (SELECT string_agg(name, ',') FROM @.leasehold_features WHERE name <> ALL (known))
    INTO found_format, unknown FROM @.leasehold_meta;
    IF found_format IS NULL THEN
        RAISE data_corrupted USING MESSAGE = 'leasehold_meta is empty';
    END IF;
    IF found_format <> 2 OR unknown IS NOT NULL THEN
        RAISE SQLSTATE 'LH001' USING MESSAGE = found_format || ' ' || coalesce(unknown, '');
    END IF;
END
$leasehold$;

-- The server's time, unless a test's manual clock has given one.
CREATE FUNCTION @.leasehold_now(manual bigint) RETURNS bigint LANGUAGE sql AS $leasehold$
    SELECT coalesce(manual, (date_part('epoch', clock_timestamp()) * 1000000)::bigint * 1000)
$leasehold$;

-- The time that is `span` after `now`, or else the last that a bigint can hold.
CREATE FUNCTION @.leasehold_after(now bigint, span bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $leasehold$
    SELECT now + least(span, 9223372036854775807 - now)
$leasehold$;

-- What the client says about a call that writes.
CREATE TYPE @.leasehold_call AS (
    id bigint,
    -- Earlier calls of the same process whose answers were lost.
    voids bigint[],
    -- The advisory locks to take, in the order that rules out deadlock, and which of them are shared.
    locks bigint[],
    shared boolean[],
    -- Whether its commit is synced. NULL leaves that to depend on what the call does.
    durable boolean,
    manual_time bigint,
    known_features text[]
);

CREATE FUNCTION @.leasehold_lock(key bigint, is_shared boolean) RETURNS void LANGUAGE sql AS $leasehold$
    SELECT CASE WHEN is_shared THEN pg_advisory_xact_lock_shared(key) ELSE pg_advisory_xact_lock(key) END
$leasehold$;

-- Sets whether this transaction's commit is synced. A session's wish to wait for a standby is kept.
CREATE FUNCTION @.leasehold_sync_commit(durable boolean) RETURNS void LANGUAGE plpgsql AS $leasehold$
BEGIN
    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END
$leasehold$;

-- Starts a call that writes.
CREATE FUNCTION @.leasehold_begin(this @.leasehold_call) RETURNS void LANGUAGE plpgsql AS $leasehold$
DECLARE
    void_call bigint;
    ignored text;
BEGIN
    -- A call whose answer was lost may still be running, or still be on its way. Each call holds a
    -- lock on its own id, so once that has been taken here it has either committed or never will.
    FOREACH void_call IN ARRAY this.voids LOOP
        PERFORM pg_advisory_xact_lock(void_call);
        INSERT INTO @.leasehold_void_calls VALUES (void_call, now()) ON CONFLICT DO NOTHING;
        DELETE FROM @.leasehold_void_calls WHERE call = ANY (ARRAY (
            SELECT call FROM @.leasehold_void_calls
            WHERE voided_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED));
    END LOOP;

    -- The first lock is the one that keeps a migration out. The checks come after it, since a statement
    -- sees nothing later than its start, and before the other locks, which others may be waiting for.
    ignored := pg_advisory_xact_lock(this.id);
    ignored := @.leasehold_lock(this.locks[1], this.shared[1]);
    ignored := @.leasehold_check_format(this.known_features);
    IF EXISTS (SELECT FROM @.leasehold_void_calls WHERE call = this.id) THEN
        RAISE SQLSTATE 'LH002' USING MESSAGE = 'the call has been given up';
    END IF;

    -- A commit that is cancelled while it waits for a standby succeeds, with only a warning.
    SET LOCAL client_min_messages = warning;
    IF this.durable IS NOT NULL THEN
        ignored := @.leasehold_sync_commit(this.durable);
    END IF;

    FOR place IN 2..cardinality(this.locks) LOOP
        ignored := @.leasehold_lock(this.locks[place], this.shared[place]);
    END LOOP;
END
$leasehold$;
