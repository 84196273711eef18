//! The requests that take a job, with a lease or with a reservation.

use std::marker::PhantomData;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::RawQueue;
use super::dispatch::{A_JOB, Taker};
use super::job::{Job, ReservedJob};
use super::state::StoredJob;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::lock::{Claim, Reservation, check_ttl};
use crate::request::{
    OptionalText, Options, Parent, RequestFuture, Step, label, request, retry_key,
};
use crate::secret::Secret;
use crate::store::{Record, WriteOptions};

/// Who takes a job, and for how long.
#[derive(Default)]
struct Claimant {
    owner: Option<Result<Box<str>>>,
    ttl: Option<Duration>,
}

/// Gives a request with a field `claimant` its setters.
macro_rules! claimant_setters {
    () => {
        /// Names the worker, for listings and for the job's [`owner`](super::JobInfo::owner).
        pub fn owner(mut self, owner: impl OptionalText) -> Self {
            self.claimant.owner = label("the owner", owner).transpose().or(self.claimant.owner);
            self
        }

        /// Sets how long the job stays held without a renewal: 30 s by default.
        pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
            self.claimant.ttl = ttl.into().or(self.claimant.ttl);
            self
        }
    };
}

/// A request for the next job that is ready. Its lease is renewed in the background.
///
/// A job whose payload is not a `J` fails for good, and the request goes on to the next.
///
/// # Errors
///
/// `timed_out` if no job became ready. With a timeout of zero it looks once.
///
/// # Cancel safety
///
/// If it is dropped just as it takes a job, the job is ready again and has used up an attempt.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, Database};
///
/// let queue = Database::memory().queue::<u32, ()>("idle");
/// let nothing = queue.take().owner("worker-2").timeout(Duration::ZERO).wait();
/// assert_eq!(nothing.unwrap_err().code(), Code::TimedOut);
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Take<J, R> {
    queue: RawQueue,
    claimant: Claimant,
    keep_alive: Duration,
    options: Options,
    types: PhantomData<fn() -> (J, R)>,
}

request!(impl[J, R] Take<J, R> where [J: DeserializeOwned + Send + 'static, R: 'static] => 'static, Job<J, R>);

impl<J: DeserializeOwned + Send + 'static, R: 'static> Take<J, R> {
    pub(super) fn new(queue: &RawQueue) -> Self {
        let (claimant, options) = Default::default();
        Self {
            queue: queue.clone(),
            claimant,
            keep_alive: Duration::MAX,
            options,
            types: PhantomData,
        }
    }

    claimant_setters!();

    /// Sets the longest that the job's lease is renewed for, so that a worker which hangs loses it. By
    /// default there is no end.
    pub fn keep_alive(mut self, max: impl Into<Option<Duration>>) -> Self {
        self.keep_alive = max.into().unwrap_or(self.keep_alive);
        self
    }

    fn start(self) -> RequestFuture<'static, Job<J, R>> {
        let Self { queue, claimant: Claimant { owner, ttl }, keep_alive, options, .. } = self;
        let parent = Parent::start(options, queue.clock());
        RequestFuture::new(async move {
            let (owner, ttl) =
                (owner.transpose()?.map(String::from), ttl.map(check_ttl).transpose()?);
            queue.prepare(&parent).await?;
            let mut taker = Taker::new(&queue);
            loop {
                let (Record { id, version, value: mut job }, payload) =
                    queue.next_that_fits::<J>(&mut taker, &parent).await?;
                let lease = queue.locks.exclusive(queue.key(&id)).owner(&owner).ttl(ttl);
                let lease = parent.at_once(lease.keep_alive(keep_alive)).await;
                let Some(lease) = unless_beaten(lease)? else { continue };

                job.start(lease.fence(), owner.clone());
                let mark = queue.db.batch().put(&queue.jobs, &id, &job).if_version(version);
                let mark = mark.expires_at(job.expires_at()).under(&lease);
                // Without its lease the job is ready again, whether or not it has been marked.
                let marked = match mark.within(&parent).await {
                    Err(error) if error.code() == Code::OutcomeUnknown => {
                        let interrupted = parent.check(A_JOB).await.err();
                        let code = interrupted.map_or(Code::Storage, |why| why.code());
                        Err(Error::caused(code, "no job was taken", error))
                    }
                    marked => marked,
                };
                if unless_beaten(marked)?.is_some() {
                    return Ok(Job::new(queue.clone(), id, job, payload, lease));
                }
            }
        })
    }
}

/// A request for the next job that is ready, to be held by a reservation.
///
/// # Errors
///
/// `timed_out` if no job became ready. With a timeout of zero it looks once.
///
/// # Cancel safety
///
/// If it is dropped just as it takes a job, the job is ready again at the TTL, or a repeat with the same
/// [retry key](Self::retry_key) gets it.
///
/// # Examples
///
/// ```
/// let queue = leasehold::Database::memory().queue::<String, ()>("reviews");
/// queue.push(&"first".into()).wait()?;
/// queue.push(&"second".into()).wait()?;
///
/// let call = || queue.reserve().owner("agent-7").retry_key("call-1").wait();
/// assert_eq!(call()?, call()?);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct ReserveJob<J> {
    queue: RawQueue,
    claimant: Claimant,
    retry_key: Option<Result<Box<str>>>,
    arguments: Option<Result<Secret>>,
    options: Options,
    payloads: PhantomData<fn() -> J>,
}

request!(impl[J] ReserveJob<J> where [J: DeserializeOwned + Send + 'static] => 'static, ReservedJob<J>);

/// What a repeat of a reservation is given. Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct Reserved {
    id: String,
    attempt: u32,
    reservation: Reservation,
}

impl<J: DeserializeOwned + Send + 'static> ReserveJob<J> {
    pub(super) fn new(queue: &RawQueue) -> Self {
        let (claimant, retry_key, arguments, options) = Default::default();
        Self {
            queue: queue.clone(),
            claimant,
            retry_key,
            arguments,
            options,
            payloads: PhantomData,
        }
    }

    claimant_setters!();

    /// Makes the request safe to repeat. For 15 minutes after it has taken a job, a request by the same
    /// owner with the same key gets that job and that reservation, and takes no other. If the job has
    /// been finished or lost since, it gets `lease_lost`.
    ///
    /// Keep a key until it has given a job. A repeat can time out before it has learnt of the earlier
    /// request's job, which then stays held until its TTL unless the key comes again.
    ///
    /// An empty key counts as none.
    pub fn retry_key(mut self, key: impl OptionalText) -> Self {
        self.retry_key = retry_key(key).transpose().or(self.retry_key);
        self
    }

    /// Refuses a [retry key](Self::retry_key) that comes again with other arguments, as
    /// [`Write::arguments`](crate::store::Write::arguments) does.
    pub fn arguments(self, arguments: &impl Serialize) -> Self {
        Self { arguments: Some(WriteOptions::digest_of(arguments)), ..self }
    }

    fn start(self) -> RequestFuture<'static, ReservedJob<J>> {
        let Self {
            queue, claimant: Claimant { owner, ttl }, retry_key, arguments, options, ..
        } = self;
        let parent = Parent::start(options, queue.clock());
        RequestFuture::new(async move {
            let (owner, key) = (owner.transpose()?.map(String::from), retry_key.transpose()?);
            let (arguments, ttl) = (arguments.transpose()?, ttl.map(check_ttl).transpose()?);
            let reserver = Reserver { queue: &queue, owner, key, arguments, ttl };
            queue.prepare(&parent).await?;
            // An earlier attempt may be under way, and take the only job while this one waits.
            let mut taker = Taker::new(&queue);
            let earlier = loop {
                if let Some(earlier) = reserver.earlier_attempt(&parent).await? {
                    break earlier;
                }
                let Some(job) = taker.next_or_pause(&parent).await? else { continue };
                let Some(payload) = queue.payload_of::<J>(&job, &parent).await? else { continue };
                match reserver.claim(job, &parent).await? {
                    Some((Reserved { id, attempt, reservation }, false)) => {
                        return Ok(ReservedJob { id, payload, attempt, reservation });
                    }
                    Some((earlier, true)) => break earlier,
                    None => {}
                }
            };
            let Reserved { id, attempt, reservation } = earlier;
            let job =
                queue.jobs.get(&id).within(&parent).await?.ok_or_else(|| queue.no_such_job(&id))?;
            let held = queue.locks.fence_of(reservation.id().handle()).within(&parent).await;
            if !unless_beaten(held)?.is_some_and(|fence| job.value.is_held_by(fence)) {
                let message = "the job that this retry key took is no longer held";
                return Err(Error::new(Code::LeaseLost, message)
                    .with_next_step("To take another job, call again with a new retry key."));
            }
            Ok(ReservedJob {
                payload: decode_payload(&job.value.payload)?,
                id,
                attempt,
                reservation,
            })
        })
    }
}

struct Reserver<'a> {
    queue: &'a RawQueue,
    owner: Option<String>,
    key: Option<Box<str>>,
    arguments: Option<Secret>,
    ttl: Option<Duration>,
}

/// Releases a reservation that nobody will hear of.
struct Unannounced<'a>(&'a RawQueue, Option<Reservation>);

impl Drop for Unannounced<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|reservation| self.0.locks.discard(reservation.id().handle()));
    }
}

impl Reserver<'_> {
    fn call(&self) -> ([&str; 3], WriteOptions) {
        let mut options = WriteOptions::default();
        options.set_retry_key(self.key.as_deref());
        options.arguments = self.arguments.map(Ok);
        (["reserve", self.queue.jobs.name(), self.owner.as_deref().unwrap_or_default()], options)
    }

    async fn earlier_attempt(&self, parent: &Parent) -> Result<Option<Reserved>> {
        if self.key.is_none() {
            return Ok(None);
        }
        // A transaction that fails stores nothing under its key, but gives what is stored there.
        let ((call, options), beaten) = (self.call(), || Err(Error::new(Code::Conflict, "")));
        let recall = self.queue.db.transact_blocking(|_| beaten()).for_call(&call, options);
        unless_beaten(recall.within(parent).await)
    }

    /// Gives the reservation, and whether it is that of an earlier attempt.
    async fn claim(
        &self,
        job: Record<StoredJob>,
        parent: &Parent,
    ) -> Result<Option<(Reserved, bool)>> {
        let (Self { queue, owner, ttl, .. }, Record { id, version, value: mut job }) = (self, job);
        let reserve =
            queue.locks.reserve([Claim::exclusive(queue.key(&id))]).owner(owner).ttl(*ttl);
        let Some(reservation) = unless_beaten(parent.at_once(reserve).await)? else {
            return Ok(None);
        };
        let mut unannounced = Unannounced(queue, Some(reservation.clone()));

        job.start(reservation.fence(), owner.clone());
        let mark = queue.db.transact(async |tx| {
            if tx.get(&queue.jobs, &id).await?.is_none_or(|stored| stored.version != version) {
                return Err(Error::new(Code::Conflict, "the job has changed"));
            }
            queue.save(&tx, &id, &job)?;
            Ok(Reserved { id: id.clone(), attempt: job.attempts, reservation: reservation.clone() })
        });
        let (call, options) = self.call();
        let mark = mark.for_call(&call, options).under(&reservation).with_outcome();
        // With a key, a repeat is given this reservation if the mark lands, so it has to stay.
        unannounced.1.take_if(|_| self.key.is_some());
        let marked = mark.within(parent).await;
        let is_used = match &marked {
            Ok(outcome) => !outcome.is_repeat,
            Err(error) => error.code() == Code::OutcomeUnknown && self.key.is_some(),
        };
        unannounced.1 = (!is_used).then(|| reservation.clone());
        Ok(unless_beaten(marked)?.map(|outcome| (outcome.value, outcome.is_repeat)))
    }
}

impl RawQueue {
    async fn next_that_fits<J: DeserializeOwned + Send>(
        &self,
        taker: &mut Taker<'_>,
        parent: &Parent,
    ) -> Result<(Record<StoredJob>, J)> {
        loop {
            if let Some(job) = taker.next_or_pause(parent).await?
                && let Some(payload) = self.payload_of(&job, parent).await?
            {
                return Ok((job, payload));
            }
        }
    }

    /// Reads a job's payload. If that is not a `J`, it fails the job.
    async fn payload_of<J: DeserializeOwned + Send>(
        &self,
        seen: &Record<StoredJob>,
        parent: &Parent,
    ) -> Result<Option<J>> {
        let misfit = match decode_payload(&seen.value.payload) {
            Ok(payload) => return Ok(Some(payload)),
            Err(error) => error,
        };
        let fail = self.db.transact(async |tx| match tx.get(&self.jobs, &seen.id).await? {
            Some(job) if job.version == seen.version => {
                self.change(&tx, job, |job, _| job.fail_for_good(misfit.report().message.clone()))
                    .await
            }
            _ => Ok(()),
        });
        fail.within(parent).await.map(|()| None)
    }
}

fn decode_payload<J: DeserializeOwned>(payload: &RawValue) -> Result<J> {
    json::decode_as(payload.get(), "the job's payload")
}

/// Turns "somebody else got there first" into `None`.
fn unless_beaten<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.code(), Code::Busy | Code::Conflict | Code::LeaseLost) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
