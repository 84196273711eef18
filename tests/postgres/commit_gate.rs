//! Makes a commit as slow as a test likes.
//!
//! A client is never inside a transaction, so only the server can hold one up. A deferred trigger does
//! it here: a call that has stored [`BAIT`] in a record or a lease does all its work, and then waits
//! at its commit, with every lock that it has taken, until the gate is opened.

use crate::await_blocked;
use crate::relay::BAIT;
use crate::support::postgres::{Schema, Sql};

pub struct CommitGate<'a> {
    schema: &'a Schema,
    /// Holds the advisory lock that the trigger waits for.
    sql: Sql,
}

impl<'a> CommitGate<'a> {
    /// The crate must have opened `schema` already.
    pub fn closed(schema: &'a Schema) -> Self {
        let (sql, key) = (schema.sql(), format!("hashtext('{}'), 0", schema.name()));
        sql.run(&format!(
            "CREATE FUNCTION wait_at_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM pg_advisory_xact_lock_shared({key});
                RETURN NULL;
             END $$;
             SELECT pg_advisory_lock({key})"
        ));
        for (table, column) in [("leasehold_records", "value"), ("leasehold_requests", "request")] {
            sql.run(&format!(
                "CREATE CONSTRAINT TRIGGER gate AFTER INSERT OR UPDATE ON {table} INITIALLY DEFERRED
                 FOR EACH ROW WHEN (NEW.{column} LIKE '%{BAIT}%') EXECUTE FUNCTION wait_at_gate()"
            ));
        }
        Self { schema, sql }
    }

    /// Waits until a call is at the gate.
    #[track_caller]
    pub fn await_commit(&self) {
        await_blocked(self.schema, 1);
    }

    /// Waits until a second call is held up by the one at the gate.
    #[track_caller]
    pub fn await_call_behind(&self) {
        await_blocked(self.schema, 2);
    }

    pub fn open(self) {
        self.sql.run("SELECT pg_advisory_unlock_all()");
    }
}
