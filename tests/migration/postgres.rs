//! A migration of a schema that is cut short, or is made by a role with few rights.

use leasehold::{Code, Database};

use crate::program::{Call, Program};
use crate::released::Released;
use crate::support::postgres::{Schema, Sql, server_url};
use crate::{contents, contents_of, fill};

fn unique_name() -> String {
    format!("test_{:016x}", getrandom::u64().unwrap())
}

/// Ends the session that reaches the step whose number is in `fault.target`. A step is a statement
/// that defines or grants something, one that changes a table of format 1, or the commit.
const FAULT: &str = "
    CREATE SCHEMA fault;
    CREATE SEQUENCE fault.steps;
    CREATE TABLE fault.target AS SELECT 0 AS step;
    CREATE PROCEDURE fault.step() LANGUAGE plpgsql AS $$ BEGIN
        IF nextval('fault.steps') = (SELECT step FROM fault.target) THEN
            PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60);
        END IF;
    END $$;
    CREATE FUNCTION fault.on_rows() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN CALL fault.step(); RETURN NULL; END $$;
    CREATE FUNCTION fault.on_ddl() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN CALL fault.step(); END $$;
    CREATE TRIGGER fault AFTER DELETE ON leasehold_leases EXECUTE FUNCTION fault.on_rows();
    CREATE TRIGGER fault AFTER DELETE ON leasehold_lease_log EXECUTE FUNCTION fault.on_rows();
    CREATE TRIGGER fault AFTER UPDATE OF format ON leasehold_meta EXECUTE FUNCTION fault.on_rows();
    CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE OF format ON leasehold_meta
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fault.on_rows();
    CREATE EVENT TRIGGER fault ON ddl_command_end EXECUTE FUNCTION fault.on_ddl();
";

/// The names of everything in the schema, and the rows that the migration changes.
const STATE: &str = "
    SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace
    UNION ALL SELECT proname::text FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    UNION ALL SELECT stored::text FROM leasehold_meta AS stored
    UNION ALL SELECT stored::text FROM leasehold_leases AS stored
    UNION ALL SELECT stored::text FROM leasehold_lease_log AS stored
    ORDER BY 1";

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_session_that_is_ended_at_any_step_leaves_format_1() {
    // An event trigger fires in every schema of its database.
    let name = unique_name();
    Sql::connect(&server_url()).run(&format!("CREATE DATABASE {name}"));
    let url = format!("{}/{name}", server_url().rsplit_once('/').unwrap().0);
    let mut released = Released::try_open(&url).unwrap();
    let (before, sql) = (fill(&mut released), Sql::connect(&url));
    sql.run(FAULT);
    let state = sql.run(STATE);

    for step in 1_u32.. {
        sql.run(&format!("UPDATE fault.target SET step = {step}"));
        sql.run("SELECT setval('fault.steps', 1, false)");
        let opened = Database::open(&url).wait();
        let reached: u32 = sql.run("SELECT last_value FROM fault.steps")[0].parse().unwrap();
        match opened {
            Ok(db) => {
                assert!(
                    step > 1 && reached == step - 1,
                    "{reached} steps ran, with a fault at {step}"
                );
                return assert_eq!(contents_of(&db), before);
            }
            Err(error) => assert_eq!((error.code(), reached), (Code::Storage, step), "{error}"),
        }
        assert_eq!(sql.run(STATE), state, "after step {step}");
        assert_eq!(contents(|call| released.answer(call)), before, "after step {step}");
    }
}

/// A schema of format 1 whose tables belong to a role that is no superuser.
struct Owned {
    schema: Schema,
    owner: String,
    contents: serde_json::Value,
}

impl Owned {
    fn new() -> Self {
        let schema = Schema::new();
        let owner = new_role(&schema, "USAGE, CREATE");
        let contents = fill(&mut Released::try_open(&url_as(&schema, &owner)).unwrap());
        Self { schema, owner, contents }
    }

    /// A role that may read and change the rows of format 1.
    fn role_with(&self, rights_on_schema: &str) -> String {
        let (role, name) = (new_role(&self.schema, rights_on_schema), self.schema.name());
        let rights = "SELECT, INSERT, UPDATE, DELETE";
        self.schema.sql().run(&format!("GRANT {rights} ON ALL TABLES IN SCHEMA {name} TO {role}"));
        role
    }

    fn open_as(&self, role: &str) -> leasehold::Result<Database> {
        Database::open(url_as(&self.schema, role)).wait()
    }

    /// Makes a call of each kind that writes to a table of its own.
    #[track_caller]
    fn assert_works_as(&self, role: &str) {
        let mut program = Program::new(self.open_as(role).unwrap());
        let on_records = [Call::Insert, Call::Update, Call::Delete];
        let on_grants = [Call::Renew, Call::PutUnder, Call::Pin, Call::Finish, Call::Release];
        let calls = [&on_records[..], &[Call::Reserve], &on_grants, &[Call::Lease, Call::Release]];
        for call in calls.concat().into_iter().map(|call| call(role.into())) {
            program.answer(call.clone()).unwrap_or_else(|error| panic!("{call:?}: {error}"));
        }
    }
}

/// Its password is its name.
fn new_role(schema: &Schema, rights: &str) -> String {
    let (role, name) = (unique_name(), schema.name());
    schema.sql().run(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{role}'; GRANT {rights} ON SCHEMA {name} TO {role}"
    ));
    role
}

fn url_as(schema: &Schema, role: &str) -> String {
    format!("postgres://{role}:{role}@{}", schema.direct_url().split_once('@').unwrap().1)
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_role_with_only_row_rights_is_told_why_it_cannot_migrate_and_works_once_the_owner_has() {
    let owned = Owned::new();
    let replica = owned.role_with("USAGE");
    let refusal = owned.open_as(&replica).unwrap_err();
    assert_eq!(refusal.code(), Code::Storage);
    let said = serde_json::to_string(refusal.report()).unwrap();
    for part in ["cannot be migrated", "permission denied", "as a role that may create"] {
        assert!(said.contains(part), "{said}");
    }
    let mut released = Released::try_open(&url_as(&owned.schema, &replica)).unwrap();
    assert_eq!(contents(|call| released.answer(call)), owned.contents);

    // Some sites let nobody run a new routine unless that is granted.
    let owner = &owned.owner;
    owned.schema.sql().run(&format!(
        "ALTER DEFAULT PRIVILEGES FOR ROLE {owner} REVOKE EXECUTE ON ROUTINES FROM PUBLIC"
    ));
    owned.open_as(owner).unwrap();
    assert_eq!(contents_of(&owned.open_as(&replica).unwrap()), owned.contents);
    owned.assert_works_as(&replica);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_role_that_may_create_migrates_tables_that_it_does_not_own_and_locks_nobody_out() {
    let owned = Owned::new();
    let (migrator, replica) = (owned.role_with("USAGE, CREATE"), owned.role_with("USAGE"));
    assert_eq!(contents_of(&owned.open_as(&migrator).unwrap()), owned.contents);
    for role in [&migrator, &owned.owner, &replica] {
        owned.assert_works_as(role);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_migration_gives_a_role_no_kind_of_right_that_it_lacked() {
    let owned = Owned::new();
    let (reader, stranger) = (new_role(&owned.schema, "USAGE"), new_role(&owned.schema, "USAGE"));
    let sql = owned.schema.sql();
    let name = owned.schema.name();
    sql.run(&format!("GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {reader}"));
    owned.open_as(&owned.owner).unwrap();

    let tables_with = |role: &str, rights: &str| {
        sql.run(&format!(
            "SELECT relname FROM pg_class WHERE relnamespace = '{name}'::regnamespace
                AND relkind = 'r' AND has_table_privilege('{role}', oid, '{rights}') ORDER BY 1"
        ))
    };
    assert_eq!(tables_with(&reader, "SELECT"), tables_with(&owned.owner, "SELECT"));
    assert_eq!(tables_with(&reader, "INSERT, UPDATE, DELETE"), [""; 0]);
    assert_eq!(tables_with(&stranger, "SELECT, INSERT, UPDATE, DELETE"), [""; 0]);

    // The right to select is all that a read-only handle needs.
    let url = url_as(&owned.schema, &reader);
    let viewer = Database::builder().read_only(true).open(url).wait().unwrap();
    viewer.collection::<String>("notes").list().wait().unwrap();
    viewer.locks().holders().wait().unwrap();
    viewer.dump(std::io::sink()).wait().unwrap();
    assert_eq!(viewer.check().wait().unwrap().findings, []);
}
