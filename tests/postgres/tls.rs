//! Each `sslmode` and each kind of certificate, which the tests make with `openssl`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use leasehold::{Code, Database};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, ServerConnection, SupportedProtocolVersion};

use crate::cluster::Cluster;
use crate::support::postgres::{Sql, with_params};
use crate::urls::{agree, both_refuse, configure, differ, session};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const LOCALHOST: &str = "-addext subjectAltName=DNS:localhost";

/// Runs `openssl` in `folder`, and gives what it makes to the folder's owner.
fn openssl(folder: &Path, args: &str) {
    let args: Vec<_> = args.split_whitespace().collect();
    let made = Command::new("openssl").args(&args).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let owner = fs::metadata(folder).unwrap().uid();
    for pair in args.windows(2).filter(|pair| matches!(pair[0], "-out" | "-keyout")) {
        chown(folder.join(pair[1]), Some(owner), None).unwrap();
    }
}

/// Makes `NAME.crt` and `NAME.key`. Unless `more` says otherwise, it is a self-signed authority.
fn certify_v3(folder: &Path, name: &str, common_name: &str, more: &str) {
    let files = format!("-keyout {name}.key -out {name}.crt");
    openssl(folder, &format!("req -x509 {NEW_KEY} -days 2 -subj /CN={common_name} {files} {more}"));
}

/// Makes `NAME.crt` and `NAME.key` as X.509 v1, which `x509 -req` wrote until OpenSSL 3.2.
fn certify_v1(folder: &Path, name: &str, common_name: &str, signing: &str) {
    let files = format!("-keyout {name}.key -out {name}.csr");
    openssl(folder, &format!("req -new {NEW_KEY} -subj /CN={common_name} {files}"));
    let help = Command::new("openssl").args(["req", "-help"]).output().unwrap();
    let sign = format!("-in {name}.csr -out {name}.crt {signing}");
    if String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-x509v1") {
        let sign =
            sign.replace("-days -1", "-not_before 20200101000000Z -not_after 20200102000000Z");
        openssl(folder, &format!("req -x509v1 -config /dev/null {sign}"));
    } else {
        openssl(folder, &format!("x509 -req {sign}"));
    }
}

fn signed_by(issuer: &str) -> String {
    format!("-CA {issuer}.crt -CAkey {issuer}.key")
}

/// Restarts the server with the certificate `NAME.crt`.
fn serve(cluster: &Cluster, name: &str) {
    configure(
        cluster,
        &format!("ssl = on\nssl_cert_file = '{name}.crt'\nssl_key_file = '{name}.key'"),
    );
}

/// The server's URL under the name `host`, which is never looked up. `$` stands for its folder.
fn url(cluster: &Cluster, host: &str, params: &str) -> String {
    let params = params.replace('$', cluster.data.to_str().unwrap());
    with_params(&cluster.url.replace("127.0.0.1", host), &format!("hostaddr=127.0.0.1&{params}"))
}

/// Makes `NAME.crt` and `NAME.key` in the server's folder: a root, or one that `issuer` signs.
fn certify(cluster: &Cluster, name: &str, issuer: Option<&str>) {
    let leaf =
        |issuer| format!("{} -addext basicConstraints=CA:FALSE {LOCALHOST}", signed_by(issuer));
    certify_v3(&cluster.data, name, name, &issuer.map(leaf).unwrap_or_default());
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

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_version_1_certificate_serves_wherever_no_name_is_checked() {
    let cluster = Cluster::start();
    let (folder, at) = (&cluster.data, |params: &str| url(&cluster, "localhost", params));
    // The second root has the first one's name, so only the signature tells them apart.
    certify_v3(folder, "root", "root", "");
    certify_v3(folder, "twin", "root", "");
    certify_v1(folder, "server", "localhost", &signed_by("root"));
    serve(&cluster, "server");

    for params in ["", "sslmode=require", "sslmode=verify-ca&sslrootcert=$/root.crt"] {
        assert_eq!(agree(&cluster, &at(params)), "TLSv1.3");
    }
    assert_eq!(agree(&cluster, &at("ssl_max_protocol_version=TLSv1.2")), "TLSv1.2");
    for root in ["twin", "server"] {
        let wrong = at(&format!("sslmode=verify-ca&sslrootcert=$/{root}.crt"));
        both_refuse(&cluster, &wrong, "certificate");
    }
    let full = at("sslmode=verify-full&sslrootcert=$/root.crt");
    differ(&cluster, &full, "subjectAltName=DNS:localhost");

    certify_v1(folder, "old", "localhost", &format!("{} -days -1", signed_by("root")));
    serve(&cluster, "old");
    both_refuse(&cluster, &at("sslmode=verify-ca&sslrootcert=$/root.crt"), "expired");

    certify_v3(folder, "bound", "bound", "-addext nameConstraints=permitted;DNS:one.test");
    certify_v1(folder, "outside", "db.two.test", &signed_by("bound"));
    serve(&cluster, "outside");
    both_refuse(&cluster, &at("sslmode=verify-ca&sslrootcert=$/bound.crt"), "certificate");

    certify_v3(folder, "middle", "middle", &signed_by("root"));
    certify_v1(folder, "far", "localhost", &signed_by("middle"));
    let chain = ["far.crt", "middle.crt"].map(|name| fs::read(folder.join(name)).unwrap());
    fs::write(folder.join("far.crt"), chain.concat()).unwrap();
    serve(&cluster, "far");
    differ(&cluster, &at("sslmode=verify-ca&sslrootcert=$/root.crt"), "X.509 v3");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_self_signed_certificate_can_be_its_own_root() {
    let cluster = Cluster::start();
    let folder = &cluster.data;
    let at = |host, mode, root: &str| {
        url(&cluster, host, &format!("sslmode={mode}&sslrootcert=$/{root}.crt"))
    };
    certify_v3(folder, "twin", "localhost", LOCALHOST);
    for is_authority in ["TRUE", "FALSE"] {
        let more = format!("{LOCALHOST} -addext basicConstraints=critical,CA:{is_authority}");
        certify_v3(folder, "own", "localhost", &more);
        serve(&cluster, "own");
        for mode in ["require", "verify-ca", "verify-full"] {
            assert_eq!(agree(&cluster, &at("localhost", mode, "own")), "TLSv1.3");
            both_refuse(&cluster, &at("localhost", mode, "twin"), "`sslrootcert`");
        }
        both_refuse(
            &cluster,
            &at("127.0.0.1", "verify-full", "own"),
            "subjectAltName=IP:127.0.0.1",
        );
    }

    certify_v3(folder, "nameless", "localhost", "");
    certify_v1(folder, "plain", "localhost", "-key plain.key");
    for name in ["nameless", "plain"] {
        serve(&cluster, name);
        assert_eq!(agree(&cluster, &at("localhost", "verify-ca", name)), "TLSv1.3");
        differ(&cluster, &at("localhost", "verify-full", name), "subjectAltName=DNS:localhost");
    }

    certify_v1(folder, "old", "localhost", "-key old.key -days -1");
    certify_v3(folder, "client", "localhost", "-addext extendedKeyUsage=clientAuth");
    for (name, cause) in [("old", "expired"), ("client", "Purpose")] {
        serve(&cluster, name);
        both_refuse(&cluster, &at("localhost", "verify-ca", name), cause);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_certificate_that_only_psql_takes_is_refused_with_the_way_to_mend_it() {
    let cluster = Cluster::start();
    let folder = &cluster.data;
    let full = url(&cluster, "localhost", "sslmode=verify-full&sslrootcert=$/root.crt");
    certify_v3(folder, "root", "root", "");
    let leaf = format!("{} -addext basicConstraints=CA:FALSE", signed_by("root"));
    for (more, advice) in [
        (leaf.clone(), "subjectAltName=DNS:localhost"),
        (format!("{} {LOCALHOST}", signed_by("root")), "basicConstraints=CA:FALSE"),
        (format!("{leaf} {LOCALHOST} -pkeyopt ec_paramgen_curve:P-521"), "P-256"),
    ] {
        certify_v3(folder, "server", "localhost", &more);
        serve(&cluster, "server");
        differ(&cluster, &full, advice);
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_parameters_of_tls_mean_what_they_mean_to_psql() {
    let cluster = Cluster::start();
    let (folder, at) = (&cluster.data, |params: &str| url(&cluster, "localhost", params));
    for params in ["ssl=true", "requiressl=1"] {
        both_refuse(&cluster, &at(params), "does not support TLS");
    }
    certify(&cluster, "root", None);
    certify(&cluster, "server", Some("root"));
    certify_v1(folder, "ada", "ada", &signed_by("root"));
    openssl(folder, "pkey -in ada.key -outform DER -out ada.der");
    openssl(folder, "pkey -in ada.key -aes128 -passout pass:hunter2 -out locked.key");
    Sql::connect(&cluster.url).run(
        "CREATE ROLE ada LOGIN SUPERUSER; CREATE ROLE bare LOGIN SUPERUSER;
         CREATE ROLE trusted LOGIN SUPERUSER; SET password_encryption = 'scram-sha-256';
         CREATE ROLE scram LOGIN SUPERUSER PASSWORD 'a'",
    );
    let rules = "hostssl all ada 127.0.0.1/32 cert\nhostnossl all bare 127.0.0.1/32 trust\n\
        host all trusted 127.0.0.1/32 trust\nhost all leasehold,scram 127.0.0.1/32 md5\n";
    fs::write(folder.join("pg_hba.conf"), rules).unwrap();
    configure(&cluster, "ssl = on\nssl_ca_file = 'root.crt'");

    let nameless = url(&cluster, "", "");
    for url in [
        nameless.clone(),
        with_params(&nameless, "sslmode=require"),
        url(&cluster, "", "sslmode=verify-ca&sslrootcert=$/root.crt"),
        url(&cluster, "not..a..name", "sslmode=require"),
        at("user=scram&password=a&sslmode=require&channel_binding=require"),
        at("ssl_min_protocol_version=TLSv1.3&sslsni=0&sslcompression=1"),
        at("sslrootcert=&sslcert=&sslkey=&sslcrl="),
        at("user=ada&sslcert=$/ada.crt&sslkey=$/ada.key&sslpassword=unused"),
        at("user=ada&sslcert=$/ada.crt&sslkey=$/ada.der"),
    ] {
        assert_eq!(agree(&cluster, &url), "TLSv1.3");
    }
    for params in ["user=bare", "sslmode=disable&sslcert=missing&sslkey=missing"] {
        assert_eq!(agree(&cluster, &at(params)), "plain");
    }
    for (url, cause) in [
        (at("user=bare&sslmode=require"), "pg_hba.conf"),
        (at("user=trusted&channel_binding=require"), "channel binding"),
        (at("user=ada&sslmode=require&sslcert=$/ada.crt&sslkey=$/root.key"), "not the key"),
        (url(&cluster, "", "sslmode=verify-full&sslrootcert=$/root.crt"), "`host`"),
    ] {
        both_refuse(&cluster, &url, cause);
    }
    let locked = at("user=ada&sslcert=$/ada.crt&sslkey=$/locked.key&sslpassword=hunter2");
    differ(&cluster, &locked, "`sslpassword`");

    // Not every psql knows these, or else it lets them weaken the mode.
    let scram = at("user=scram&password=a&channel_binding=require&require_auth=scram-sha-256");
    assert_eq!(session(&cluster, &scram).unwrap(), "TLSv1.3");
    for (host, params, cause) in [
        (
            "localhost",
            "user=ada&sslcert=$/ada.crt&sslkey=$/ada.key&sslcertmode=disable",
            "client certificate",
        ),
        ("localhost", "user=bare&sslrootcert=$/root.crt", "pg_hba.conf"),
        ("127.0.0.1", "sslrootcert=$/root.crt&sslmode=verify-full&ssl=true", "not valid for name"),
        (
            "127.0.0.1",
            "sslrootcert=$/root.crt&sslmode=require&sslaccept=strict",
            "not valid for name",
        ),
    ] {
        let error = session(&cluster, &url(&cluster, host, params)).unwrap_err();
        assert!(error.contains(cause), "{params}: {error}");
    }

    configure(&cluster, "ssl_max_protocol_version = 'TLSv1.2'");
    both_refuse(&cluster, &at("sslmode=require&ssl_min_protocol_version=TLSv1.3"), "TLS");
}

/// Lets the crate shake hands with a server that shows `own.crt` and signs with `key`. Gives the
/// name that the server was told, or `None` if the handshake failed.
fn handshake(
    folder: &Path,
    key: &str,
    version: &'static SupportedProtocolVersion,
    params: &str,
) -> Option<Option<String>> {
    #[allow(deprecated, reason = "it is the provider that the crate builds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = PrivateKeyDer::from_pem_file(folder.join(key)).unwrap();
    let identity = CertifiedKey::new(
        vec![CertificateDer::from_pem_file(folder.join("own.crt")).unwrap()],
        provider.key_provider.load_private_key(key).unwrap(),
    );
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.read_exact(&mut [0; 8]).unwrap();
        socket.write_all(b"S").unwrap();
        let mut tls = ServerConnection::new(Arc::new(config)).unwrap();
        rustls::Stream::new(&mut tls, &mut socket).read_exact(&mut [0; 8]).ok()?;
        Some(tls.server_name().map(str::to_owned))
    });
    let url = format!("postgres://ada@localhost:{port}/db?hostaddr=127.0.0.1&{params}");
    let error = Database::open(url).wait().unwrap_err();
    assert_eq!(error.code(), Code::Storage, "{error}");
    server.join().unwrap()
}

#[test]
#[ignore = "needs openssl"]
fn a_server_must_hold_the_key_of_its_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    certify_v1(folder, "own", "localhost", "-key own.key");
    certify_v3(folder, "other", "localhost", "");
    let verified = format!("sslmode=verify-ca&sslrootcert={}/own.crt", folder.display());
    for version in [&TLS12, &TLS13] {
        for params in ["sslmode=require", &verified] {
            assert!(handshake(folder, "own.key", version, params).is_some(), "{params}");
            assert!(handshake(folder, "other.key", version, params).is_none(), "{params}");
        }
    }
}

#[test]
#[ignore = "needs openssl"]
fn the_name_of_the_host_is_sent_unless_sslsni_is_off() {
    let folder = tempfile::tempdir().unwrap();
    certify_v3(folder.path(), "own", "localhost", "");
    let name_sent = |params| handshake(folder.path(), "own.key", &TLS13, params).unwrap();
    assert_eq!(name_sent("").as_deref(), Some("localhost"));
    assert_eq!(name_sent("sslsni=0"), None);
}
