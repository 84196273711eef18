//! A statement with its parameters, ready to be sent.

use std::fmt;

use bytes::BytesMut;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

/// Whatever the server's default, each statement has to see what was committed before it.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// A statement and its parameters. In its text, `@.` stands for the schema.
pub(super) struct Query<'a> {
    pub(super) sql: &'static str,
    pub(super) params: Vec<Param<'a>>,
}

macro_rules! query {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::database::postgres::query::Query {
            sql: $sql,
            params: vec![$($crate::database::postgres::query::Param(Box::new($param))),*],
        }
    };
}

pub(super) use query;

/// A parameter that hides from `Debug`, by which the client library would log it.
pub(super) struct Param<'a>(pub(super) Box<dyn ToSql + Send + Sync + 'a>);

impl fmt::Debug for Param<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl ToSql for Param<'_> {
    fn to_sql(
        &self,
        ty: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.0.to_sql_checked(ty, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
