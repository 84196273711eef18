//! The PostgreSQL server that `scripts/with-postgres` has started.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub fn server_url() -> String {
    std::env::var("LEASEHOLD_TEST_POSTGRES").expect("run this under scripts/with-postgres")
}

/// The transaction pooler in front of the server, under `scripts/with-postgres --pooler`.
pub fn pooler_url() -> Option<String> {
    std::env::var("LEASEHOLD_TEST_POOLER").ok()
}

/// `url` with more parameters.
pub fn with_params(url: &str, params: &str) -> String {
    format!("{url}{}{params}", if url.contains('?') { '&' } else { '?' })
}

/// A plain connection, for looking behind the crate's back.
pub struct Sql {
    client: Client,
    runtime: Runtime,
}

impl Sql {
    pub fn connect(url: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(connection);
        Self { client, runtime }
    }

    /// Runs statements, and gives the first column of their rows.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        let messages = self.runtime.block_on(self.client.simple_query(sql)).unwrap();
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        messages.into_iter().filter_map(first).collect()
    }
}

/// An empty schema, made when it is first needed. It goes with the throwaway server.
#[derive(Default)]
pub struct Schema(OnceLock<String>);

impl Schema {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn name(&self) -> &str {
        self.0.get_or_init(|| {
            let name = format!("test_{:016x}", getrandom::u64().unwrap());
            // On a thread of its own, since the test may be inside a runtime.
            let create = || Sql::connect(&server_url()).run(&format!("CREATE SCHEMA {name}"));
            std::thread::scope(|scope| scope.spawn(create).join().unwrap());
            name
        })
    }

    /// What the crate opens, which goes through the pooler if there is one. Its connections have the
    /// schema's name as their `application_name`.
    pub fn url(&self) -> String {
        let name = self.name();
        match pooler_url() {
            Some(pooler) => with_params(&pooler, &format!("application_name={name}&schema={name}")),
            None => self.direct_url(),
        }
    }

    /// Goes to the server itself, in a form that any client takes, the released crate too.
    pub fn direct_url(&self) -> String {
        let name = self.name();
        with_params(
            &server_url(),
            &format!("application_name={name}&options=-csearch_path%3D{name}"),
        )
    }

    pub fn sql(&self) -> Sql {
        Sql::connect(&with_params(&self.direct_url(), "application_name=test"))
    }
}
