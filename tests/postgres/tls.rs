//! Each `sslmode`, against a server with certificates that the test makes with `openssl`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;

use leasehold::{Code, Database};

use crate::cluster::Cluster;
use crate::support::postgres::{Sql, with_params};

/// Makes `NAME.crt` and `NAME.key` in the server's folder: a root, or one that `issuer` signs.
fn certify(cluster: &Cluster, name: &str, issuer: Option<&str>) {
    let mut args = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.crt"
    );
    if let Some(issuer) = issuer {
        args += &format!(
            " -CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=DNS:localhost"
        );
    }
    let made =
        Command::new("openssl").args(args.split(' ')).current_dir(&cluster.data).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let owner = fs::metadata(&cluster.data).unwrap().uid();
    for extension in ["crt", "key"] {
        chown(cluster.data.join(name).with_extension(extension), Some(owner), None).unwrap();
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn each_sslmode_encrypts_and_verifies_what_it_says() {
    let cluster = Cluster::start();
    let file = |name: &str| cluster.data.join(name).display().to_string();
    // Whether the connection is encrypted, or else why there is none.
    let connect = |host: &str, params: &str| {
        let name = format!("test_{:016x}", getrandom::u64().unwrap());
        let url = cluster.url.replace("127.0.0.1", host);
        let url =
            with_params(&url, &format!("hostaddr=127.0.0.1&application_name={name}&{params}"));
        let db = Database::open(url).wait().map_err(|error| {
            assert_eq!(error.code(), Code::Storage, "{error}");
            error.to_string()
        })?;
        db.collection("counts").put("a", &1).wait().unwrap();
        let encrypted = Sql::connect(&cluster.url).run(&format!(
            "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
             WHERE application_name = '{name}'"
        ));
        Ok::<_, String>(encrypted == ["t"])
    };
    let refused = |host: &str, params: &str, cause: &str| {
        let error = connect(host, params).expect_err(params);
        assert!(error.contains(cause), "{params}: {error}");
    };

    for (name, issuer) in
        [("root", None), ("stranger", None), ("server", Some("root")), ("ada", Some("root"))]
    {
        certify(&cluster, name, issuer);
    }
    let [root, stranger] =
        ["root.crt", "stranger.crt"].map(|name| format!("sslrootcert={}", file(name)));
    assert_eq!(connect("localhost", ""), Ok(false));
    for mode in ["require", "verify-ca", "verify-full"] {
        refused("localhost", &format!("sslmode={mode}&{root}"), "does not support TLS");
    }

    Sql::connect(&cluster.url).run("CREATE ROLE ada LOGIN SUPERUSER");
    let mut settings = fs::File::options().append(true).open(file("postgresql.conf")).unwrap();
    writeln!(settings, "ssl = on\nssl_ca_file = 'root.crt'").unwrap();
    let rules = "hostssl all ada 127.0.0.1/32 cert\nhost all leasehold 127.0.0.1/32 md5\n";
    fs::write(file("pg_hba.conf"), rules).unwrap();
    cluster.pg_ctl(&["restart"]);

    assert_eq!(connect("localhost", "sslmode=disable"), Ok(false));
    for params in ["", "sslmode=prefer", "sslmode=require", &format!("sslmode=verify-ca&{root}")] {
        assert_eq!(connect("127.0.0.1", params), Ok(true), "{params}");
    }
    assert_eq!(connect("localhost", &format!("sslmode=verify-full&{root}")), Ok(true));
    refused("127.0.0.1", &format!("sslmode=verify-full&{root}"), "not valid for name");
    for mode in ["require", "verify-ca", "verify-full"] {
        refused("localhost", &format!("sslmode={mode}&{stranger}"), "UnknownIssuer");
    }

    // As an editor on Windows saves it.
    let pem = fs::read_to_string(file("root.crt")).unwrap();
    fs::write(file("saved.crt"), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
    let saved = format!("sslmode=verify-full&sslrootcert={}", file("saved.crt"));
    assert_eq!(connect("localhost", &saved), Ok(true));

    refused("localhost", "user=ada", "client certificate");
    let identity = format!("user=ada&sslcert={}&sslkey={}", file("ada.crt"), file("ada.key"));
    assert_eq!(connect("localhost", &identity), Ok(true));
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
