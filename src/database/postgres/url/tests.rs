use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use self::cluster::Cluster;
use super::*;
use crate::error::Code;

#[path = "../../../../tests/postgres/cluster.rs"]
#[allow(dead_code, reason = "the integration tests use the rest")]
mod cluster;

fn parse(params: &str) -> Url {
    Url::parse(&format!("postgres://ada@localhost/db?{params}")).unwrap()
}

#[test]
fn the_urls_of_hosted_services_keep_their_meaning() {
    let neon = parse("sslmode=require&channel_binding=require&options=endpoint%3Dep-a-1");
    assert_eq!(neon.connector.config.get_options(), Some("endpoint=ep-a-1"));
    assert_eq!(neon.connector.config.get_channel_binding(), ChannelBinding::Require);
    assert_eq!((neon.pooling, neon.pool_size, neon.schema), (None, 8, None));

    let prisma = parse("pgbouncer=true&connection_limit=1&schema=App&supa=base-pooler.x");
    assert_eq!(prisma.connector.config.get_options(), None);
    assert_eq!((prisma.pooling, prisma.pool_size), (Some(Pooling::Transaction), 2));
    assert_eq!(prisma.schema.as_deref(), Some("App"));

    let ours = parse("pooling=session&pool_size=4&pgbouncer=true&connection_limit=9");
    assert_eq!((ours.pooling, ours.pool_size), (Some(Pooling::Session), 4));
}

#[test]
fn the_settings_of_the_socket_have_the_units_of_libpq() {
    let url = parse("keepalives_idle=7&keepalives_count=3&tcp_user_timeout=900&connect_timeout=0");
    let config = &url.connector.config;
    assert_eq!(config.get_keepalives_idle(), Duration::from_secs(7));
    assert_eq!(config.get_keepalives_retries(), Some(3));
    assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(900)));
    assert_eq!((config.get_connect_timeout(), url.connector.timeout), (None, None));
}

#[test]
fn each_host_gets_its_own_port() {
    for (rest, expected) in [
        ("a,[::1]:2,[::1]", "a:5432 ::1:2 ::1:5432"),
        ("a:1,b:2?port=3", "a:3 b:3"),
        ("?host=a,b&port=1,", "a:1 b:5432"),
        ("?host=a&port=1&host=b&port=2", "a:1 b:2"),
        ("a:1?host=b", "a:1 b:1"),
        ("a?host=b&port=2", "a:5432 b:2"),
    ] {
        let hosts = Url::parse(&format!("postgres://{rest}")).unwrap().connector.hosts;
        let show = |host: Host| format!("{}:{}", host.name.unwrap(), host.port);
        assert_eq!(hosts.into_iter().map(show).collect::<Vec<_>>().join(" "), expected);
    }
}

async fn connect(url: &str) -> Result<Client, ConnectError> {
    let url = Url::parse(url).unwrap();
    // Spawned, which shows that the future can move between threads.
    let (client, driver) = tokio::spawn(async move { url.connect().await }).await.unwrap()?;
    tokio::spawn(driver);
    Ok(client)
}

async fn backend_pid(client: &Client) -> i32 {
    client.query_typed("SELECT pg_backend_pid()", &[]).await.unwrap()[0].get(0)
}

#[tokio::test]
#[ignore = "needs scripts/with-postgres"]
async fn a_server_announces_its_own_process_under_every_sslmode() {
    let cluster = Cluster::start();
    let args = "req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout server.key -out server.crt \
        -addext subjectAltName=IP:127.0.0.1";
    let made = Command::new("openssl").args(args.split(' ')).current_dir(&cluster.data).output();
    assert!(made.unwrap().status.success());
    let owner = fs::metadata(&cluster.data).unwrap().uid();
    chown(cluster.data.join("server.key"), Some(owner), None).unwrap();
    cluster.pg_ctl(&["restart", "-o", "-c ssl=on"]);

    let version = fs::read_to_string(cluster.data.join("PG_VERSION")).unwrap();
    let mut modes = vec!["disable", "prefer", "require", "verify-ca", "verify-full"];
    if version.trim().parse::<u32>().unwrap() >= 17 {
        modes.push("require&sslnegotiation=direct");
    }
    for mode in modes {
        let root = cluster.data.join("server.crt");
        let url = format!("{}?sslrootcert={}&sslmode={mode}", cluster.url, root.display());
        let client = connect(&url).await.unwrap();
        assert_eq!(announced_pid(&client).await, Some(backend_pid(&client).await), "{mode}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-postgres"]
async fn each_limit_on_connections_is_told_apart_from_other_failures() {
    let cluster = Cluster::start();
    cluster.pg_ctl(&["restart", "-o", "-c max_connections=12"]);
    let admin = connect(&cluster.url).await.unwrap();
    for statement in [
        "CREATE ROLE ada LOGIN PASSWORD 'a'",
        "CREATE ROLE bob LOGIN PASSWORD 'a' CONNECTION LIMIT 0",
        "CREATE DATABASE closed CONNECTION LIMIT 0",
    ] {
        admin.batch_execute(statement).await.unwrap();
    }
    let with = async |params| connect(&format!("{}?password=a&{params}", cluster.url)).await;
    // In the last, a later host fails in another way.
    let missing = format!("user=bob&host={}/missing", cluster.data.display());
    for params in ["user=bob", "user=ada&dbname=closed", &missing] {
        assert!(matches!(with(params).await, Err(ConnectError::NoRoom(_))), "{params}");
    }
    for params in ["user=ada&password=b", "user=ada&dbname=max clients reached"] {
        assert!(matches!(with(params).await, Err(ConnectError::Refused(_))), "{params}");
    }

    let mut held = Vec::new();
    let full = loop {
        match with("user=ada").await {
            Ok(client) => held.push(client),
            Err(error) => break error,
        }
    };
    assert!(matches!(full, ConnectError::NoRoom(_)), "{full}");
    let error = full.into_error();
    assert_eq!(error.code(), Code::Storage);
    assert!(error.to_string().starts_with("storage: cannot connect to the database: "), "{error}");
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-postgres"]
async fn pgbouncer_announces_an_id_of_its_own_and_says_when_it_is_full() {
    let cluster = Cluster::start();
    let server = Url::parse(&cluster.url).unwrap().connector;
    let password = str::from_utf8(server.config.get_password().unwrap()).unwrap();
    let (folder, port) = (cluster.data.display(), server.hosts[0].port);
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={port} user=leasehold password={password}\n\
         [pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 1\nauth_type = any\n\
         pool_mode = transaction\nmax_client_conn = 1\n"
    );
    fs::write(cluster.data.join("pgbouncer.ini"), settings).unwrap();
    // Like the server, it refuses to run as root. Debian keeps it off an ordinary user's path.
    let owner = fs::metadata(&cluster.data).unwrap();
    let pooler = Command::new("pgbouncer")
        .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
        .arg(cluster.data.join("pgbouncer.ini"))
        .uid(owner.uid())
        .gid(owner.gid())
        .stderr(Stdio::piped())
        .spawn();
    let mut pooler = KillOnDrop(pooler.expect("pgbouncer is installed"));
    let mut log = BufReader::new(pooler.0.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("process up")));

    let url = format!("postgres://leasehold@:1/postgres?host={folder}&schema=a&pgbouncer=true");
    let client = connect(&url).await.unwrap();
    assert_ne!(announced_pid(&client).await.unwrap(), backend_pid(&client).await);
    assert!(matches!(connect(&url).await, Err(ConnectError::NoRoom(_))));
}
