//! What each parameter of a URL does, beside what `psql` does with it on the same server.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use leasehold::{Code, Database};

use crate::cluster::Cluster;
use crate::support::postgres::{Schema, Sql, server_url, with_params};
use crate::{notes, open};

/// Gives a session's version of TLS, or `plain`.
const ENCRYPTION: &str =
    "SELECT DISTINCT coalesce(version, 'plain') FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)";

/// Restarts the server with more settings.
pub fn configure(cluster: &Cluster, settings: &str) {
    let file = fs::File::options().append(true).open(cluster.data.join("postgresql.conf"));
    writeln!(file.unwrap(), "{settings}").unwrap();
    cluster.pg_ctl(&["restart"]);
}

/// How the crate's session is encrypted, or else why it has none.
pub fn session(cluster: &Cluster, url: &str) -> Result<String, String> {
    let name = format!("test_{:016x}", getrandom::u64().unwrap());
    let url = with_params(url, &format!("application_name={name}"));
    let db = Database::open(url).wait().map_err(|error| error.to_string())?;
    notes(&db).put("a", &"kept".into()).wait().unwrap();
    let ours = format!("{ENCRYPTION} WHERE application_name = '{name}'");
    Ok(Sql::connect(&cluster.url).run(&ours).concat())
}

/// The same for the `psql` that came with the server, which reads no setting of this user's.
fn psql_session(cluster: &Cluster, url: &str) -> Result<String, String> {
    let command_line = fs::read_to_string(cluster.data.join("postmaster.opts")).unwrap();
    let server = Path::new(command_line.split(" \"").next().unwrap());
    let output = Command::new(server.with_file_name("psql"))
        .args(["-XAtw", "-c", &format!("{ENCRYPTION} WHERE pid = pg_backend_pid()")])
        .arg(url.replace("&&", "&"))
        .env_clear()
        .env("HOME", &cluster.data)
        .output()
        .unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Asserts that the crate and `psql` both connect, with the same encryption, and gives that.
#[track_caller]
pub fn agree(cluster: &Cluster, url: &str) -> String {
    let theirs = psql_session(cluster, url).expect(url);
    assert_eq!(session(cluster, url).as_ref(), Ok(&theirs), "{url}");
    theirs
}

#[track_caller]
pub fn both_refuse(cluster: &Cluster, url: &str, cause: &str) {
    psql_session(cluster, url).expect_err(url);
    let error = session(cluster, url).expect_err(url);
    assert!(error.contains(cause), "{url}: {error}");
}

/// Asserts that `psql` connects, and that the crate says why it cannot.
#[track_caller]
pub fn differ(cluster: &Cluster, url: &str, cause: &str) {
    psql_session(cluster, url).expect(url);
    let error = session(cluster, url).expect_err(url);
    assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    let at = |rest: &str| format!("postgres://ada:hunter2@127.0.0.1:1/db{rest}");
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (url, cause) in [
        ("postgres://ada:a@hunter2@127.0.0.1:1/db".to_owned(), "%40"),
        ("postgres://ada:a/hunter2@127.0.0.1:1/db".to_owned(), "%2F"),
        ("postgres://ada:a?hunter2@127.0.0.1:1/db".to_owned(), "%3F"),
        ("postgres://127.0.0.1:1/db?password=a&hunter2=b".to_owned(), "%26"),
        ("postgres://ada:hunter2@127.0.0.1:port/db".to_owned(), "port"),
        ("postgres://ada:hunter2@/db".to_owned(), "no host"),
        ("host=127.0.0.1 password=hunter2".to_owned(), "postgres://"),
        (at("?sslmod=require"), "sslmod"),
        (at("?sslmode"), "`=`"),
        (at("?sslmode=yes"), "verify-full"),
        (at("?sslmode=verify-ca"), "sslrootcert"),
        (at("?sslmode=require&sslrootcert=system"), "verify-full"),
        (at("?sslmode=verify-ca&sslrootcert=missing.pem"), "missing.pem"),
        (at(&format!("?sslmode=verify-ca&sslrootcert={manifest}")), "no certificate"),
        (at("?sslcert=alone.pem"), "sslkey"),
        (at("?pool_size=0"), "pool_size"),
        (at("?pooling=statement"), "session or transaction"),
        (at("?schema="), "`schema`"),
        (at(&format!("?schema={}", "s".repeat(64))), "63 bytes"),
        (at("?dbname=a%00b"), "%00"),
        (at("?keepalives_count=hunter2"), "whole number"),
        (at("?hostaddr=127.0.0.1,127.0.0.1"), "`hostaddr`"),
        (at("?port=1,1"), "`port`"),
        (at("?ssl_max_protocol_version=TLSv1.1"), "TLSv1.2"),
        (at("?pass%77ord=a&hunter2=b"), "%26"),
        (at("?oauth_client_secret=a&hunter2=b"), "oauth_client_secret"),
        (at("?sslcert=-----BEGIN%20hunter2&sslkey=-----BEGIN%20hunter2"), "path"),
    ] {
        let error = Database::open(&url).wait().unwrap_err();
        let shown = format!("{error:?}");
        assert_eq!(error.code(), Code::InvalidInput, "{url}: {shown}");
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{url}: {shown}");
    }
}

#[test]
fn a_parameter_that_cannot_be_honoured_is_named() {
    for parameter in [
        "gssencmode=require",
        "min_protocol_version=3.2",
        "oauth_client_id=a",
        "oauth_client_secret=hunter2",
        "oauth_issuer=a",
        "oauth_scope=a",
        "passfile=a",
        "replication=database",
        "require_auth=scram-sha-256",
        "require_auth=md5&channel_binding=require",
        "requirepeer=postgres&host=%2Fmissing",
        "scram_client_key=hunter2",
        "scram_server_key=hunter2",
        "service=a",
        "sslcertmode=require",
        "sslcrl=a",
        "sslcrldir=a",
        "sslidentity=a",
        "sslkeylogfile=a",
        "target_session_attrs=read-only",
        "target_session_attrs=standby",
    ] {
        let url = format!("postgres://ada@127.0.0.1:1/db?{parameter}");
        let error = Database::open(url).wait().unwrap_err();
        let (name, shown) = (parameter.split('=').next().unwrap(), format!("{error:?}"));
        assert_eq!(error.code(), Code::InvalidInput, "{shown}");
        assert!(shown.contains(&format!("`{name}")), "{shown}");
        assert!(shown.contains("cannot be honoured") && !shown.contains("hunter2"), "{shown}");
    }
}

/// What comes before the host in a server's URL, and its port.
fn credentials_and_port(url: &str) -> (&str, &str) {
    let (credentials, rest) = url.split_once("127.0.0.1:").unwrap();
    (credentials, rest.split('/').next().unwrap())
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_url_that_psql_takes_works() {
    let cluster = Cluster::start();
    let folder = cluster.data.to_str().unwrap();
    configure(&cluster, &format!("unix_socket_directories = '{folder}'"));
    for params in [
        "gssencmode=disable",
        "gssencmode=prefer&krbsrvname=postgres&gsslib=gssapi",
        "client_encoding=LATIN1",
        "sslsni=1&sslcompression=0&requiressl=0",
        "keepalives=1&keepalives_idle=30&keepalives_interval=%2010&keepalives_count=3",
        "connect_timeout=0&tcp_user_timeout=0",
        "target_session_attrs=primary",
        "target_session_attrs=prefer-standby",
        "fallback_application_name=other",
        "replication=off",
        "passfile=missing&requirepeer=nobody",
        "ssl%6Dode=disable",
    ] {
        assert_eq!(agree(&cluster, &with_params(&cluster.url, params)), "plain");
    }

    let (start, port) = credentials_and_port(&cluster.url);
    let socket = folder.replace('/', "%2F");
    for rest in [
        format!("/postgres?hostaddr=127.0.0.1&port={port}"),
        format!("127.0.0.1/postgres?port={port}"),
        format!("/postgres?host={folder}/missing,127.0.0.1&port={port}"),
        format!("/postgres?host={folder},&hostaddr=,127.0.0.1&port={port}"),
        format!(":{port}/postgres?host={folder}"),
        format!("{socket}:{port}/postgres?sslmode=require"),
    ] {
        assert_eq!(agree(&cluster, &format!("{start}{rest}")), "plain");
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_parameters_of_newer_clients_and_of_hosted_services_are_taken() {
    let schema = Schema::new();
    for params in [
        "min_protocol_version=3.0&max_protocol_version=latest&gssdelegation=0&sslcertmode=allow",
        "sslnegotiation=postgres&load_balance_hosts=random&keepalives_retries=3",
        "supa=base-pooler.x&pgbouncer=true&connection_limit=1",
        "pool_timeout=0&socket_timeout=5&statement_cache_size=0&sslaccept=accept_invalid_certs",
    ] {
        let db = open(&with_params(&schema.url(), params));
        notes(&db).insert(params, &"kept".into()).wait().unwrap();
    }
    assert_eq!(notes(&open(&schema.url())).len().wait().unwrap(), 4);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_schema_parameter_is_an_exact_name_and_wins_over_the_search_path() {
    let schema = Schema::new();
    let (name, sql) = (schema.name(), schema.sql());
    let url = with_params(&schema.url(), &format!("schema=Odd%22,{name}"));
    assert_eq!(Database::open(&url).wait().unwrap_err().code(), Code::InvalidInput);

    let quoted = format!(r#""Odd"",{name}""#);
    sql.run(&format!("CREATE SCHEMA {quoted}"));
    notes(&open(&url)).put("a", &"kept".into()).wait().unwrap();
    assert_eq!(sql.run(&format!("SELECT count(*) FROM {quoted}.leasehold_records")), ["1"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_host_that_accepts_and_never_answers_is_passed_over() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (schema, server) = (Schema::new(), server_url());
    let (start, _) = credentials_and_port(&server);
    let both = format!("{start}{},", silent.local_addr().unwrap());
    let db = open(&with_params(&schema.url().replacen(start, &both, 1), "connect_timeout=2"));
    assert_eq!(notes(&db).len().wait().unwrap(), 0);
}
