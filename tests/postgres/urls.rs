//! URLs that are refused before any server is asked.

use leasehold::{Code, Database};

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
    ] {
        let error = Database::open(&url).wait().unwrap_err();
        let shown = format!("{error:?}");
        assert_eq!(error.code(), Code::InvalidInput, "{url}: {shown}");
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{url}: {shown}");
    }
}
