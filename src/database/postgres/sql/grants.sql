-- Ends every migration. The roles that could use the records get the same use of whatever is new, so
-- that replicas with fewer rights than the migrating role go on working.
DO $leasehold$
DECLARE
    records pg_class;
    statement text;
BEGIN
    SELECT pg_class.* INTO records FROM pg_class JOIN pg_type ON typrelid = pg_class.oid
    WHERE pg_type.oid = pg_typeof(NULL::@.leasehold_records);
    FOR statement IN
        WITH rights AS (
            SELECT privilege_type, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
            FROM aclexplode(coalesce(records.relacl, acldefault('r', records.relowner)))
            WHERE privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
        )
        -- What is new is known by having been made in this transaction.
        SELECT format('GRANT %s ON %s TO %s', privilege_type, oid::regclass, role)
        FROM rights, pg_class
        WHERE relnamespace = records.relnamespace AND relkind = 'r' AND age(xmin) = 0
        UNION
        -- A dump reads the counter of fences.
        SELECT format('GRANT SELECT ON %s TO %s', oid::regclass, role)
        FROM rights, pg_class
        WHERE relnamespace = records.relnamespace AND relkind = 'S' AND age(xmin) = 0 AND privilege_type = 'SELECT'
        UNION
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO %s', oid::regprocedure, role)
        FROM rights, pg_proc
        WHERE pronamespace = records.relnamespace AND age(xmin) = 0
    LOOP
        EXECUTE statement;
    END LOOP;
END
$leasehold$;
