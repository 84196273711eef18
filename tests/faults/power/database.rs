//! A SQLite database, from its creation or its migration on.
//!
//! Its log is checkpointed and started again after the first commit, at each close, and when the disk is full.

use std::fs;
use std::path::{Path, PathBuf};

use leasehold::database::{Durability, Journal};
use leasehold::queue::JobState;
use leasehold::{Claim, Collection, Database, Error, Fence, Queue, Result};
use serde_json::{Value, json};

use super::record::{Note, Notebook};
use super::{
    State, Step, Subject, assert_is_caught, assert_survives, is_sync_of_a_file,
    is_sync_of_a_folder, long_text,
};
use crate::history::FOREVER;
use crate::support::ms;

const NAME: &str = "state.db";
/// It is in a folder of its own, which SQLite does not sync for the sake of the database.
const BACKUP: &str = "backups/copy.db";

#[test]
fn a_database_with_a_log_keeps_its_promises() {
    assert_survives(&Sqlite::new(Journal::Wal));
}

#[test]
fn a_database_with_a_rollback_journal_keeps_its_promises() {
    assert_survives(&Sqlite::new(Journal::Rollback));
}

#[test]
fn a_migration_with_a_log_loses_nothing() {
    assert_survives(&Sqlite { is_migrated: true, ..Sqlite::new(Journal::Wal) });
}

#[test]
fn a_migration_with_a_rollback_journal_loses_nothing() {
    assert_survives(&Sqlite { is_migrated: true, ..Sqlite::new(Journal::Rollback) });
}

#[test]
fn relaxed_durability_is_seen_to_lose_commits() {
    let relaxed = Sqlite { durability: Durability::Relaxed, ..Sqlite::new(Journal::Wal) };
    assert_is_caught(&relaxed, &[|_, _| false]);
}

#[test]
fn a_database_that_syncs_no_file_or_no_folder_is_caught() {
    assert_is_caught(&Sqlite::new(Journal::Rollback), &[is_sync_of_a_file, is_sync_of_a_folder]);
}

struct Sqlite {
    journal: Journal,
    durability: Durability,
    /// Whether it starts as the fixture of format 1.
    is_migrated: bool,
}

struct Open {
    db: Database,
    folder: PathBuf,
    notes: Collection<Value>,
    plans: Collection<Value>,
    queue: Queue<u32>,
}

impl Sqlite {
    fn new(journal: Journal) -> Self {
        Self { journal, durability: Durability::Full, is_migrated: false }
    }
}

impl Subject for Sqlite {
    type Handle = Open;

    fn prepare(&self, folder: &Path) -> State {
        if !self.is_migrated {
            fs::create_dir(folder.join(BACKUP).parent().unwrap()).unwrap();
            return State::new();
        }
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/format-1/database");
        for name in [NAME, "state.db-wal"] {
            fs::copy(fixture.join(name), folder.join(name)).unwrap();
        }
        let entries = [
            ("notes/a", json!("Zoë's!")),
            ("notes/last", json!("in the log")),
            ("notes/nul\0", json!("a\0b")),
            ("plans/p", json!({ "owner": "ada", "title": "Ship" })),
            ("reserved/ada", json!(["docs", "src"])),
            ("reserved/bob", json!(["docs"])),
        ];
        entries.map(|(entry, value)| (entry.into(), value.to_string())).into()
    }

    fn open(&self, folder: &Path) -> Result<Open> {
        let builder = Database::builder().journal(self.journal).durability(self.durability);
        Ok(Open::new(builder.open(folder.join(NAME)).wait()?, folder))
    }

    fn close(&self, open: Open) {
        open.close();
    }

    fn steps(&self) -> Vec<Step<Open>> {
        let fenced = Step::new("a put under a lease", put_under_a_lease).sets("plans/fenced", 1);
        if self.is_migrated {
            return vec![fenced];
        }
        vec![
            Step::new("a put", |it: &Open, _| {
                it.notes.put("n", &json!(1)).retry_key("put").wait().map(drop)
            })
            .sets("notes/n", 1),
            Step::new("an index", |it, _| it.notes.index("by_value", [""]).wait().map(drop)),
            fenced,
            Step::new("a reservation", reserve).sets("reserved/cy", json!(["plan"])),
            Step::new("an update", increment).sets("notes/n", 2).then_close(),
            Step::new("a transaction", move_and_add)
                .removes("notes/n")
                .sets("plans/n", 2)
                .sets("notes/long", json!(long_text("note", 6000))),
            Step::new("a push", |it: &Open, _| {
                it.queue.push(&7).id("j").retry_key("push").wait().map(drop)
            })
            .sets("job", "unfinished"),
            Step::new("a job", do_the_job).sets("job", "done").sets("notes/effect", 7),
            Step::new("a backup", back_up).sets("backup", "made"),
        ]
    }

    fn observe(&self, open: &Open) -> Result<State> {
        let mut state = open.records()?;
        for holder in open.db.locks().holders().wait()?.into_iter().filter(|it| it.reserved) {
            state.insert(
                format!("reserved/{}", holder.owner.unwrap()),
                json!(holder.keys).to_string(),
            );
        }
        // The queue's own calls would declare its indexes, which is a write.
        if open.db.collection::<Value>("leasehold-queue-1/work").len().wait()? > 0 {
            let is_done = open.is_job_done()?;
            state.insert("job".into(), if is_done { "done" } else { "unfinished" }.into());
        }
        state.extend(open.folder.join(BACKUP).exists().then(|| ("backup".into(), "made".into())));
        Ok(state)
    }

    fn resume(&self, open: &Open) -> Result<Option<Fence>> {
        let indexed = open.notes.index("by_value", [""]).wait()?.all().count().wait()?;
        if indexed != open.notes.len().wait()? {
            return Err(Error::other("the index differs from its collection"));
        }
        if open.folder.join(BACKUP).exists() {
            let copy = Open::new(Database::open(open.folder.join(BACKUP)).wait()?, &open.folder);
            if copy.records()? != open.records()? {
                return Err(Error::other("the backup differs from its database"));
            }
            copy.close();
        }
        // The leases that the power cut has left are free.
        let claims = ["plans", "abandoned"].map(Claim::exclusive);
        Ok(Some(open.db.locks().acquire(claims).timeout(ms(0)).wait()?.fence()))
    }
}

impl Open {
    fn new(db: Database, folder: &Path) -> Self {
        let [notes, plans] = ["notes", "plans"].map(|name| db.collection(name));
        Self { queue: db.queue("work").backoff(ms(0)), folder: folder.to_owned(), notes, plans, db }
    }

    fn close(self) {
        let db = self.db.clone();
        drop(self);
        db.close().wait().unwrap();
    }

    fn records(&self) -> Result<State> {
        let mut state = State::new();
        for (name, collection) in [("notes", &self.notes), ("plans", &self.plans)] {
            let records = collection.list().wait()?.records.into_iter();
            state.extend(records.map(|it| (format!("{name}/{}", it.id), it.value.to_string())));
        }
        Ok(state)
    }

    fn is_job_done(&self) -> Result<bool> {
        Ok(self.queue.get("j").wait()?.is_some_and(|job| job.state == JobState::Done))
    }
}

fn put_under_a_lease(open: &Open, notebook: &Notebook) -> Result<()> {
    let lease = open.db.locks().exclusive("plans").ttl(FOREVER).wait()?;
    notebook.note(Note::Granted(lease.fence()));
    open.plans.put("fenced", &json!(1)).under(&lease).wait()?;
    // The step has been made, whatever comes of this.
    let _ = lease.release().wait();
    Ok(())
}

fn reserve(open: &Open, _: &Notebook) -> Result<()> {
    let request = open.db.locks().reserve([Claim::exclusive("plan")]).owner("cy").ttl(FOREVER);
    request.retry_key("reserve").wait().map(drop)
}

fn increment(open: &Open, _: &Notebook) -> Result<()> {
    let update = open.notes.update("n", |n| *n = json!(n.as_u64().unwrap() + 1));
    update.retry_key("update").wait().map(drop)
}

fn move_and_add(Open { db, notes, plans, .. }: &Open, _: &Notebook) -> Result<()> {
    let transaction = db.transact_blocking(|tx| {
        tx.put(plans, "n", &json!(tx.get(notes, "n").wait()?.map(|it| it.value)))?;
        tx.delete(notes, "n")?;
        tx.put(notes, "long", &json!(long_text("note", 6000)))
    });
    transaction.retry_key("transaction").wait()
}

fn do_the_job(open: &Open, _: &Notebook) -> Result<()> {
    // If an earlier attempt has done it, the retry key answers for that.
    let job = (!open.is_job_done()?).then(|| open.queue.take().wait()).transpose()?;
    let finish = open.db.transact_blocking(|tx| {
        let job = job.as_ref().ok_or_else(|| Error::other("the retry key is unknown"))?;
        tx.insert(&open.notes, "effect", &json!(job.payload()))?;
        job.complete(&()).inside(tx).wait()
    });
    finish.retry_key("job").wait()
}

fn back_up(open: &Open, _: &Notebook) -> Result<()> {
    // An attempt whose outcome is unknown may have left one.
    let _ = fs::remove_file(open.folder.join(BACKUP));
    open.db.backup(open.folder.join(BACKUP)).wait()
}
