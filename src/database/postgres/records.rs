//! The statements that fetch and store a write's rows.
//!
//! Each has a second form for a single record, which spares the server the arrays.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::columns::{bigint, columns_of, now};
use super::query::{Query, query};
use crate::report::Version;
use crate::store::{Address, CollectionHead, Footprint, RecordRow};

/// Gives the format, the session, the lease log's last entry, the time, the heads and the stamps.
/// The last two are flat arrays, in which each row starts with its place in the footprint.
pub(super) fn fetch(footprint: &Footprint) -> Query<'_> {
    if let ([address], 1) = (&*footprint.addresses, footprint.collections.len()) {
        return query!(
            concat!(
                "SELECT format, pg_backend_pid(), lease_logged, ",
                now!(),
                ", coalesce((SELECT ARRAY [1, version, floor, len] FROM @.leasehold_collections
                    WHERE name = $1), '{}'),
                 coalesce((SELECT ARRAY [1, version, created] FROM @.leasehold_records
                    WHERE collection = $1 AND id = $2 AND value IS NOT NULL), '{}')
                 FROM @.leasehold_meta"
            ),
            address.collection.as_bytes(),
            address.id.as_bytes(),
        );
    }
    let (collections, ids) = columns_of(&footprint.addresses);
    let names: Vec<_> = footprint.collections.iter().map(|name| name.as_bytes()).collect();
    query!(
        concat!(
            "SELECT format, pg_backend_pid(), lease_logged, ",
            now!(),
            ", ARRAY (
                SELECT unnest((SELECT ARRAY [place, version, floor, len]
                    FROM @.leasehold_collections WHERE name = wanted.name))
                FROM unnest($1::bytea[]) WITH ORDINALITY AS wanted (name, place)
             ), ARRAY (
                SELECT unnest((SELECT ARRAY [place, version, created]
                    FROM @.leasehold_records
                    WHERE collection = wanted.collection AND id = wanted.id AND value IS NOT NULL))
                FROM ROWS FROM (unnest($2::bytea[]), unnest($3::bytea[])) WITH ORDINALITY
                    AS wanted (collection, id, place)
             ) FROM @.leasehold_meta"
        ),
        names,
        collections,
        ids,
    )
}

pub(super) fn store<'a>(
    rows: &[(&'a Address, &'a RecordRow)],
    heads: &'a BTreeMap<Arc<str>, CollectionHead>,
) -> Query<'a> {
    if let ([(address, row)], 1) = (rows, heads.len())
        && let Some(head) = heads.get(&address.collection)
    {
        return query!(
            "WITH head AS (
                INSERT INTO @.leasehold_collections VALUES ($1, $6, $7, $8) ON CONFLICT (name)
                DO UPDATE SET version = $6, floor = $7, len = $8
             )
             INSERT INTO @.leasehold_records VALUES ($1, $2, $3, $4, $5) ON CONFLICT (collection, id)
             DO UPDATE SET version = $3, created = $4, value = $5",
            address.collection.as_bytes(),
            address.id.as_bytes(),
            bigint(row.version.get()),
            bigint(row.created.get()),
            row.value.as_deref(),
            bigint(head.version.get()),
            bigint(head.floor.get()),
            bigint(head.len),
        );
    }
    let (collections, ids) = columns_of(rows.iter().map(|(address, _)| *address));
    let of_rows = |get: fn(&RecordRow) -> Version| -> Vec<_> {
        rows.iter().map(|(_, row)| bigint(get(row).get())).collect()
    };
    let of_heads = |get: fn(&CollectionHead) -> u64| -> Vec<_> {
        heads.values().map(get).map(bigint).collect()
    };
    query!(
        "WITH heads AS (
            INSERT INTO @.leasehold_collections
            SELECT unnest($6::bytea[]), unnest($7::int8[]), unnest($8::int8[]), unnest($9::int8[])
            ON CONFLICT (name)
            DO UPDATE SET version = excluded.version, floor = excluded.floor, len = excluded.len
         )
         INSERT INTO @.leasehold_records
         SELECT unnest($1::bytea[]), unnest($2::bytea[]), unnest($3::int8[]), unnest($4::int8[]),
            unnest($5::text[])
         ON CONFLICT (collection, id)
         DO UPDATE SET version = excluded.version, created = excluded.created, value = excluded.value",
        collections,
        ids,
        of_rows(|row| row.version),
        of_rows(|row| row.created),
        rows.iter().map(|(_, row)| row.value.as_deref()).collect::<Vec<_>>(),
        heads.keys().map(|name| name.as_bytes()).collect::<Vec<_>>(),
        of_heads(|head| head.version.get()),
        of_heads(|head| head.floor.get()),
        of_heads(|head| head.len),
    )
}
