//! Setting a database up, telling two apart, and closing one.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use leasehold::{Claim, Code, Database};

use crate::relay::Relay;
use crate::support::postgres::{Schema, Sql, server_url, with_params};
use crate::support::{code, eventually};
use crate::{note, notes, open};

#[test]
#[ignore = "needs scripts/with-postgres"]
fn replicas_that_start_together_on_an_empty_database_all_succeed() {
    let (url, start) = (Schema::new().url(), Barrier::new(16));
    thread::scope(|scope| {
        for replica in 0..16 {
            let (url, start) = (&url, &start);
            scope.spawn(move || {
                start.wait();
                notes(&open(url)).insert(replica.to_string(), &"here".into()).wait().unwrap();
            });
        }
    });
    assert_eq!(notes(&open(&url)).len().wait().unwrap(), 16);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_newer_format_is_refused_untouched_also_by_those_who_have_it_open() {
    let schema = Schema::new();
    let (db, sql) = (open(&schema.url()), schema.sql());
    notes(&db).put("a", &"kept".into()).wait().unwrap();
    sql.run("UPDATE leasehold_meta SET format = format + 1");

    assert_eq!(code(Database::open(schema.url()).wait()), Code::UnsupportedFormat);
    assert_eq!(code(notes(&db).put("a", &"lost".into()).wait()), Code::UnsupportedFormat);
    assert_eq!(code(db.locks().exclusive("a").wait()), Code::UnsupportedFormat);
    assert_eq!(sql.run("SELECT value FROM leasehold_records"), [r#""kept""#]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_fence_counter_that_has_been_set_back_is_damage() {
    // The counter then gives a fence that is held, or one below it that no longer is.
    for next in [2, 1] {
        let schema = Schema::new();
        let locks = open(&schema.url()).locks();
        locks.exclusive("a").wait().unwrap().release().wait().unwrap();
        let _held = locks.reserve([Claim::exclusive("a")]).wait().unwrap();
        schema.sql().run(&format!("ALTER TABLE leasehold_requests ALTER id RESTART {next}"));
        assert_eq!(code(open(&schema.url()).locks().exclusive("b").wait()), Code::Corrupt);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn missing_tables_are_damage_and_never_an_empty_database() {
    for damage in ["DROP TABLE leasehold_meta", "DELETE FROM leasehold_meta"] {
        let schema = Schema::new();
        let db = open(&schema.url());
        schema.sql().run(damage);
        assert_eq!(code(Database::open(schema.url()).wait()), Code::Corrupt);
        assert_eq!(code(notes(&db).put("a", &"lost".into()).wait()), Code::Corrupt);
    }
}

/// The URL of a new database in the test's cluster.
fn new_database(how: &str) -> String {
    let name = format!("test_{:016x}", getrandom::u64().unwrap());
    Sql::connect(&server_url()).run(&format!("CREATE DATABASE {name} TEMPLATE template0 {how}"));
    with_params(&server_url(), &format!("dbname={name}"))
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn schemas_and_databases_of_one_cluster_do_not_meet() {
    let (first, second) = (new_database(""), new_database(""));
    Sql::connect(&first).run(r#"CREATE SCHEMA "Odd""@.one""#);
    // The schema behind it on the path has tables already, and they are not taken for its own.
    let odd = with_params(&first, "options=-csearch_path%3D%22Odd%22%22%40.one%22,public");

    let dbs = [&first, &second, &odd].map(|url| open(url));
    let _leases =
        dbs.each_ref().map(|db| db.locks().exclusive("a").timeout(Duration::ZERO).wait().unwrap());
    for db in &dbs {
        notes(db).insert("a", &"own".into()).wait().unwrap();
        assert_eq!(db.locks().holders().wait().unwrap().len(), 1);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_database_that_cannot_be_used_is_refused_with_the_cause() {
    let no_schema = with_params(&server_url(), "options=-csearch_path%3Dmissing");
    for (url, cause) in [(new_database("ENCODING 'LATIN1'"), "LATIN1"), (no_schema, "search_path")]
    {
        let error = Database::open(url).wait().unwrap_err();
        assert_eq!(error.code(), Code::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_role_with_a_scram_password_needs_only_rights_on_the_rows() {
    let schema = Schema::new();
    let (name, _owner) = (schema.name(), open(&schema.url()));
    schema.sql().run(&format!(
        "SET password_encryption = 'scram-sha-256'; CREATE ROLE {name} LOGIN PASSWORD 'p@ss/hunter2';
         ALTER ROLE {name} SET default_transaction_isolation = serializable;
         GRANT USAGE ON SCHEMA {name} TO {name};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name}"
    ));
    let (url, at) = (schema.url(), schema.url().find('@').unwrap());
    let with_password = |password| format!("postgresql://{name}:{password}{}\n", &url[at..]);

    let db = open(&with_password("p%40ss%2Fhunter2"));
    let lease = db.locks().exclusive("a").wait().unwrap();
    notes(&db).put("a", &"mine".into()).under(&lease).retry_key("k").wait().unwrap();
    assert_eq!(note(&db, "a").unwrap(), "mine");

    let error = Database::open(with_password("hunter2")).wait().unwrap_err();
    let shown = format!("{error:?} {db:?} {:?}", db.locks());
    assert!(shown.contains("authentication failed") && !shown.contains("hunter2"), "{shown}");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn closing_releases_the_last_leases_and_ends_every_connection() {
    let schema = Schema::new();
    let (db, sql) = (open(&schema.url()), schema.sql());
    let lease = db.locks().exclusive("a").wait().unwrap();
    notes(&db).put("a", &"kept".into()).wait().unwrap();
    drop(lease);
    db.close().wait().unwrap();

    let ours =
        format!("SELECT pid FROM pg_stat_activity WHERE application_name = '{}'", schema.name());
    eventually("the connections end", || sql.run(&ours).is_empty());
    assert!(sql.run("SELECT id FROM leasehold_requests").is_empty());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_server_that_comes_back_with_another_history_is_read_afresh() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let locks = open(&relay.url).locks();
    let _held = locks.reserve([Claim::exclusive("before")]).wait().unwrap();

    // As after a failover: the same fence belongs to another grant.
    schema.sql().run("UPDATE leasehold_requests SET request = replace(request, 'before', 'after')");
    relay.cut();
    assert_eq!(locks.holders().wait().unwrap()[0].keys, ["after"]);
}
