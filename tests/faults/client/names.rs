//! Records of which no two may have the same name.
//!
//! In one collection a unique index sees to that. In the other a transaction does, which reads every
//! record and writes only its own. Write skew or a phantom would let two through.

use leasehold::{Code, Collection, Database, Error};

use super::{Client, done};
use crate::history::{Call, Keeper, Outcome};
use crate::support::PATIENCE;
use crate::workload::Manner;

pub fn declare_names(db: &Database) {
    names(db, Keeper::Index).index("by_name", [""]).unique().timeout(PATIENCE).wait().unwrap();
}

fn names(db: &Database, keeper: Keeper) -> Collection<u8> {
    db.collection(format!("names/{keeper:?}"))
}

impl Client {
    /// Gives a record a name, or with `None` deletes it. It then looks at all the names.
    pub(super) fn rename(
        &self,
        keeper: Keeper,
        id: u8,
        name: Option<u8>,
        manner: Manner,
    ) -> Option<()> {
        let (names, id) = (names(&self.db, keeper), id.to_string());
        let run = || match (name, keeper) {
            (None, _) => finish!(names.delete(&id), manner),
            (Some(name), Keeper::Index) => Some(finish!(names.put(&id, &name), manner)?.map(drop)),
            (Some(name), Keeper::Transaction) => {
                let put = self.db.transact(async |tx| {
                    if tx.list(&names).await?.iter().any(|other| other.value == name) {
                        return Err(Error::new(Code::AlreadyExists, "the name is taken"));
                    }
                    tx.put(&names, &id, &name)
                });
                finish!(put, manner)
            }
        };
        self.call(Call::Rename(keeper), run, done)?;
        self.call(
            Call::Names(keeper),
            || finish!(names.list(), manner),
            |page| Outcome::Names(page.records.iter().map(|it| it.value).collect()),
        )
        .map(drop)
    }
}
