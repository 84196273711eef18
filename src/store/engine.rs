//! The store of one database, which carries reads and writes to its backend.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backend::{StoreBackend, WriteAnswer, WriteJob};
use super::expiry::Reclaimer;
use super::query::{Fetched, PageQuery, Query, Reads};
use super::rules::{Intent, Verdict};
use super::settings::{CollectionSettings, KnownSettings};
use super::turns::Turns;
use crate::error::Result;
use crate::lock::LockManager;
use crate::rt::sync::os::Mutex;
use crate::rt::{Deadline, Effect, ReplyReceiver, Time, Timer, reply};

/// The least time between two purges of expired retry keys that no keyed write has asked for.
const PURGE_EVERY: Duration = Duration::from_secs(60);

/// The records of one database.
pub(crate) struct Store {
    pub(super) backend: Arc<dyn StoreBackend>,
    pub(crate) locks: LockManager,
    pub(super) turns: Turns,
    pub(super) settings: KnownSettings,
    pub(super) reclaimer: Reclaimer,
    /// Nothing is decided by this but when space is reclaimed, so loom need not see its lock.
    purge: Mutex<PurgeSchedule>,
    purge_timer: Timer,
}

/// When expired retry keys are removed: by every keyed write, by another write once a minute, and
/// by a timer once this process's own keys have expired.
#[derive(Default)]
struct PurgeSchedule {
    next: Time,
    last_own_expiry: Time,
    /// Keeps the timer's job from being withdrawn while the store is open.
    job: Option<ReplyReceiver<WriteAnswer>>,
}

impl Store {
    pub(crate) fn new(backend: Arc<dyn StoreBackend>, locks: LockManager) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let clock = locks.clock();
            let timer = |work: fn(Arc<Self>)| {
                let this = Weak::clone(this);
                clock.timer(move || this.upgrade().into_iter().for_each(work))
            };
            Self {
                backend,
                turns: Turns::new(locks.clone()),
                settings: KnownSettings::default(),
                reclaimer: Reclaimer::new(clock.clone(), timer(Self::start_reclaiming)),
                purge: Mutex::default(),
                purge_timer: timer(|this| this.purge()),
                locks,
            }
        })
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.backend.is_read_only()
    }

    pub(super) async fn read(&self, query: Query, deadline: &mut Deadline) -> Result<Fetched> {
        let fetched = Arc::clone(&self.backend).read(query, deadline).await?;
        if let Some(at) = fetched.next_expiry {
            self.reclaimer.schedule(at.since(fetched.now));
        }
        Ok(fetched)
    }

    /// Reads the settings that these collections have now.
    pub(super) async fn read_settings(
        &self,
        names: &[Arc<str>],
        deadline: &mut Deadline,
    ) -> Result<Vec<Arc<CollectionSettings>>> {
        let reads =
            Reads { pages: names.iter().map(PageQuery::head).collect(), ..Reads::default() };
        let pages = self.read(Query::Together(reads), deadline).await?.pages;
        let learn =
            |(name, page): (_, &super::Scanned)| self.settings.learn(name, &page.head.settings);
        names.iter().zip(&pages).map(learn).collect()
    }

    pub(super) async fn submit(
        &self,
        mut intent: Intent,
        effect: Effect,
        deadline: &mut Deadline,
    ) -> Result<WriteAnswer> {
        intent.purges = self.is_purge_due() || intent.retry.is_some();
        let (slot, reply) = reply();
        self.backend.submit(WriteJob::new(intent, slot), deadline.is_blocking());
        let answer = reply.outcome(deadline, effect, "the database").await?;
        if let (Verdict::GrantInDoubt(grant), _) = answer {
            self.locks.writer_fence(grant, Vec::new(), deadline).await?;
        }
        Ok(answer)
    }

    fn is_purge_due(&self) -> bool {
        let (now, mut purge) = (self.locks.clock().now(), self.purge.lock());
        let is_due = purge.next <= now;
        if is_due {
            purge.next = now + PURGE_EVERY;
        }
        is_due
    }

    /// Has the timer purge a key that is about to be stored for `retention`.
    pub(super) fn purge_after(&self, retention: Duration) {
        let at = self.locks.clock().now() + retention + PURGE_EVERY;
        self.purge.lock().last_own_expiry = at;
        // Without a timer, the next write purges it.
        let _ = self.purge_timer.schedule(at);
    }

    fn purge(&self) {
        let (slot, reply) = reply();
        let (now, mut purge) = (self.locks.clock().now(), self.purge.lock());
        let (_earlier_job, has_more) = (purge.job.replace(reply), purge.last_own_expiry > now);
        drop(purge);
        let intent = Intent { purges: true, ..Intent::default() };
        self.backend.submit(WriteJob::new(intent, slot), false);
        if has_more {
            let _ = self.purge_timer.schedule(now + PURGE_EVERY);
        }
    }
}
