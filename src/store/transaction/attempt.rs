//! One run of a transaction's closure.
//!
//! | Phase | Meaning |
//! |---|---|
//! | running | All that it has [read](super::reads) held at its last read |
//! | overtaken | A read has found otherwise. Every later call fails, and whatever the closure gives is discarded |
//! | ended | The closure has returned. Every later call fails |

use std::sync::Arc;

use futures_util::lock::Mutex as AsyncMutex;

use super::Moment;
use super::reads::{Check, ReadSet, Validity};
use super::writes::WriteSet;
use crate::error::{Code, Error, Result};
use crate::request::Parent;
use crate::rt::sync::os::{Mutex, MutexGuard};
use crate::rt::{Deadline, Time};
use crate::store::engine::Store;
use crate::store::query::{Fetched, LONGEST_PAGE, PageQuery, Query, Scanned};
use crate::store::rules::Grants;
use crate::store::selection::Selection;
use crate::store::view::{Address, Order, RecordRow, ScanSize, ScannedRow};

pub(super) struct Attempt {
    pub(super) store: Arc<Store>,
    /// A read holds this from its question until it has been noted, since two that overlapped would not
    /// be checked against each other.
    reading: AsyncMutex<Deadline>,
    /// Only the closure shares this, so loom need not see its lock.
    state: Mutex<AttemptState>,
}

#[derive(Default)]
pub(super) struct AttemptState {
    pub(super) phase: Phase,
    pub(super) reads: ReadSet,
    pub(super) writes: WriteSet,
    /// The grants that the closure has added to the request's own.
    pub(super) under: Grants,
    /// The grants that are to end once it has committed.
    pub(super) ending: Grants,
    /// The database's time at the last read.
    pub(super) now: Time,
    /// The records that the read which was overtaken had asked for.
    pub(super) wanted: Vec<Address>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Running,
    Overtaken,
    Ended,
}

impl Attempt {
    pub(super) fn new(store: Arc<Store>, deadline: Deadline) -> Self {
        Self { store, reading: AsyncMutex::new(deadline), state: Mutex::default() }
    }

    /// Takes out all that the attempt has done.
    pub(super) fn end(&self) -> AttemptState {
        let ended = AttemptState { phase: Phase::Ended, ..AttemptState::default() };
        std::mem::replace(&mut self.state.lock(), ended)
    }

    pub(super) fn running(&self) -> Result<MutexGuard<'_, AttemptState>> {
        let state = self.state.lock();
        match state.phase {
            Phase::Running => Ok(state),
            Phase::Overtaken => Err(overtaken()),
            Phase::Ended => Err(Error::new(Code::Closed, "the transaction has ended")
                .with_next_step("Use a transaction only within its closure.")),
        }
    }

    pub(super) async fn parent(&self) -> Parent {
        Parent::of(&*self.reading.lock().await)
    }

    pub(super) async fn moment(&self, collection: &Arc<str>) -> Result<Moment> {
        let deadline = &mut *self.reading.lock().await;
        loop {
            {
                let state = self.running()?;
                if let Some(version) = state.reads.seen(collection) {
                    return Ok(Moment {
                        now: state.now,
                        version,
                        writes: state.writes.edit_count(),
                    });
                }
            }
            self.read(collection, Vec::new(), None, deadline).await?;
        }
    }

    /// Reads records of one collection.
    pub(super) async fn rows(&self, addresses: &[Address]) -> Result<Vec<Option<RecordRow>>> {
        let deadline = &mut *self.reading.lock().await;
        let mut rows: Vec<_> = {
            let state = self.running()?;
            addresses.iter().map(|address| state.writes.row(address)).collect()
        };
        let places: Vec<_> = (0..rows.len()).filter(|&place| rows[place].is_none()).collect();
        let mut unread = &places[..];
        while let Some(&first) = unread.first() {
            let collection = &addresses[first].collection;
            let wanted =
                unread.iter().take(LONGEST_PAGE.rows).map(|&place| addresses[place].clone());
            let found = self.read(collection, wanted.collect(), None, deadline).await?.records;
            let answered;
            (answered, unread) = unread.split_at(found.len());
            let mut state = self.running()?;
            for (&place, row) in answered.iter().zip(found) {
                state.reads.add_record(
                    collection,
                    Arc::clone(&addresses[place].id),
                    row.as_ref(),
                )?;
                rows[place] = row;
            }
        }
        Ok(rows)
    }

    /// Reads the first `most` records of a selection.
    pub(super) async fn scan(&self, selection: &Selection, most: usize) -> Result<Vec<ScannedRow>> {
        let deadline = &mut *self.reading.lock().await;
        let (collection, is_reversed) = (&selection.raw.name, selection.is_reversed);
        let span = selection.stored_span(deadline).await?;
        let (mut rest, mut found, mut skipped) = (span.clone(), Vec::new(), 0);
        loop {
            // Pages grow with the rows that the transaction has rewritten, of which there may be many.
            let rows = (most - found.len()).saturating_add(skipped).min(LONGEST_PAGE.rows);
            let size = ScanSize { rows, ..LONGEST_PAGE };
            let order = Order::within(rest.clone(), is_reversed);
            let page = PageQuery { collection: Arc::clone(collection), order, size };
            let Scanned { head, rows, more } = self
                .read(collection, Vec::new(), Some(page), deadline)
                .await?
                .pages
                .pop()
                .unwrap_or_default();

            let settings = self.store.settings.learn(collection, &head.settings)?;
            let state = &mut *self.running()?;
            if !settings.maintains(&span) {
                state.phase = Phase::Overtaken;
                return Err(overtaken());
            }
            // What comes after the last record that is needed does not count as read.
            let mut last_position = None;
            for stored in rows {
                let address =
                    Address { collection: Arc::clone(collection), id: stored.id.as_str().into() };
                let is_rewritten = state.writes.has(&address);
                state.reads.add_record(collection, address.id, Some(&stored.row))?;
                let position = last_position.get_or_insert_with(Vec::new);
                stored.position().clone_into(position);
                skipped += usize::from(is_rewritten);
                found.extend((!is_rewritten).then_some(stored));
                if found.len() == most {
                    break;
                }
            }
            let passed = match last_position.filter(|_| more || found.len() == most) {
                Some(position) => rest.advance_past(&position, is_reversed),
                None => rest.clone(),
            };
            state.reads.add_span(collection, passed)?;
            if more && found.len() < most {
                continue;
            }

            let own = state.writes.within(collection, &settings, (&span, is_reversed), most)?;
            if !own.is_empty() {
                found.extend(own);
                found.sort_by(|a, b| a.position().cmp(b.position()));
                if is_reversed {
                    found.reverse();
                }
                found.truncate(most);
            }
            return Ok(found);
        }
    }

    /// Reads from one collection, provided that the earlier reads hold at that instant.
    async fn read(
        &self,
        collection: &Arc<str>,
        records: Vec<Address>,
        page: Option<PageQuery>,
        deadline: &mut Deadline,
    ) -> Result<Fetched> {
        // A database in memory never waits, and so would never notice the deadline.
        deadline.check().await.map_err(|why| why.waiting_for("the transaction"))?;
        let mut check = self.running()?.reads.quicker_check();
        loop {
            let mut reads = self.running()?.reads.questions(collection, check);
            reads.records.clone_from(&records);
            reads.pages.extend(page.clone());
            let fetched = self.store.read(Query::Together(reads), deadline).await?;
            let mut state = self.running()?;
            match state.reads.judge(check, &fetched, &self.store.settings)? {
                Validity::Holds => {
                    state.now = fetched.now;
                    return Ok(fetched);
                }
                Validity::Unknown => check = Check::EachRead,
                Validity::Broken => {
                    (state.phase, state.wanted) = (Phase::Overtaken, records);
                    return Err(overtaken());
                }
            }
        }
    }
}

fn overtaken() -> Error {
    Error::new(Code::Conflict, "what the transaction has read has changed, so it will run again")
        .with_next_step("Return this error from the transaction's closure.")
}
