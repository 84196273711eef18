//! Looks for damage in a database.
//!
//! All is read in one [`ReadTransaction`], so what others write meanwhile cannot look like damage. A
//! record has a note of its entries, which its next writer goes by. So an index is checked in two passes:
//!
//! 1. Each record's value is compared with its note, and the note with the index.
//! 2. Each entry of the index is compared with its record's note, and with the entry before it.
//!
//! A record may differ from its note in three harmless ways. It may have expired, since a build skips such
//! a record. It may lack the entries of an index that is being built, or still have those of one that is
//! being dropped.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::handle::Database;
use super::source::{
    IndexOwners, ReadTransaction, Requester, StoredCollection, StoredEntry, StoredRecord, run,
};
use crate::error::{Code, Quoted, Result};
use crate::json::Json;
use crate::request::Request;
use crate::rt::{Effect, Time};
use crate::store::{Address, CollectionHead, SettingsReader, has_expired};

const MOST_FINDINGS: usize = 1000;

/// What a [check](Database::check) has looked at and found. The database is sound if it has no findings.
///
/// # Examples
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// # let folder = tempfile::tempdir()?;
/// let db = leasehold::Database::open(folder.path().join("state.db")).wait()?;
/// db.collection::<u32>("votes").put("t1", &7).wait()?;
///
/// let report = db.check().wait()?;
/// assert_eq!((report.records, report.findings), (1, vec![]));
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "What a check of a database has found."))]
#[non_exhaustive]
pub struct CheckReport {
    /// The collections that were checked, with the internal ones.
    pub collections: u64,
    /// The records of those.
    pub records: u64,
    /// The entries of their indexes.
    pub index_entries: u64,
    /// The first 1,000 things that are wrong.
    pub findings: Vec<Finding>,
    /// How many more there are.
    pub unlisted: u64,
}

/// One thing that is wrong with a database. It displays as its message.
///
/// # Examples
///
/// ```
/// fn print(report: &leasehold::database::CheckReport) {
///     report.findings.iter().for_each(|finding| eprintln!("{finding}"));
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "One thing that is wrong with a database.")
)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of damage.
    pub kind: FindingKind,
    /// The collection that it is in, if that is known.
    pub collection: Option<String>,
    /// The index that it is in, if that is known.
    pub index: Option<String>,
    /// The record that it is about. It is left out for an internal collection, where it may be a secret.
    pub id: Option<String>,
    /// What is wrong, and where.
    pub message: String,
}

/// The kind of a [`Finding`]. A [dump](Database::dump) and a restore mend entries that are missing,
/// stray or wrong. For a duplicate, change or delete one of its two records.
///
/// # Examples
///
/// ```
/// use leasehold::database::FindingKind;
///
/// assert_eq!(serde_json::json!(FindingKind::StrayEntry), "stray_entry");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "A kind of damage to a database."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The file, a table or a value is damaged, or a count or a counter is wrong.
    Integrity,
    /// An index lacks a record, which a search therefore misses.
    MissingEntry,
    /// An index has an entry that no record calls for.
    StrayEntry,
    /// An index has a record under other fields than it has.
    WrongEntry,
    /// Two records have the same fields in a unique index.
    DuplicateEntry,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Database {
    /// Looks for damage, as of one instant, while others go on. It changes nothing.
    ///
    /// It checks that each record is JSON, that each collection's count and version fit its records, that
    /// each index has just the entries that its records call for, and that no fence is above the counter.
    /// SQLite also checks its own pages. On PostgreSQL the tables of leases are compared with each other.
    ///
    /// Like a [dump](Self::dump), it streams, and its timeout covers all of it. A SQLite file that is too
    /// damaged to open can still be opened [read-only](super::DatabaseBuilder::read_only) and checked.
    ///
    /// # Errors
    ///
    /// `invalid_input` in memory. Damage is a finding, and not an error.
    pub fn check(&self) -> Request<CheckReport> {
        let source = self.source.clone();
        Request::new(self.clock(), async move |mut deadline| {
            run(&mut deadline, Effect::None, "the check", move |requester, _| {
                let mut check = Check::default();
                match source.begin(requester).and_then(|mut it| check.run(&mut *it, requester)) {
                    Err(error) if error.code() == Code::Corrupt => {
                        check
                            .report
                            .damage(format!("the check had to stop: {}", error.report().message));
                    }
                    outcome => outcome?,
                }
                Ok(check.report)
            })
            .await
        })
    }
}

#[derive(Default)]
struct Check {
    now: Time,
    collections: BTreeMap<Arc<str>, CheckedCollection>,
    owners: IndexOwners,
    /// The last key that a live record was found to have in a unique index.
    unique_key: Vec<u8>,
    report: CheckReport,
}

struct CheckedCollection {
    head: CollectionHead,
    /// `None` if they cannot be read.
    settings: Option<SettingsReader>,
    records: u64,
}

impl Check {
    fn run(&mut self, database: &mut dyn ReadTransaction, requester: &Requester) -> Result<()> {
        self.now = database.now();
        database.check_tables(&mut |damage| {
            self.report.damage(damage);
            Ok(())
        })?;
        database.collections()?.into_iter().for_each(|collection| self.collection(collection));
        database.records(true, &mut |record| requester.check().map(|()| self.record(record)))?;
        for (name, CheckedCollection { head, records, .. }) in &self.collections {
            if head.len != *records {
                let message =
                    format!("{} has {records} records, but counts {}", Quoted(name), head.len);
                self.report.add(FindingKind::Integrity, Some(name), None, None, message);
            }
        }
        let owners = self.owners.clone();
        database.entries(&owners, &mut |entry| requester.check().map(|()| self.entry(entry)))?;
        if database.leases()?.highest_id() > database.last_fence()? {
            self.report.damage("the fence counter has gone back".to_owned());
        }
        Ok(())
    }

    fn collection(&mut self, StoredCollection { name, head, .. }: StoredCollection) {
        self.report.collections += 1;
        let settings = SettingsReader::new(&name, &head.settings).inspect_err(|error| {
            self.report.add(
                FindingKind::Integrity,
                Some(&name),
                None,
                None,
                error.report().message.clone(),
            );
        });
        let indexes = settings.iter().flat_map(SettingsReader::index_ids);
        self.owners.extend(indexes.map(|index| (index, name.clone())));
        self.collections
            .insert(name, CheckedCollection { head, settings: settings.ok(), records: 0 });
    }

    fn record(&mut self, StoredRecord { address, row, entries: noted }: StoredRecord) {
        let Address { collection: name, id } = &address;
        self.report.records += u64::from(row.value.is_some());
        for index in noted.iter().filter_map(|(entry, _)| entry.first_chunk()) {
            self.owners.entry(*index).or_insert_with(|| name.clone());
        }
        let mut damage = |fault| self.report.record(FindingKind::Integrity, name, None, id, fault);
        let Some(collection) = self.collections.get_mut(name) else {
            return damage("is in a collection that does not exist");
        };
        collection.records += u64::from(row.value.is_some());
        if row.version > collection.head.version {
            damage("has a higher version than its collection");
        }
        let Ok(value) = row.value.as_deref().map(|text| Json::parse(text, "it")).transpose() else {
            return damage("is not JSON");
        };
        let Some(settings) = &collection.settings else { return };
        if has_expired(row.expires_at, self.now) {
            return;
        }

        // For each index: whether it lacks one of the record's entries, and whether it has one too many.
        let mut faults = BTreeMap::<_, (bool, bool)>::new();
        let wanted = value.map(|value| settings.entries(id, value)).unwrap_or_default();
        let mut present: Vec<_> = noted.iter().filter(|it| it.1).map(|it| &it.0[..]).collect();
        present.sort_unstable();
        for entry in wanted.iter().filter(|entry| present.binary_search(&&entry[..]).is_err()) {
            if let Some((index, true)) = settings.index_of(entry) {
                faults.entry(Some(index)).or_default().0 = true;
            }
        }
        for entry in
            present.iter().filter(|entry| wanted.binary_search_by(|it| it[..].cmp(entry)).is_err())
        {
            let index = settings.index_of(entry).map(|(index, _)| index);
            if index.is_some() || !settings.is_catching_up() {
                faults.entry(index).or_default().1 = true;
            }
        }
        for (index, fault) in faults {
            let (kind, fault) = match fault {
                (true, true) => (FindingKind::WrongEntry, "has the wrong entry"),
                (true, false) => (FindingKind::MissingEntry, "lacks an entry"),
                (false, _) => (FindingKind::StrayEntry, "has a stray entry"),
            };
            self.report.record(kind, name, index, id, fault);
        }
    }

    fn entry(&mut self, StoredEntry { entry, id, is_noted, expires_at }: StoredEntry) {
        self.report.index_entries += 1;
        let Some(name) = entry.first_chunk().and_then(|index| self.owners.get(index)) else {
            let message = "there is an entry of an index that does not exist".to_owned();
            return self.report.add(FindingKind::StrayEntry, None, None, None, message);
        };
        let settings = self.collections.get(name).and_then(|it| it.settings.as_ref());
        let index = settings.and_then(|it| it.index_of(&entry)).map(|(index, _)| index);
        if !is_noted {
            self.report.record(FindingKind::StrayEntry, name, index, &id, "has a stray entry");
        } else if !has_expired(expires_at, self.now)
            && let Some(key) = settings.and_then(|settings| settings.unique_key(&entry))
            && std::mem::replace(&mut self.unique_key, key.to_vec()) == key
        {
            let fault = "has the same fields as the one before it";
            self.report.record(FindingKind::DuplicateEntry, name, index, &id, fault);
        }
    }
}

impl CheckReport {
    fn damage(&mut self, message: String) {
        self.add(FindingKind::Integrity, None, None, None, message);
    }

    fn record(
        &mut self,
        kind: FindingKind,
        collection: &str,
        index: Option<&str>,
        id: &str,
        fault: &str,
    ) {
        let id = (!super::collections::is_internal(collection)).then_some(id);
        let record = id.map_or("a record".to_owned(), |id| format!("the record {}", Quoted(id)));
        let place =
            index.map(|index| format!(" in the index {}", Quoted(index))).unwrap_or_default();
        let message = format!("{record} of {} {fault}{place}", Quoted(collection));
        self.add(kind, Some(collection), index, id, message);
    }

    fn add(
        &mut self,
        kind: FindingKind,
        collection: Option<&str>,
        index: Option<&str>,
        id: Option<&str>,
        message: String,
    ) {
        if self.findings.len() == MOST_FINDINGS {
            self.unlisted += 1;
        } else {
            let [collection, index, id] =
                [collection, index, id].map(|text| text.map(str::to_owned));
            self.findings.push(Finding { kind, collection, index, id, message });
        }
    }
}
