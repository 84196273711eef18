//! Lists what a database holds.

use serde::{Deserialize, Serialize};

use super::handle::Database;
use super::source::{StoredCollection, run};
use crate::error::Result;
use crate::report::Version;
use crate::request::Request;
use crate::rt::Effect;
use crate::store::{IndexInfo, SettingsReader};

/// One of a database's [collections](Database::collections).
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// db.collection::<u32>("votes").put("t1", &7).wait()?;
/// db.queue::<u32, ()>("counting").push(&1).wait()?;
///
/// let mut collections = db.collections().wait()?;
/// collections.retain(|collection| !collection.internal);
/// assert_eq!((collections.len(), &*collections[0].name, collections[0].records), (1, "votes", 1));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "One of a database's collections."))]
#[non_exhaustive]
pub struct CollectionInfo {
    /// Its name.
    pub name: String,
    /// How many records it has that have not expired.
    pub records: u64,
    /// The version of its last change.
    pub version: Version,
    /// Whether it is one in which leasehold keeps a queue, sessions or other state of its own.
    pub internal: bool,
    /// Its indexes, oldest first.
    pub indexes: Vec<IndexInfo>,
    /// The lock key below which its records are guarded, if they are.
    pub guard: Option<String>,
}

impl Database {
    /// Lists by name, as of one instant, each collection that has ever been written, indexed or guarded.
    pub fn collections(&self) -> Request<Vec<CollectionInfo>> {
        let source = self.source.clone();
        Request::new(self.clock(), async move |mut deadline| {
            run(&mut deadline, Effect::None, "the database", move |requester, _| {
                source.collections(requester)?.into_iter().map(describe).collect()
            })
            .await
        })
    }
}

fn describe(StoredCollection { name, head, expired }: StoredCollection) -> Result<CollectionInfo> {
    let settings = SettingsReader::new(&name, &head.settings)?;
    Ok(CollectionInfo {
        name: name.to_string(),
        records: head.len.saturating_sub(expired),
        version: head.version,
        internal: is_internal(&name),
        indexes: settings.indexes(),
        guard: settings.guard(),
    })
}

impl<T> crate::Collection<T> {
    /// Whether the crate keeps a queue, sessions or the like under this name. Such a collection may hold
    /// secrets, and is not for writing to by hand.
    pub fn is_internal(&self) -> bool {
        is_internal(self.name())
    }
}

/// The collection that has a record for each member of an imported document, created in their order.
/// The digit is the version of this format. The crate names it, but its records are the user's.
pub(crate) const DOCUMENT_MEMBERS: &str = "leasehold-document-1";

/// The crate's own are named `leasehold-KIND-FORMAT`, perhaps with a slash and more.
pub(super) fn is_internal(name: &str) -> bool {
    let kind = name.split('/').next().and_then(|first| first.strip_prefix("leasehold-"));
    let format = kind.and_then(|kind| kind.rsplit_once('-')).map(|(_, format)| format);
    name != DOCUMENT_MEMBERS && format.is_some_and(|format| format.parse::<u32>().is_ok())
}
