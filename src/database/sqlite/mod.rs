//! Leases and records in a SQLite file that the processes of one machine share.

mod connection;
mod fault;
mod file;
mod gate;
mod leases;
mod link;
mod presence;
mod readers;
mod records;
mod schema;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::connection::Patience;
use self::link::{Job, Link};
use self::readers::Readers;
use self::writer::Writer;
use super::settings::{Opened, Settings};
use crate::error::Result;
use crate::lock::{LeaseJob, LockManager, Replica, SharedLeases};
use crate::rt::sync::Wakes;
use crate::rt::{Deadline, Effect, Signal, offload};
use crate::store::{Backend, Feed, Isolation, Store, View, WriteJob};

pub(super) async fn open(
    path: PathBuf,
    settings: Settings,
    deadline: &mut Deadline,
) -> Result<Opened> {
    let patience = Patience::new(deadline.remaining_for_io());
    offload(deadline, Effect::None, "the database", move || open_here(&path, &settings, patience))
        .await
}

fn open_here(path: &Path, settings: &Settings, patience: Patience) -> Result<Opened> {
    let link = Link::open(path, settings, patience)?;
    let readers = Arc::new(Readers::new(link.file().clone(), settings.clock.clone()));
    let closed = Arc::new(Signal::default());

    let (to_close, to_fire) = (Arc::clone(&readers), Arc::clone(&closed));
    let writer = Writer::start(link, settings.clock.clone(), move |link| {
        // The writer's connection goes last, and so is the one that folds the log into the file.
        to_close.close();
        drop(link);
        to_fire.fire(&mut Wakes::default());
    })?;

    let sqlite = Arc::new(Sqlite { writer, readers });
    let locks = LockManager::shared_through(sqlite.clone());
    Ok(Opened { store: Store::new(sqlite, locks), closed: Some(closed) })
}

/// What every handle to one open database holds. Dropping it has the writer's thread close up.
#[derive(Debug)]
struct Sqlite {
    writer: Arc<Writer>,
    readers: Arc<Readers>,
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        self.writer.close_soon();
    }
}

impl SharedLeases for Sqlite {
    fn replica(&self) -> &Replica {
        &self.writer.replica
    }

    fn submit(&self, job: Box<dyn LeaseJob>, inline: bool) {
        self.writer.submit(Job::Lease(job), inline);
    }

    fn tend_soon(&self) {
        self.writer.tend_soon();
    }
}

impl Backend for Sqlite {
    fn read(
        &self,
        isolation: Isolation,
        patience: Duration,
        work: &mut dyn FnMut(&mut dyn View) -> Result<()>,
    ) -> Result<()> {
        self.readers.read(isolation, Patience::new(patience), work)
    }

    fn submit(&self, job: WriteJob, inline: bool) {
        self.writer.submit(Job::Write(Box::new(job)), inline);
    }

    fn feed(&self) -> &Feed {
        &self.writer.feed
    }

    fn feed_is_watched(&self) {
        self.writer.prompt();
    }
}
