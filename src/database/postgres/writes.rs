//! Commits this process's writes, each group in one call.
//!
//! The writes to one collection, or to one set of collections, share a *lane*: a queue with one task,
//! which sends all that have come while its last call was under way. Lanes pass each other, so a
//! collection that is locked elsewhere holds up only its own. A lane exists while it has work.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{CallError, Connection, Param, array, bigint, damaged, unsigned};
use super::names::{Bytea, GrantName, KeyPath};
use super::order::CallOrder;
use super::reads::text;
use super::runtime::Caller;
use super::server::{Server, WriteCall, random_id};
use crate::bounds::{POSTGRES_WRITE_BYTES, RECORD_BYTES};
use crate::database::group_commit::{GroupCommit, Leader, WorkerEvent};
use crate::error::{Error, Result};
use crate::lock::DeferredEffects;
use crate::report::Version;
use crate::rt::sync::Wakes;
use crate::rt::sync::os::Mutex;
use crate::secret::Secret;
use crate::store::{Action, Expiry, Feed, Intent, Verdict, WriteJob, WriteOutcome, check_schema};

/// A group takes no further write once it has this many bytes.
const GROUP_BYTES: usize = RECORD_BYTES.max;

/// The collections that a lane's writes touch, in order.
type LaneKey = Arc<[Arc<str>]>;

pub(super) struct Writes {
    server: Arc<Server>,
    order: Arc<CallOrder>,
    feed: Arc<Feed>,
    statement: String,
    lanes: Mutex<HashMap<LaneKey, Arc<GroupCommit<QueuedWrite>>>>,
}

struct QueuedWrite {
    job: WriteJob,
    bytes: usize,
    /// Whether its caller's waker is the crate's own, and so can be run on the runtime's thread.
    is_blocking: bool,
}

impl Writes {
    pub(super) fn new(server: Arc<Server>, order: Arc<CallOrder>, feed: Arc<Feed>) -> Arc<Self> {
        let statement = server.statement("write", 24);
        Arc::new(Self { server, order, feed, statement, lanes: Mutex::default() })
    }

    pub(super) fn submit(self: &Arc<Self>, job: WriteJob, is_blocking: bool) {
        let (intent, bytes) = (job.intent(), job.intent().bytes());
        if let Err(error) = POSTGRES_WRITE_BYTES.check("a write to PostgreSQL", bytes) {
            return job.finish(Err(&error), &mut Wakes::default());
        }
        let key: LaneKey = intent.settings.keys().cloned().collect();
        let mut lanes = self.lanes.lock();
        let lane = lanes.entry(Arc::clone(&key)).or_insert_with(|| {
            let lane = Arc::new(GroupCommit::new());
            self.server.runtime.spawn(Arc::clone(self).run_lane(key, Arc::clone(&lane)));
            lane
        });
        lane.submit(QueuedWrite { job, bytes, is_blocking }, false);
    }

    /// Makes sure that no call whose answer was lost is applied later, so that a read can tell
    /// whether it was.
    pub(super) async fn settle_lost_calls(&self, caller: &Caller) -> Result<()> {
        while self.server.has_unsettled_calls() && !caller.has_gone() {
            let mut slot = self.server.connector.connection(caller).await?;
            match self.send(slot.connected(), &[], &Request::new()?, caller).await {
                Ok(_) | Err(CallError::Contended) => {}
                Err(failure) => return Err(failure.to_error(false)),
            }
        }
        Ok(())
    }

    async fn run_lane(self: Arc<Self>, key: LaneKey, lane: Arc<GroupCommit<QueuedWrite>>) {
        loop {
            let leader = {
                // Jobs are submitted under this lock, so none can be left in a lane that has ended.
                let mut lanes = self.lanes.lock();
                let Ok(WorkerEvent::Lead(leader)) = lane.try_next_event() else {
                    return drop(lanes.remove(&key));
                };
                leader
            };
            self.lead(leader, &key).await;
        }
    }

    async fn lead(&self, mut leader: Leader<'_, QueuedWrite>, names: &[Arc<str>]) {
        let mut bytes = 0;
        leader.fill(|write| {
            bytes += write.bytes;
            bytes - write.bytes < GROUP_BYTES
        });
        let commit = match self.commit(&mut leader.group, names).await {
            // The group goes back to the front of its lane.
            Err(CallError::Contended) => return,
            commit => commit.map_err(|failure| failure.to_error(true)),
        };
        let (mut effects, mut own_wakes) = (DeferredEffects::default(), Wakes::default());
        for QueuedWrite { job, is_blocking, .. } in leader.finish() {
            job.announce(commit.as_ref().map(drop), &self.feed, &mut effects.wakes);
            let wakes = if is_blocking { &mut own_wakes } else { &mut effects.wakes };
            job.finish(commit.as_ref().map(drop), wakes);
        }
        self.server.runtime.deliver(effects);
    }

    async fn commit(
        &self,
        group: &mut Vec<QueuedWrite>,
        names: &[Arc<str>],
    ) -> Result<(), CallError> {
        let callers = |group: &[QueuedWrite]| -> Vec<_> {
            group.iter().map(|write| Caller::new(write.job.watch())).collect()
        };
        let caller = Caller::all(callers(group));
        self.server.void(self.order.abandoned_writes().await);
        self.order.releases().await?;
        let mut slot = self.server.connector.connection(&caller).await?;

        let mut request = Request::new()?;
        // It is noted as in flight first, so that no caller can leave a started write unnoticed.
        let _in_flight = self.order.start_write(request.call, callers(group));
        group.retain_mut(|write| write.job.start());
        let mut jobs: Vec<_> = group.iter_mut().map(|write| &mut write.job).collect();
        jobs.retain_mut(|job| {
            job.intent().check_time().map_err(|late| job.decide(Err(late))).is_ok()
        });
        if jobs.is_empty() {
            return Ok(());
        }
        jobs.iter().try_for_each(|job| request.add(job.intent(), names))?;
        let answer = self.send(slot.connected(), names, &request, &caller).await?;
        // The call has committed, so an answer that cannot be read must not pass for a refusal.
        read_verdicts(&answer, jobs).map_err(|error| CallError::Lost(error.to_string()))
    }

    async fn send(
        &self,
        connection: &mut Connection,
        names: &[Arc<str>],
        request: &Request<'_>,
        caller: &Caller,
    ) -> Result<Row, CallError> {
        let locks = self.server.schema.names.lock_collections(names, &request.keys_to_lock);
        let names: Vec<_> = names.iter().map(|name| name.as_bytes()).collect();
        let writes = serde_json::to_string(&request.writes).map_err(Error::other)?;
        let params: [Param<'_>; _] = [
            (&self.server.schema.names.watchers, Type::INT8),
            (&request.purges, Type::BOOL),
            (&names, Type::BYTEA_ARRAY),
            (&writes, Type::TEXT),
            (&request.collections, Type::INT4_ARRAY),
            (&request.ids, Type::BYTEA_ARRAY),
            (&request.lowest, Type::INT8_ARRAY),
            (&request.highest, Type::INT8_ARRAY),
            (&request.earlier, Type::INT4_ARRAY),
            (&request.kinds, Type::CHAR_ARRAY),
            (&request.contents, Type::TEXT_ARRAY),
            (&request.expiries, Type::INT8_ARRAY),
            (&request.schemas, Type::INT8_ARRAY),
            (&request.first_entries, Type::INT4_ARRAY),
            (&request.entries, Type::BYTEA_ARRAY),
            (&request.unique_bytes, Type::INT4_ARRAY),
        ];
        let call = WriteCall {
            id: request.call,
            sql: &self.statement,
            locks,
            must_last: true,
            params: &params,
        };
        self.server.write(connection, call, caller).await
    }
}

/// The parameters of `leasehold_run_writes`, which says what they mean. Places count from one.
#[derive(Default)]
struct Request<'a> {
    call: i64,
    purges: bool,
    /// The retry keys that the locks on the collections do not cover. They are not a parameter.
    keys_to_lock: Vec<Secret>,
    writes: Vec<WriteHeader<'a>>,
    collections: Vec<i32>,
    ids: Vec<&'a [u8]>,
    lowest: Vec<i64>,
    highest: Vec<i64>,
    earlier: Vec<Option<i32>>,
    kinds: Vec<i8>,
    contents: Vec<Option<&'a str>>,
    expiries: Vec<Option<i64>>,
    schemas: Vec<i64>,
    first_entries: Vec<i32>,
    entries: Vec<&'a [u8]>,
    unique_bytes: Vec<Option<i32>>,
}

#[derive(Default, Serialize)]
struct WriteHeader<'a> {
    first_edit: usize,
    last_edit: usize,
    retry_key: Option<Secret>,
    outcome: Option<String>,
    stripped: Option<String>,
    grant_ids: Vec<Option<i64>>,
    grant_processes: Vec<Option<i64>>,
    grant_secrets: Vec<Option<Secret>>,
    turn_paths: Vec<KeyPath>,
    own_turn: Option<i64>,
    settings: Vec<&'a str>,
    head_of: Option<i32>,
    head: Option<i64>,
    spans: Vec<SpanHeader<'a>>,
    settings_of: Option<i32>,
    new_settings: Option<&'a str>,
}

#[derive(Serialize)]
struct SpanHeader<'a> {
    collection: i32,
    of_entries: bool,
    first: Bytea<'a>,
    past: Bytea<'a>,
    seen: i64,
}

impl<'a> Request<'a> {
    fn new() -> Result<Self> {
        Ok(Self { call: random_id()?, first_entries: vec![1], ..Self::default() })
    }

    fn add(&mut self, intent: &'a Intent, names: &[Arc<str>]) -> Result<()> {
        let place = |name: &Arc<str>| names.partition_point(|other| other <= name) as i32;
        let Intent { plan, settings, under, retry, turn, purges, .. } = intent;
        self.purges |= purges;
        self.keys_to_lock.extend(retry.filter(|_| intent.retry_spans_collections));
        let mut header = WriteHeader {
            first_edit: self.ids.len() + 1,
            retry_key: *retry,
            settings: settings.values().map(|json| &**json).collect(),
            ..WriteHeader::default()
        };

        let mut last_changes = HashMap::new();
        for edit in &plan.edits {
            let (allowed, change) = (edit.allowed_versions(), edit.action.change());
            self.collections.push(place(&edit.address.collection));
            self.ids.push(edit.address.id.as_bytes());
            self.lowest.push(bigint(allowed.start().get()));
            self.highest.push(bigint(allowed.end().get()));
            self.earlier.push(last_changes.get(&edit.address).copied());
            self.kinds.push(match edit.action {
                Action::Keep => b'k',
                Action::Insert(_) | Action::Put(_) | Action::Delete => b'c',
                Action::Reindex(..) => b'i',
                Action::Reclaim => b'r',
            } as i8);
            self.expiries.push(match edit.expiry {
                Expiry::Never => None,
                Expiry::At(time) => Some(bigint(time.as_nanos())),
                Expiry::After(span) => Some(-1 - bigint(span.as_nanos())),
            });
            self.schemas.push(edit.schema.into());
            for entry in &edit.entries {
                self.entries.push(&entry.bytes);
                self.unique_bytes.push(entry.unique_key().map(|key| key.len() as i32));
            }
            self.first_entries.push(self.entries.len() as i32 + 1);
            self.contents.push(change.flatten().map(|value| &**value));
            if change.is_some() {
                last_changes.insert(&edit.address, self.ids.len() as i32);
            }
        }
        header.last_edit = self.ids.len();

        if retry.is_some() {
            let json =
                |outcome: &WriteOutcome| serde_json::to_string(outcome).map_err(Error::other);
            header.outcome = Some(json(&plan.outcome)?);
            header.stripped = (plan.outcome.is_large() && !plan.edits.is_empty())
                .then(|| json(&plan.outcome.without_values()))
                .transpose()?;
        }
        for &grant in under {
            let GrantName { id, process, secret } = grant.into();
            header.grant_ids.push(id);
            header.grant_processes.push(process);
            header.grant_secrets.push(secret);
        }
        if let Some((claims, own)) = turn {
            header.turn_paths = claims.iter().map(|claim| KeyPath::of(&claim.key)).collect();
            header.own_turn = own.and_then(|own| GrantName::from(own).id);
        }
        if let Some((name, version)) = &plan.if_head {
            (header.head_of, header.head) = (Some(place(name)), Some(bigint(version.get())));
        }
        header.spans.extend(plan.spans.iter().map(|read| SpanHeader {
            collection: place(&read.collection),
            of_entries: read.span.is_of_entries,
            first: Bytea(&read.span.from),
            past: Bytea(&read.span.to),
            seen: bigint(read.seen.get()),
        }));
        if let Some(change) = &plan.new_settings {
            (header.settings_of, header.new_settings) =
                (Some(place(&change.collection)), Some(&*change.to));
        }
        self.writes.push(header);
        Ok(())
    }
}

/// Gives each job its verdict.
fn read_verdicts(answer: &Row, jobs: Vec<&mut WriteJob>) -> Result<()> {
    let (verdicts, details) = (array::<&str>(answer, 0)?, array::<i64>(answer, 1)?);
    let versions = array(answer, 2)?.into_iter().map(|number| unsigned(number).map(Version::new));
    let versions: Vec<_> = versions.collect::<Result<_>>()?;
    let unfit = || damaged("a routine has given an answer that does not fit its call");
    let (mut first, mut first_entry) = (0, 0);
    for ((job, verdict), detail) in jobs.into_iter().zip(verdicts).zip(details) {
        let (Intent { plan, under, .. }, detail) = (job.intent(), unsigned(detail)?);
        let own_versions = versions.get(first..first + plan.edits.len()).ok_or_else(unfit)?;
        let entries = || {
            plan.edits.iter().flat_map(|edit| edit.entries.iter().map(|it| (&edit.address.id, it)))
        };
        let verdict = match verdict {
            "applied" => Ok(Verdict::Applied(own_versions.to_vec())),
            "grant" => {
                Ok(Verdict::GrantInDoubt(*under.get(detail as usize - 1).ok_or_else(unfit)?))
            }
            "out_of_turn" => Ok(Verdict::OutOfTurn),
            "settings" => Ok(Verdict::SettingsDiffer),
            "span" => Ok(Verdict::Stale),
            "head" => Err(plan.check_head(Version::new(detail)).err().ok_or_else(unfit)?),
            "edit" | "schema" => {
                let refused = detail as usize - 1 - first;
                let (edit, found) =
                    plan.edits.get(refused).zip(own_versions.get(refused)).ok_or_else(unfit)?;
                match verdict {
                    "edit" => edit.check(*found).map(drop),
                    _ => check_schema(&edit.address.id, edit.schema, found.get() as u32),
                }
                .map(|()| Verdict::Stale)
            }
            _ => match verdict.strip_prefix("duplicate ") {
                Some(other) => {
                    let (id, entry) =
                        entries().nth(detail as usize - 1 - first_entry).ok_or_else(unfit)?;
                    Err(entry.duplicate(id, &text(hex::decode(other).map_err(|_| unfit())?)?))
                }
                None => WriteOutcome::decode(verdict).map(Verdict::Repeated),
            },
        };
        first_entry += entries().count();
        first += plan.edits.len();
        job.decide(verdict);
    }
    Ok(())
}
