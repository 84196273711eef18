//! The request that runs a transaction's closure until one of its attempts commits.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Transaction;
use super::attempt::{Attempt, AttemptState, Phase};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::key::Key;
use crate::request::{OptionalText, Options, RequestFuture, request};
use crate::store::commit::{Tries, WriteScope};
use crate::store::engine::Store;
use crate::store::idempotency::WriteOutcome;
use crate::store::record::Outcome;
use crate::store::rules::Plan;
use crate::store::turns::{keys_of_collections, keys_of_records};
use crate::store::write::{WriteOptions, write_setters};

type Closure<'a, T> = Box<dyn FnMut(Transaction) -> BoxFuture<'a, Result<T>> + Send + 'a>;

/// A request to run a [`Transaction`], from [`Database::transact`](crate::Database::transact).
///
/// Its deadline covers all its attempts, and ends a closure that is waiting for something else.
///
/// # Cancel safety
///
/// As for a single [`Write`](crate::store::Write): all of it is withdrawn, or all of it lands.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// let tickets = db.collection::<String>("tickets");
/// let open_ticket = || {
///     let request = db.transact_blocking(|tx| {
///         let id = format!("t{}", tx.list(&tickets).wait()?.len() + 1);
///         tx.insert(&tickets, &id, &"Fix the parser".into())?;
///         Ok(id)
///     });
///     request.by("agent-7").retry_key("call-1").with_outcome().wait()
/// };
/// let (first, second) = (open_ticket()?, open_ticket()?);
/// assert_eq!((second.value, second.is_repeat), (first.value, true));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Transact<'a, T> {
    store: Arc<Store>,
    closure: Closure<'a, T>,
    /// Comes with a retry key, which is the only thing that needs the result to serialise.
    codec: Option<Codec<T>>,
    /// What its retry key is scoped to, besides being a transaction's.
    call: Vec<String>,
    write_options: WriteOptions,
    options: Options,
}

struct Codec<T> {
    encode: fn(&T) -> Result<String>,
    decode: fn(&str) -> Result<T>,
}

impl<T: Serialize + DeserializeOwned> Codec<T> {
    fn new() -> Self {
        fn reused(_: serde_json::Error) -> Error {
            Error::new(Code::InvalidInput, "the retry key has been used for a different call")
        }
        Self {
            encode: |result| json::encode(result, RECORD_BYTES),
            decode: |text| serde_json::from_str(text).map_err(reused),
        }
    }
}

write_setters!(impl['a, T] Transact<'a, T> where [T: Send + 'a] => 'a, T);
request!(impl['a, T] Transact<'a, T> where [T: Send + 'a] => 'a, T);

impl<'a, T: Send + 'a> Transact<'a, T> {
    pub(crate) fn new<F: Future<Output = Result<T>> + Send + 'a>(
        store: Arc<Store>,
        mut closure: impl FnMut(Transaction) -> F + Send + 'a,
    ) -> Self {
        let closure: Closure<'a, T> = Box::new(move |transaction| Box::pin(closure(transaction)));
        let (write_options, options) = Default::default();
        Self { store, closure, codec: None, call: Vec::new(), write_options, options }
    }

    /// Makes the transaction safe to repeat. For 15 minutes after it commits, another with this key
    /// changes nothing, and gives the first one's result. That holds whatever either reads or writes.
    ///
    /// All the transactions of a database share their keys, so add [`by`](Self::by) and
    /// [`arguments`](Self::arguments) if agents choose them. An empty key counts as none.
    ///
    /// A result over 8 KiB may be dropped before the 15 minutes are over, as a large record's is. A
    /// repeat then still changes nothing, and fails with `outcome_unknown`.
    pub fn retry_key(mut self, key: impl OptionalText) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        self.write_options.set_retry_key(key);
        Self { codec: Some(Codec::new()), ..self }
    }

    /// Gives the transaction the options of a layer's request, whose retry key is scoped to `call`.
    pub(crate) fn for_call(self, call: &[&str], write_options: WriteOptions) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        let call = call.iter().map(|&part| part.to_owned()).collect();
        Self { call, write_options, codec: Some(Codec::new()), ..self }
    }

    fn start(self) -> RequestFuture<'a, T> {
        self.run().value()
    }

    fn run(self) -> RequestFuture<'a, Outcome<T>> {
        let Self { store, mut closure, codec, call, mut write_options, options } = self;
        let mut deadline = options.start(store.locks.clock());
        RequestFuture::new(async move {
            let call: Vec<_> =
                ["transact"].into_iter().chain(call.iter().map(String::as_str)).collect();
            let WriteScope { under, retry, .. } = write_options.scope(&call, Vec::new(), false)?;
            let codec = codec.filter(|_| retry.is_some());
            let mut tries = Tries::open_ended(&store, retry);
            let mut collections = BTreeSet::new();
            loop {
                tries.begin(&mut deadline).await?;
                let attempt = Arc::new(Attempt::new(Arc::clone(&store), deadline.for_task()));
                let ran = deadline.race_io(closure(Transaction(Arc::clone(&attempt)))).await;
                let mut state = attempt.end();
                let result = ran.map_err(|why| why.waiting_for("the transaction's closure"))?;
                tries.contend_for(turn_keys(&state, &mut collections, tries.has_turn()));
                if state.phase == Phase::Overtaken {
                    tries.lose(&mut deadline).await?;
                    continue;
                }
                tries.under = under.iter().chain(&state.under).copied().collect();
                // All that it has read held at its last read, which is then when it took place.
                if tries.under.is_empty() && retry.is_none() && state.writes.edit_count() == 0 {
                    return result.map(|value| Outcome { value, is_repeat: false });
                }

                let ending = std::mem::take(&mut state.ending);
                let (value, plan) = match result {
                    Ok(value) => {
                        let text = codec.as_ref().map(|codec| (codec.encode)(&value)).transpose();
                        (Some(value), text.map(|text| plan(state, text)))
                    }
                    Err(error) => (None, Err(error)),
                };
                let Some(outcome) = tries.finish(plan, &mut deadline).await? else { continue };
                let is_repeat = outcome.is_repeat;
                if !is_repeat {
                    ending.into_iter().for_each(|grant| store.locks.discard(grant));
                }
                let value = match (value.filter(|_| !is_repeat), codec.zip(outcome.value)) {
                    (Some(value), _) => value,
                    (None, Some((codec, text))) => (codec.decode)(&text)?,
                    (None, None) => return Err(result_is_gone()),
                };
                return Ok(Outcome { value, is_repeat });
            }
        })
    }
}

fn plan(state: AttemptState, result: Option<String>) -> Plan {
    // What was read comes first, so that a write is refused only on the strength of reads that hold.
    let (mut edits, spans) = state.reads.conditions();
    edits.append(&mut state.writes.into_edits());
    let outcome = WriteOutcome { value: result, ..WriteOutcome::default() };
    Plan { edits, spans, outcome, ..Plan::default() }
}

/// The keys of the turn that the next attempt would need. The next may touch other records than this
/// one. So if even a turn has not seen it through, it asks for every collection that any attempt used.
fn turn_keys(
    state: &AttemptState,
    collections: &mut BTreeSet<Arc<str>>,
    had_turn: bool,
) -> Vec<Key> {
    let written = || state.writes.addresses();
    collections
        .extend(state.reads.collections().chain(written().map(|at| &at.collection)).cloned());
    match state.reads.few_records().filter(|_| !had_turn) {
        Some(read) => keys_of_records(read.iter().chain(&state.wanted).chain(written())),
        None => keys_of_collections(collections.iter()),
    }
}

fn result_is_gone() -> Error {
    let message = "an earlier attempt committed this transaction, but its result has not been kept";
    Error::new(Code::OutcomeUnknown, message)
        .with_next_step("Do not make the call again. Read the records to see how they stand.")
}
