-- The rules of leases, restated from `lock::table`, whose account of states and invariants holds here
-- too. The same model test runs against both.
--
-- These routines only change rows. For each operation they give back the rows that it was decided on,
-- and the crate's own table works out the answer and the wording of any error from those.
--
-- Who waits for whom:
-- - A request holds an advisory lock on each of its keys, and a shared one on each folder above them,
--   from before it looks for obstacles until it commits. So two requests that overlap take turns, and
--   their ids rise in that order. Unrelated keys never wait for each other.
-- - Whatever changes a row locks it first. Ending a grant takes the strongest lock, which waits for
--   the writes that are committing under it. Renewing does not.
-- - Nothing runs in the background. A row that is past its time, or whose process has died, is stale,
--   and is settled by whoever comes across it.

-- What a transaction has done, for what follows its commit.
CREATE TYPE @.leasehold_effects AS (
    -- Paths on which a waiter may have come free.
    freed bytea[],
    -- The grants that have ended against their holders' will.
    lost text[],
    -- By how much the counts have changed.
    held bigint,
    waiting bigint,
    reservations bigint
);

-- A process is alive while a session holds the advisory lock on its id, or its heartbeat lasts.
CREATE FUNCTION @.leasehold_is_dead(asked bigint) RETURNS boolean LANGUAGE plpgsql AS $leasehold$
BEGIN
    -- A session can always take a lock that it holds, so it cannot ask after its own process that way.
    IF asked::text = current_setting('leasehold.caller', true) OR NOT pg_try_advisory_xact_lock_shared(asked) THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM @.leasehold_heartbeats WHERE process = asked AND alive_until > clock_timestamp());
END
$leasehold$;

CREATE FUNCTION @.leasehold_is_stale(r @.leasehold_requests, now bigint) RETURNS boolean
LANGUAGE plpgsql AS $leasehold$
BEGIN
    IF r.state = 'ended' THEN
        RETURN NOT EXISTS (
            SELECT FROM @.leasehold_pins WHERE id = r.id AND NOT @.leasehold_is_dead(process));
    END IF;
    RETURN coalesce(r.due <= now, false) OR (r.bound_to IS NOT NULL AND @.leasehold_is_dead(r.bound_to));
END
$leasehold$;

-- A row's id, and its JSON as `lock::table::row` reads it.
CREATE FUNCTION @.leasehold_describe(r @.leasehold_requests) RETURNS text
LANGUAGE sql STABLE AS $leasehold$
    SELECT CASE WHEN r.state IN ('held', 'ended') THEN
        format('[%s,{"held":{"ask":%s,"process":%s,"expires_at":%s,"since":%s,"pins":[],"ended":%s}}]',
            r.id, r.request, abs(r.process), coalesce(r.due, 0), coalesce(nullif(r.since, 0)::text, 'null'),
            coalesce(r.loss, 'null'))
    ELSE
        format('[%s,{"waiting":{"ask":%s,"process":%s,"since":%s,"turn":%s}}]',
            r.id, r.request, abs(r.process), r.since,
            coalesce('{"' || r.state || '":' || r.due || '}', '"passed_over"'))
    END
$leasehold$;

-- The claims of these classes that are on a path, below it or above it.
CREATE FUNCTION @.leasehold_overlapping(wanted bytea, classes integer[])
RETURNS SETOF @.leasehold_claims LANGUAGE sql STABLE AS $leasehold$
    SELECT * FROM @.leasehold_claims
    WHERE class = ANY (classes) AND path >= wanted AND path < wanted || decode('ffffffffffffffffff', 'hex')
    UNION ALL
    SELECT * FROM @.leasehold_claims
    WHERE class = ANY (classes) AND path = ANY (ARRAY (
        SELECT substr(wanted, 1, bytes) FROM generate_series(8, length(wanted) - 8, 8) AS bytes))
$leasehold$;

-- The ids of up to `most` holders whose claims conflict with these, some perhaps more than once.
CREATE FUNCTION @.leasehold_holders(paths bytea[], exclusive boolean[], most bigint) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $leasehold$
BEGIN
    RETURN ARRAY (
        SELECT other.id FROM unnest(paths, exclusive) AS own (path, is_exclusive),
            @.leasehold_overlapping(own.path,
                CASE WHEN is_exclusive THEN ARRAY [0, 1, 2, 3] ELSE ARRAY [0, 2] END) AS other
        LIMIT most);
END
$leasehold$;

-- The same for the waiters that hold back a request in place `ticket`.
CREATE FUNCTION @.leasehold_waiters_ahead(own_paths bytea[], own_exclusive boolean[], ticket bigint, most bigint)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $leasehold$
BEGIN
    RETURN ARRAY (
        SELECT other.id FROM unnest(own_paths, own_exclusive) AS own (path, is_exclusive),
            @.leasehold_overlapping(own.path,
                CASE WHEN is_exclusive THEN ARRAY [4, 5] ELSE ARRAY [4] END) AS other
        WHERE other.id < ticket AND (
            SELECT state <> 'passed_over' AND NOT EXISTS (
                SELECT FROM unnest(paths, exclusive) AS theirs (path, is_exclusive),
                    @.leasehold_overlapping(theirs.path,
                        CASE WHEN theirs.is_exclusive THEN ARRAY [2, 3] ELSE ARRAY [2] END))
            FROM @.leasehold_requests WHERE id = other.id)
        LIMIT most);
END
$leasehold$;

-- Some of what is in a request's way, and nothing if it is free. With `for_error`, it gives enough
-- of both the holders and the waiters for an error to name.
CREATE FUNCTION @.leasehold_obstacles(paths bytea[], exclusive boolean[], ticket bigint, for_error boolean)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $leasehold$
DECLARE
    most constant bigint := CASE WHEN for_error THEN 64 ELSE 1 END;
    holders constant bigint[] := @.leasehold_holders(paths, exclusive, most);
BEGIN
    IF holders <> '{}' AND NOT for_error THEN
        RETURN holders;
    END IF;
    RETURN holders || @.leasehold_waiters_ahead(paths, exclusive, ticket, most);
END
$leasehold$;

-- The first of the two classes that a row's claims are in.
CREATE FUNCTION @.leasehold_class(r @.leasehold_requests) RETURNS integer
LANGUAGE sql IMMUTABLE AS $leasehold$
    SELECT CASE WHEN r.state NOT IN ('held', 'ended') THEN 4 WHEN r.secret IS NULL THEN 0 ELSE 2 END
$leasehold$;

CREATE FUNCTION @.leasehold_count(INOUT fx @.leasehold_effects, r @.leasehold_requests, change integer)
LANGUAGE plpgsql IMMUTABLE AS $leasehold$
BEGIN
    IF r.internal THEN
        RETURN;
    ELSIF @.leasehold_class(r) = 4 THEN
        fx.waiting := fx.waiting + change;
    ELSE
        fx.held := fx.held + change;
    END IF;
    IF r.secret IS NOT NULL THEN
        fx.reservations := fx.reservations + change;
    END IF;
END
$leasehold$;

-- Adds a row with its claims, and gives its id.
CREATE FUNCTION @.leasehold_insert(r @.leasehold_requests) RETURNS bigint LANGUAGE plpgsql AS $leasehold$
DECLARE
    highest bigint;
BEGIN
    WITH added AS (
        INSERT INTO @.leasehold_requests VALUES (DEFAULT, r.state, r.due, r.since, r.process, r.bound_to,
            r.call, r.request, r.ttl, r.paths, r.exclusive, r.internal, r.secret, r.group_secret,
            r.retry_secret)
        RETURNING id
    ), claimed AS (
        INSERT INTO @.leasehold_claims
        SELECT @.leasehold_class(r) + (NOT is_exclusive)::integer, path, id
        FROM added, unnest(r.paths, r.exclusive) AS claim (path, is_exclusive)
    )
    SELECT id, (SELECT max(id) FROM @.leasehold_requests) INTO r.id, highest FROM added;
    -- The statement sees only ids that were given out before it started.
    IF r.id <= highest THEN
        RAISE data_corrupted USING MESSAGE = 'the fence counter has gone back';
    END IF;
    RETURN r.id;
END
$leasehold$;

CREATE FUNCTION @.leasehold_remove(INOUT fx @.leasehold_effects, r @.leasehold_requests)
LANGUAGE plpgsql AS $leasehold$
BEGIN
    DELETE FROM @.leasehold_requests WHERE id = r.id;
    FOR claim IN 1..cardinality(r.paths) LOOP
        DELETE FROM @.leasehold_claims
        WHERE class = @.leasehold_class(r) + (NOT r.exclusive[claim])::integer
            AND path = r.paths[claim] AND id = r.id;
    END LOOP;
    fx := @.leasehold_count(fx, r, -1);
END
$leasehold$;

-- Takes a waiter out of the queue, or ends a grant for the reason `why`. A grant that has ended
-- already keeps its reason, and its claims are freed once it has no pin.
CREATE FUNCTION @.leasehold_end(INOUT fx @.leasehold_effects, target bigint, why text)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    r @.leasehold_requests;
    latest bigint;
BEGIN
    SELECT * INTO r FROM @.leasehold_requests WHERE id = target FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF r.state IN ('held', 'ended') THEN
        r.loss := coalesce(r.loss, why);
        IF r.state = 'held' AND why IN ('{"cause":"expired"}', '{"cause":"disconnected"}') THEN
            fx.lost := fx.lost || @.leasehold_describe(r);
        END IF;
        IF EXISTS (SELECT FROM @.leasehold_pins WHERE id = r.id) THEN
            DELETE FROM @.leasehold_pins WHERE id = r.id AND @.leasehold_is_dead(process);
            UPDATE @.leasehold_requests SET state = 'ended', due = NULL, bound_to = NULL, loss = r.loss
            WHERE id = r.id AND EXISTS (SELECT FROM @.leasehold_pins WHERE id = r.id);
            IF FOUND THEN
                RETURN;
            END IF;
        END IF;
        -- Releasing a lease uses it up, so there is nobody left to tell why it ended.
        IF r.secret IS NOT NULL OR r.loss <> '{"cause":"released"}' THEN
            INSERT INTO @.leasehold_losses VALUES (DEFAULT, r.id, r.process, r.secret, r.loss)
            RETURNING serial INTO latest;
            DELETE FROM @.leasehold_losses WHERE serial = ANY (ARRAY (
                SELECT serial FROM @.leasehold_losses WHERE serial <= latest - @LOSSES_REMEMBERED
                FOR UPDATE SKIP LOCKED));
        END IF;
    END IF;
    fx := @.leasehold_remove(fx, r);
    fx.freed := fx.freed || r.paths;
END
$leasehold$;

-- Brings those of these rows up to date that are stale.
CREATE FUNCTION @.leasehold_settle(INOUT fx @.leasehold_effects, targets bigint[], now bigint)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    r @.leasehold_requests;
BEGIN
    FOR r IN
        SELECT * FROM @.leasehold_requests AS stale
        WHERE id = ANY (targets) AND @.leasehold_is_stale(stale, now) ORDER BY id FOR UPDATE
    LOOP
        IF @.leasehold_class(r) = 4 AND r.due <= now AND NOT @.leasehold_is_dead(r.process) THEN
            UPDATE @.leasehold_requests SET state = 'passed_over', due = NULL WHERE id = r.id;
            fx.freed := fx.freed || r.paths;
        ELSE
            fx := @.leasehold_end(fx, r.id,
                CASE WHEN r.due <= now THEN '{"cause":"expired"}' ELSE '{"cause":"disconnected"}' END);
        END IF;
    END LOOP;
END
$leasehold$;

-- Settles the stale rows that are in a request's way, and describes those that remain.
CREATE FUNCTION @.leasehold_clear_way(INOUT fx @.leasehold_effects, r @.leasehold_requests, now bigint,
    for_error boolean, OUT obstacles text)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    stale bigint[];
BEGIN
    LOOP
        -- This is one statement, so a row cannot go between being found and being described.
        SELECT string_agg(@.leasehold_describe(other), ','),
            array_agg(id) FILTER (WHERE @.leasehold_is_stale(other, now))
        INTO obstacles, stale
        FROM @.leasehold_requests AS other
        WHERE id = ANY ((SELECT @.leasehold_obstacles(r.paths, r.exclusive, r.id, for_error))::bigint[]);
        EXIT WHEN stale IS NULL;
        fx := @.leasehold_settle(fx, stale, now);
    END LOOP;
END
$leasehold$;

-- Makes a request, or answers a call for a waiter, which `r.state` tells apart. The verdict is
-- 'granted', 'waiting', 'busy', 'too_many_reservations' or 'too_many_waiters'.
CREATE FUNCTION @.leasehold_admit(INOUT fx @.leasehold_effects, r @.leasehold_requests, now bigint,
    timeout bigint, OUT verdict text, OUT new_id bigint, OUT evidence text)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    is_new constant boolean := r.state IS NULL;
    passed_over_at constant bigint := @.leasehold_after(@.leasehold_after(now, timeout), @RESPONSE_TIME);
    way record;
BEGIN
    IF r.retry_secret IS NOT NULL THEN
        fx := @.leasehold_settle(fx,
            ARRAY (SELECT id FROM @.leasehold_requests WHERE retry_secret = r.retry_secret AND state = 'held'), now);
        SELECT @.leasehold_describe(earlier) INTO evidence FROM @.leasehold_requests AS earlier
        WHERE retry_secret = r.retry_secret AND state = 'held';
        IF FOUND THEN
            fx := @.leasehold_end(fx, r.id, NULL);
            verdict := 'granted';
            RETURN;
        END IF;
    END IF;
    IF is_new AND r.secret IS NOT NULL THEN
        IF fx.reservations + (SELECT sum(reservations) FROM @.leasehold_counts) >= @MOST_RESERVATIONS THEN
            verdict := 'too_many_reservations';
            RETURN;
        END IF;
    END IF;

    -- Most keys have no claim near them at all, which is quicker to find out.
    IF EXISTS (SELECT FROM unnest(r.paths) AS own, @.leasehold_overlapping(own, '{0, 1, 2, 3, 4, 5}')) THEN
        way := @.leasehold_clear_way(fx, r, now, is_new AND timeout = 0);
        fx := way.fx;
        evidence := way.obstacles;
    END IF;

    IF evidence IS NULL THEN
        verdict := 'granted';
        IF NOT is_new THEN
            fx := @.leasehold_remove(fx, r);
        END IF;
        r.state := 'held';
        r.due := @.leasehold_after(now, r.ttl);
        IF r.secret IS NOT NULL THEN
            r.bound_to := NULL;
            -- The waiters that it blocks stop holding others back, and its other attempts share it.
            fx.freed := fx.freed || ARRAY (
                SELECT DISTINCT unnest(paths) FROM @.leasehold_requests WHERE id = ANY (ARRAY (
                    SELECT other.id FROM unnest(r.paths) AS own, @.leasehold_overlapping(own, '{4, 5}') AS other)));
            UPDATE @.leasehold_requests SET state = 'called', due = now + @RESPONSE_TIME
            WHERE retry_secret = r.retry_secret AND state = 'asleep';
        END IF;
    ELSIF NOT is_new THEN
        verdict := 'waiting';
        UPDATE @.leasehold_requests SET state = 'asleep', due = passed_over_at
        WHERE id = r.id AND state <> 'asleep';
        fx.freed := fx.freed || r.paths;
        RETURN;
    ELSIF timeout = 0 THEN
        verdict := 'busy';
        RETURN;
    ELSIF NOT r.internal AND fx.waiting + (SELECT sum(waiting) FROM @.leasehold_counts) >= @MOST_WAITERS THEN
        verdict := 'too_many_waiters';
        RETURN;
    ELSE
        verdict := 'waiting';
        r.state := 'asleep';
        r.due := passed_over_at;
        -- A release that commits before this does will not see the waiter, so this looks again.
        fx.freed := fx.freed || r.paths;
    END IF;
    r.since := now;
    new_id := @.leasehold_insert(r);
    fx := @.leasehold_count(fx, r, 1);
END
$leasehold$;

-- Runs the operations of one call, in order, and gives a JSON answer to each.
CREATE FUNCTION @.leasehold_run_lease_ops(this @.leasehold_call, caller bigint, highest_id bigint,
    heartbeat boolean, ops jsonb, OUT answers text[], OUT fx @.leasehold_effects)
LANGUAGE plpgsql @SETTINGS AS $leasehold$
DECLARE
    released constant text := '{"cause":"released"}';
    op record;
    step record;
    r @.leasehold_requests;
    now bigint;
    targets bigint[];
    target bigint;
    verdict text;
    new_id bigint;
    evidence text;
    tickets text;
    ignored text;
BEGIN
    ignored := @.leasehold_begin(this);
    ignored := set_config('leasehold.caller', caller::text, true);
    answers := '{}';
    fx := ROW ('{}', '{}', 0, 0, 0);
    IF heartbeat THEN
        INSERT INTO @.leasehold_heartbeats VALUES (caller, clock_timestamp() + @HEARTBEAT_LIFE)
        ON CONFLICT (process) DO UPDATE SET alive_until = excluded.alive_until;
    END IF;
    -- Each call settles a few of the rows that are due, so that none is left for ever.
    now := @.leasehold_now(this.manual_time);
    targets := ARRAY (
        SELECT id FROM @.leasehold_requests WHERE due <= now ORDER BY due LIMIT 64 FOR UPDATE SKIP LOCKED);
    IF targets <> '{}' THEN
        fx := @.leasehold_settle(fx, targets, now);
    END IF;

    FOR op IN
        SELECT * FROM jsonb_to_recordset(ops) AS op (kind text, id bigint, process bigint, secret text,
            group_secret text, retry_secret text, span bigint, serial bigint, loss text, request text,
            ttl bigint, paths bytea[], exclusive boolean[], internal boolean)
    LOOP
        now := @.leasehold_now(this.manual_time);
        verdict := NULL;
        new_id := NULL;
        evidence := NULL;

        CASE
        WHEN op.kind = 'request' THEN
            r := ROW (9223372036854775807, NULL, NULL, now, caller, caller, this.id, op.request, op.ttl,
                op.paths, op.exclusive, op.internal, op.secret, op.group_secret, op.retry_secret, NULL);
            step := @.leasehold_admit(fx, r, now, op.span);
            fx := step.fx;
            verdict := step.verdict;
            new_id := step.new_id;
            evidence := step.evidence;

        -- These are on a waiter.
        WHEN op.kind IN ('answer', 'explain', 'leave') THEN
            SELECT * INTO r FROM @.leasehold_requests
            WHERE id = op.id AND process = op.process AND state NOT IN ('held', 'ended') FOR UPDATE;
            IF NOT FOUND THEN
                NULL;
            ELSIF op.kind = 'leave' THEN
                fx := @.leasehold_end(fx, r.id, NULL);
            ELSIF op.kind = 'explain' THEN
                step := @.leasehold_clear_way(fx, r, now, true);
                fx := step.fx;
                evidence := concat_ws(',', @.leasehold_describe(r), step.obstacles);
            ELSE
                r.call := this.id;
                step := @.leasehold_admit(fx, r, now, op.span);
                fx := step.fx;
                verdict := step.verdict;
                new_id := step.new_id;
                evidence := concat_ws(',', @.leasehold_describe(r), step.evidence);
            END IF;

        -- These are on a grant, which is named by its secret, or by its id and perhaps its process.
        WHEN op.kind IN ('check', 'renew', 'extend', 'pin', 'unpin', 'end', 'discard') THEN
            target := op.id;
            IF op.secret IS NOT NULL THEN
                target := (SELECT id FROM @.leasehold_requests
                    WHERE secret = op.secret AND state IN ('held', 'ended'));
            END IF;
            LOOP
                SELECT * INTO r FROM @.leasehold_requests
                WHERE id = target AND process = coalesce(op.process, process) AND state IN ('held', 'ended')
                FOR NO KEY UPDATE;
                EXIT WHEN NOT FOUND OR op.kind = 'unpin' OR NOT @.leasehold_is_stale(r, now);
                fx := @.leasehold_settle(fx, ARRAY [r.id], now);
            END LOOP;

            IF r.id IS NULL THEN
                target := coalesce(op.id, (SELECT id FROM @.leasehold_losses WHERE secret = op.secret));
                SELECT format('[%s,{"lost":{"loss":%s,"process":%s,"reservation":%s,"serial":%s}}]',
                    id, loss, abs(process), coalesce('"' || secret || '"', 'null'), serial)
                INTO evidence FROM @.leasehold_losses WHERE id = target;
                -- Its holder has gone, and will never ask why it ended.
                DELETE FROM @.leasehold_losses
                WHERE op.kind = 'discard' AND id = target AND process = coalesce(op.process, process);
            ELSE
                evidence := @.leasehold_describe(r);
                IF op.kind = 'unpin' THEN
                    DELETE FROM @.leasehold_pins WHERE id = r.id AND serial = op.serial;
                    fx := @.leasehold_settle(fx, ARRAY [r.id], now);
                ELSIF r.state = 'ended' THEN
                    NULL;
                ELSIF op.kind = 'renew' THEN
                    UPDATE @.leasehold_requests SET due = @.leasehold_after(now, coalesce(op.span, ttl))
                    WHERE id = r.id;
                ELSIF op.kind = 'extend' THEN
                    UPDATE @.leasehold_requests SET due = greatest(due, @.leasehold_after(now, op.span))
                    WHERE id = r.id;
                ELSIF op.kind = 'pin' THEN
                    new_id := op.serial;
                    INSERT INTO @.leasehold_pins VALUES (r.id, caller, op.serial, this.id);
                -- Only a revocation brings a reason, and the crate's own leases cannot be revoked.
                ELSIF op.kind <> 'check' AND NOT (r.internal AND op.loss IS NOT NULL) THEN
                    fx := @.leasehold_end(fx, r.id, coalesce(op.loss, released));
                END IF;
            END IF;

        WHEN op.kind = 'release_group' THEN
            targets := ARRAY (SELECT id FROM @.leasehold_requests WHERE group_secret = op.group_secret);
            fx := @.leasehold_settle(fx, targets, now);
            SELECT array_agg(id), string_agg(@.leasehold_describe(member), ',') INTO targets, evidence
            FROM @.leasehold_requests AS member WHERE id = ANY (ARRAY (
                SELECT id FROM @.leasehold_requests WHERE id = ANY (targets) AND state = 'held'
                ORDER BY id FOR UPDATE));
            FOREACH target IN ARRAY coalesce(targets, '{}') LOOP
                fx := @.leasehold_end(fx, target, released);
            END LOOP;

        WHEN op.kind IN ('holders', 'waiters', 'conflicts') THEN
            targets := CASE WHEN op.kind = 'conflicts' THEN @.leasehold_holders(op.paths, op.exclusive, NULL)
                WHEN op.kind = 'holders' THEN
                    ARRAY (SELECT id FROM @.leasehold_requests WHERE state IN ('held', 'ended'))
                ELSE ARRAY (SELECT id FROM @.leasehold_claims WHERE class IN (4, 5)) END;
            fx := @.leasehold_settle(fx, targets, now);
            SELECT string_agg(@.leasehold_describe(listed), ',') INTO evidence
            FROM @.leasehold_requests AS listed WHERE id = ANY (targets);

        -- Looks at what the caller's waiters are waiting for, since nothing announces an expiry or a
        -- death. It gives their ids and those of its leases, so that the caller can tell if one has gone.
        WHEN op.kind = 'poll' THEN
            FOR r IN
                SELECT DISTINCT ON (paths, exclusive) * FROM @.leasehold_requests
                WHERE bound_to = caller AND state = 'asleep' ORDER BY paths, exclusive, id
            LOOP
                step := @.leasehold_clear_way(fx, r, now, false);
                fx := step.fx;
                IF step.obstacles IS NULL THEN
                    fx.freed := fx.freed || r.paths;
                END IF;
            END LOOP;
            SELECT string_agg(id::text, ',') INTO tickets FROM @.leasehold_requests WHERE bound_to = caller;

        -- Says whether anything depends on the caller being alive, and clears away what the dead have left.
        WHEN op.kind = 'is_needed' THEN
            IF EXISTS (SELECT FROM @.leasehold_requests WHERE bound_to = caller)
                OR EXISTS (SELECT FROM @.leasehold_pins WHERE process = caller)
            THEN
                verdict := 'needed';
            END IF;
            -- These rows are never due, and may be in nobody's way.
            fx := @.leasehold_settle(fx, ARRAY (
                SELECT id FROM @.leasehold_requests AS other WHERE due IS NULL AND @.leasehold_is_stale(other, now)
                LIMIT 256 FOR UPDATE SKIP LOCKED), now);
            DELETE FROM @.leasehold_heartbeats WHERE process = ANY (ARRAY (
                SELECT process FROM @.leasehold_heartbeats WHERE alive_until < clock_timestamp()
                FOR UPDATE SKIP LOCKED));

        -- Gives up what a process had before it lost its session, or what a call took whose answer was
        -- lost. A reservation with a retry key is kept for the next attempt.
        WHEN op.kind IN ('reap', 'abandon') THEN
            IF op.kind = 'reap' THEN
                targets := ARRAY (SELECT id FROM @.leasehold_requests WHERE bound_to = op.process);
            ELSE
                targets := ARRAY (SELECT id FROM @.leasehold_requests
                    WHERE call = op.id AND (retry_secret IS NULL OR bound_to IS NOT NULL));
            END IF;
            FOREACH target IN ARRAY targets LOOP
                fx := @.leasehold_end(fx, target,
                    CASE WHEN op.kind = 'reap' THEN '{"cause":"disconnected"}' ELSE released END);
            END LOOP;
            WITH unpinned AS (
                DELETE FROM @.leasehold_pins WHERE process = op.process AND (op.kind = 'reap' OR call = op.id)
                RETURNING id)
            SELECT array_agg(id) INTO targets FROM unpinned;
            fx := @.leasehold_settle(fx, targets, now);
        END CASE;

        -- Only a server that has lost commits gives the caller an id that is not above all its others.
        IF op.kind <> 'pin' AND new_id <= highest_id THEN
            RAISE SQLSTATE 'LH003' USING MESSAGE = 'the fence counter has gone back';
        END IF;

        answers := answers || format('{"now":%s,"verdict":%s,"id":%s,"rows":[%s],"tickets":[%s]}',
            now, coalesce('"' || verdict || '"', 'null'), coalesce(new_id::text, 'null'), evidence, tickets);
    END LOOP;

    -- A crash must not bring back a reservation whose holder has been told that it expired.
    IF this.durable IS NULL THEN
        ignored := @.leasehold_sync_commit(fx.lost <> '{}');
    END IF;
    IF (fx.held, fx.waiting, fx.reservations) <> (0, 0, 0) THEN
        UPDATE @.leasehold_counts
        SET held = held + fx.held, waiting = waiting + fx.waiting, reservations = reservations + fx.reservations
        WHERE slot = (SELECT slot FROM @.leasehold_counts LIMIT 1 FOR UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            INSERT INTO @.leasehold_counts VALUES (DEFAULT, fx.held, fx.waiting, fx.reservations);
        END IF;
    END IF;
END
$leasehold$;

-- Calls the waiters on these paths that have come free, and gives the counts and the caller's own
-- waiters that are awake.
--
-- It runs after the commit. Of two transactions that each remove one obstacle, at least one then sees
-- that both are gone. It waits for no lock, and whatever it misses is found by the waiters' polls.
CREATE FUNCTION @.leasehold_call_waiters(freed bytea[], now bigint, caller bigint, channel text,
    OUT awake bigint[], OUT counts bigint[])
LANGUAGE plpgsql @SETTINGS AS $leasehold$
DECLARE
    claim @.leasehold_claims;
    blocked @.leasehold_claims;
    r @.leasehold_requests;
BEGIN
    FOR claim IN
        SELECT DISTINCT other.* FROM unnest(freed) AS own, @.leasehold_overlapping(own, '{4, 5}') AS other
        WHERE freed <> '{}' ORDER BY class, path, id
    LOOP
        -- Whatever blocks one claim blocks the later claims of its class on the same path.
        CONTINUE WHEN claim.class = blocked.class AND claim.path = blocked.path;
        IF @.leasehold_obstacles(ARRAY [claim.path], ARRAY [claim.class = 4], claim.id, false) <> '{}' THEN
            blocked := claim;
            CONTINUE;
        END IF;
        SELECT * INTO r FROM @.leasehold_requests
        WHERE id = claim.id AND state = 'asleep'
            AND (cardinality(paths) = 1 OR @.leasehold_obstacles(paths, exclusive, id, false) = '{}')
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        SET LOCAL synchronous_commit = off;
        UPDATE @.leasehold_requests SET state = 'called', due = now + @RESPONSE_TIME WHERE id = r.id;
        IF r.process <> caller THEN
            PERFORM pg_notify(channel, format('%s %s', r.process, r.id));
        END IF;
    END LOOP;
    SELECT ARRAY (SELECT id FROM @.leasehold_requests WHERE bound_to = caller AND state IN ('called', 'passed_over')),
        ARRAY [sum(held), sum(waiting)]
    INTO awake, counts FROM @.leasehold_counts;
END
$leasehold$;

CREATE PROCEDURE @.leasehold_change_leases(
    id bigint, voids bigint[], locks bigint[], shared boolean[], durable boolean, manual_time bigint,
    known_features text[], channel text, caller bigint, highest_id bigint, heartbeat boolean, ops text,
    INOUT answers text[] DEFAULT NULL, INOUT lost text[] DEFAULT NULL,
    INOUT awake bigint[] DEFAULT NULL, INOUT counts bigint[] DEFAULT NULL)
LANGUAGE plpgsql AS $leasehold$
DECLARE
    done record;
    called record;
BEGIN
    @READ_COMMITTED
    done := @.leasehold_run_lease_ops(
        ROW (id, voids, locks, shared, durable, manual_time, known_features),
        caller, highest_id, heartbeat, ops::jsonb);
    answers := done.answers;
    lost := (done.fx).lost;
    COMMIT AND CHAIN;
    -- A wait for a lock that timed out would tell the client to make the call again.
    SET LOCAL lock_timeout = 0;
    BEGIN
        called := @.leasehold_call_waiters((done.fx).freed, @.leasehold_now(manual_time), caller, channel);
        awake := called.awake;
        counts := called.counts;
    -- An error would tell the client that nothing was committed.
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'leasehold could not call its waiters: %', SQLERRM;
    END;
    COMMIT;
END
$leasehold$;
