//! What is stored of a task.
//!
//! A task is a record and a job. They have the same id, are made in one transaction and expire at the
//! same time. The job has the payload and the checkpoint, and says who runs the handler. The record has
//! all that the client sees.
//!
//! | Status | The record has | The job is |
//! |---|---|---|
//! | `working` | no ending and no questions | ready or running |
//! | `input_required` | questions | suspended, in the transaction that stored them. The one that stores the last answer resumes it |
//! | `completed`, `failed`, `cancelled` | an ending | finished next. If a process dies in between, the next worker finds the ending and runs nothing |
//!
//! A record that has an ending never changes again, so whichever ending commits first stands. A job can
//! also fail or be cancelled in the queue. Whoever next asks for the task copies that to the record.

use std::time::Duration;

use rmcp::ErrorData;
use rmcp::model::{
    DetailedTask, InputRequests, InputResponses, JsonObject, Task, TaskPayload, TaskStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::database::Database;
use crate::error::{Code, Error, Result};
use crate::report::millis;
use crate::rt::{Clock, Time};
use crate::secret::Secret;
use crate::store::{Collection, Transact, Transaction};

/// Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredTask {
    pub(super) caller: Option<String>,
    /// Whether its client has the tasks extension. If not, the tool call waits for the ending.
    pub(super) is_polled: bool,
    /// By the wall clock, for the client.
    created_at: Time,
    updated_at: Time,
    ttl_ms: u64,
    /// By the database's clock.
    pub(super) expires_at: Time,
    pub(super) status_message: Option<String>,
    /// Those that have yet to be answered.
    pub(super) questions: InputRequests,
    pub(super) answers: InputResponses,
    pub(super) ending: Option<Ending>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ending {
    Completed(JsonObject),
    Failed(ErrorData),
    Cancelled,
}

/// The id of a task's record and of its job. Nobody can work out the task's id from it, and another
/// caller with the same task id gets another.
pub(super) fn stored_id(task_id: &str, caller: Option<&str>) -> String {
    Secret::digest([task_id].into_iter().chain(caller)).expose()
}

impl Ending {
    pub(super) fn internal_error(message: impl Into<String>) -> Self {
        Self::Failed(ErrorData::internal_error(message.into(), None))
    }
}

impl StoredTask {
    pub(super) fn new(caller: Option<String>, is_polled: bool, ttl: Duration, now: Now) -> Self {
        Self {
            caller,
            is_polled,
            created_at: now.wall,
            updated_at: now.wall,
            ttl_ms: millis(ttl),
            expires_at: now.database + ttl,
            status_message: None,
            questions: InputRequests::new(),
            answers: InputResponses::new(),
            ending: None,
        }
    }

    /// Takes the responses to its questions, and ignores the others.
    pub(super) fn answer(&mut self, responses: &InputResponses) {
        for (key, response) in responses {
            if self.questions.remove(key).is_some() {
                self.answers.insert(key.clone(), response.clone());
            }
        }
    }

    pub(super) fn end(&mut self, ending: Ending) {
        self.status_message = match &ending {
            Ending::Failed(error) => Some(error.message.to_string()),
            _ => None,
        };
        (self.questions, self.answers) = Default::default();
        self.ending = Some(ending);
    }

    pub(super) fn describe(self, task_id: String, poll_interval: Duration) -> DetailedTask {
        let (created_at, updated_at) = (timestamp(self.created_at), timestamp(self.updated_at));
        let mut task = Task::new(task_id, TaskStatus::Working, created_at, updated_at)
            .with_ttl_ms(self.ttl_ms)
            .with_poll_interval_ms(millis(poll_interval));
        task.status_message = self.status_message;
        let payload = match self.ending {
            Some(Ending::Completed(result)) => TaskPayload::Completed { result },
            Some(Ending::Failed(error)) => TaskPayload::Failed { error: to_object(&error) },
            Some(Ending::Cancelled) => TaskPayload::Cancelled,
            None if self.questions.is_empty() => TaskPayload::Working,
            None => TaskPayload::InputRequired { input_requests: self.questions },
        };
        DetailedTask::new(task, payload)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Now {
    wall: Time,
    pub(super) database: Time,
}

/// The records of one server's tasks.
#[derive(Clone)]
pub(super) struct TaskRecords {
    pub(super) db: Database,
    pub(super) clock: Clock,
    records: Collection<StoredTask>,
}

impl TaskRecords {
    pub(super) fn new(db: &Database, name: &str) -> Self {
        Self { db: db.clone(), clock: db.locks().clock().clone(), records: db.collection(name) }
    }

    pub(super) async fn now(&self, tx: &Transaction) -> Result<Now> {
        Ok(Now { database: tx.moment(&self.records).await?.now, wall: self.clock.wall() })
    }

    pub(super) async fn load(&self, tx: &Transaction, id: &str) -> Result<StoredTask> {
        Ok(tx.get(&self.records, id).await?.ok_or_else(no_such_task)?.value)
    }

    pub(super) fn save(&self, tx: &Transaction, id: &str, task: &mut StoredTask) -> Result<()> {
        // Replicas' clocks differ.
        task.updated_at = task.updated_at.max(self.clock.wall());
        tx.put_until(&self.records, id, task, Some(task.expires_at).filter(|&at| at < Time::LAST))
    }

    pub(super) fn read<'a>(&'a self, id: &'a str) -> Transact<'a, StoredTask> {
        self.db.transact(move |tx| async move { self.load(&tx, id).await })
    }

    /// Changes a task unless it has ended, and gives it as it then is.
    pub(super) fn change<'a>(
        &'a self,
        id: &'a str,
        change: impl Fn(&mut StoredTask) + Copy + Send + 'a,
    ) -> Transact<'a, StoredTask> {
        self.db.transact(move |tx| async move {
            let mut task = self.load(&tx, id).await?;
            if task.ending.is_none() {
                change(&mut task);
                self.save(&tx, id, &mut task)?;
            }
            Ok(task)
        })
    }

    pub(super) fn end<'a>(&'a self, id: &'a str, ending: &'a Ending) -> Transact<'a, StoredTask> {
        self.change(id, move |task| task.end(ending.clone()))
    }
}

/// It is the same for an id that never was, one that has expired, and another caller's.
pub(super) fn no_such_task() -> Error {
    Error::new(Code::NotFound, "there is no such task")
        .with_next_step("Check the id. If the task has expired, call its tool again.")
}

pub(super) fn to_object(message: &impl Serialize) -> JsonObject {
    match serde_json::to_value(message) {
        Ok(Value::Object(object)) => object,
        _ => unreachable!("rmcp's results and errors are JSON objects"),
    }
}

fn timestamp(time: Time) -> String {
    let since_epoch = jiff::SignedDuration::from_millis((time.as_nanos() / 1_000_000) as i64);
    (jiff::Timestamp::UNIX_EPOCH + since_epoch).to_string()
}
