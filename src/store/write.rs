//! The requests that write, and the options that they share.

use std::time::Duration;

use serde::Serialize;

use super::commit::WriteScope;
use super::idempotency::Retry;
use super::record::{Outcome, Record};
use super::rules::{Expiry, Grants};
use super::view::Address;
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::json::merge::OnConflict;
use crate::report::Version;
use crate::request::{OptionalText, Options, RequestFuture, request, retry_key};
use crate::rt::{Clock, Deadline};
use crate::secret::Secret;

/// The options of a write.
#[derive(Default)]
pub(crate) struct WriteOptions {
    pub(super) if_version: Option<Version>,
    pub(crate) under: Grants,
    retry_key: Option<Result<Box<str>>>,
    pub(crate) owner: Option<Result<Box<str>>>,
    /// Their digest.
    pub(crate) arguments: Option<Result<Secret>>,
    /// Without this, the kind of write decides.
    pub(super) expiry: Option<Expiry>,
    pub(super) on_conflict: OnConflict,
    pub(super) or_insert: Option<Result<String>>,
}

impl WriteOptions {
    pub(crate) fn set_retry_key(&mut self, key: impl OptionalText) {
        self.retry_key = retry_key(key).transpose().or(self.retry_key.take());
    }

    pub(crate) fn set_arguments(&mut self, arguments: &impl Serialize) {
        self.arguments = Some(Self::digest_of(arguments));
    }

    pub(crate) fn digest_of(arguments: &impl Serialize) -> Result<Secret> {
        let unfit = |cause| Error::caused(Code::InvalidInput, "the arguments are not JSON", cause);
        let mut value = serde_json::to_value(arguments).map_err(unfit)?;
        // A map may serialise in another order each time.
        value.sort_all_objects();
        Ok(Secret::digest([&*value.to_string()]))
    }

    /// `call` names the call and its target, so that a retry key cannot recall another's outcome.
    pub(super) fn scope(
        &mut self,
        call: &[&str],
        addresses: Vec<Address>,
        reads: bool,
    ) -> Result<WriteScope> {
        let (key, owner) = (self.retry_key.take().transpose()?, self.owner.take().transpose()?);
        let arguments = self.arguments.take().transpose()?;
        let retry = key.map(|key| {
            let by = owner.iter().flat_map(|owner| ["by", owner]);
            Retry { key: Secret::digest(by.chain(call.iter().copied()).chain([&*key])), arguments }
        });
        Ok(WriteScope { addresses, reads, under: self.under.clone(), retry })
    }
}

/// Gives a write the setters that fence it and tell its repeats from other calls.
///
/// It has the fields `write_options` and `options`, and a method `run` that gives the future of its
/// [`Outcome`].
macro_rules! write_setters {
    (impl[$($generics:tt)*] $request:ty $(where [$($bounds:tt)*])? => $life:lifetime, $output:ty) => {
        impl<$($generics)*> $request $(where $($bounds)*)? {
            /// Writes only if this lease or reservation is still live, or fails with `lease_lost`.
            ///
            /// That is checked in the write's own transaction. It has to be from this database's
            /// [`locks`](crate::Database::locks), and have an exclusive claim. Which key guards
            /// which record is your convention, unless the collection is
            /// [guarded](crate::Collection::guarded_by). Keep the lease until the write has finished.
            ///
            /// Call it again to add another grant. All of them then have to be live.
            pub fn under(mut self, grant: impl $crate::lock::Under) -> Self {
                self.write_options.under.extend(grant.proof().0);
                self
            }

            /// Says whose [retry key](Self::retry_key) this is, so that two agents can pick the same.
            pub fn by(mut self, owner: impl $crate::request::OptionalText) -> Self {
                let owner = $crate::request::label("the owner", owner).transpose();
                self.write_options.owner = owner.or(self.write_options.owner);
                self
            }

            /// Gives the arguments of the tool call that this write is for. If the
            /// [retry key](Self::retry_key) would recall a write that had other arguments, this one
            /// fails with `invalid_input`, instead of passing for a repeat and being lost.
            pub fn arguments(mut self, arguments: &impl serde::Serialize) -> Self {
                self.write_options.set_arguments(arguments);
                self
            }

            /// Has the request give an [`Outcome`](crate::store::Outcome), which also says whether it
            /// was a repeat.
            pub fn with_outcome(mut self) -> $crate::store::WithOutcome<$life, $output>
            where
                Self: $life,
            {
                let options = std::mem::take(&mut self.options);
                $crate::store::WithOutcome::new(options, move |options| {
                    self.options = options;
                    self.run()
                })
            }
        }
    };
}

/// The `retry_key` of a write whose records are known beforehand.
macro_rules! retry_key_setter {
    () => {
        /// Makes the write safe to repeat. For 15 minutes after it succeeds, the same call on the
        /// same record, or for a commit or a batch the same collections, returns the first outcome
        /// and changes nothing, whatever it would have written.
        ///
        /// Of a collection's records over 8 KiB, only the last 256 such writes or 4 MiB are kept
        /// whole. A repeat of an earlier one changes nothing either, but gives the record as it
        /// now is, or `outcome_unknown` if it has been deleted.
        ///
        /// If agents choose the keys, add [`by`](Self::by) and [`arguments`](Self::arguments). An
        /// empty key counts as none.
        pub fn retry_key(mut self, key: impl $crate::request::OptionalText) -> Self {
            self.write_options.set_retry_key(key);
            self
        }
    };
}

pub(super) use retry_key_setter;
pub(crate) use write_setters;

/// A write that gives its [`Outcome`].
///
/// # Cancel safety
///
/// As for the write that it was made from.
///
/// # Examples
///
/// ```
/// let counts = leasehold::Database::memory().collection::<u32>("counts");
/// let insert = || counts.insert("a", &1).retry_key("call-7").with_outcome().wait();
/// assert_eq!((insert()?.is_repeat, insert()?.is_repeat), (false, true));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct WithOutcome<'a, T> {
    options: Options,
    body: Box<dyn FnOnce(Options) -> RequestFuture<'a, Outcome<T>> + Send + 'a>,
}

request!(impl['a, T] WithOutcome<'a, T> => 'a, Outcome<T>);

impl<'a, T> WithOutcome<'a, T> {
    pub(crate) fn new(
        options: Options,
        body: impl FnOnce(Options) -> RequestFuture<'a, Outcome<T>> + Send + 'a,
    ) -> Self {
        Self { options, body: Box::new(body) }
    }

    fn start(self) -> RequestFuture<'a, Outcome<T>> {
        (self.body)(self.options)
    }
}

/// Starts a write, for its value alone or for its whole outcome.
trait Body<'a, T>: Send {
    fn value(
        self: Box<Self>,
        write_options: WriteOptions,
        deadline: Deadline,
    ) -> RequestFuture<'a, T>;

    fn outcome(
        self: Box<Self>,
        write_options: WriteOptions,
        deadline: Deadline,
    ) -> RequestFuture<'a, Outcome<T>>;
}

impl<'a, T, B, F> Body<'a, T> for B
where
    B: FnOnce(WriteOptions, Deadline) -> F + Send,
    F: Future<Output = Result<Outcome<T>>> + Send + 'a,
{
    fn value(
        self: Box<Self>,
        write_options: WriteOptions,
        deadline: Deadline,
    ) -> RequestFuture<'a, T> {
        let outcome = self(write_options, deadline);
        RequestFuture::new(async move { Ok(outcome.await?.value) })
    }

    fn outcome(
        self: Box<Self>,
        write_options: WriteOptions,
        deadline: Deadline,
    ) -> RequestFuture<'a, Outcome<T>> {
        RequestFuture::new(self(write_options, deadline))
    }
}

/// Declares a request that has a write's options, and a body to run with them.
macro_rules! write_request {
    ($(#[$docs:meta])* $name:ident<$($generic:tt),+> => $life:lifetime, $output:ty) => {
        $(#[$docs])*
        ///
        /// # Cancel safety
        ///
        /// Dropped while it is queued, the write is withdrawn. Once started it runs to the end, and
        /// lands before this process's later writes. A [retry key](Self::retry_key) tells which.
        #[must_use = "a request does nothing until `.await` or `.wait()`"]
        pub struct $name<$($generic),+> {
            clock: Clock,
            write_options: WriteOptions,
            options: Options,
            body: Box<dyn Body<$life, $output> + $life>,
        }

        impl<$($generic),+> $name<$($generic),+> {
            pub(super) fn new<F>(clock: &Clock, body: impl FnOnce(WriteOptions, Deadline) -> F + Send + $life) -> Self
            where
                F: Future<Output = Result<Outcome<$output>>> + Send + $life,
            {
                let (write_options, options) = Default::default();
                Self { clock: clock.clone(), write_options, options, body: Box::new(body) }
            }

            /// Writes only if the record, or for a commit the collection, is at this version, or
            /// fails with `conflict`. An absent record is at [`Version::ZERO`].
            pub fn if_version(mut self, version: impl Into<Option<Version>>) -> Self {
                self.write_options.if_version = version.into().or(self.write_options.if_version);
                self
            }

            /// Has what is written expire this long after the commit, by the database's clock.
            ///
            /// From then on the record is absent to every read, index and count. Soon after, it is
            /// deleted, as the change feed shows.
            ///
            /// Without this, an insert or a put makes a record that never expires, and an update or
            /// a merge leaves its expiry as it is. `Duration::MAX` takes an expiry away.
            pub fn expires_in(mut self, life: impl Into<Option<Duration>>) -> Self {
                self.write_options.expiry = life.into().map(Expiry::After).or(self.write_options.expiry);
                self
            }

            retry_key_setter!();

            fn start(self) -> RequestFuture<$life, $output> {
                self.body.value(self.write_options, self.options.start(&self.clock))
            }

            fn run(self) -> RequestFuture<$life, Outcome<$output>> {
                self.body.outcome(self.write_options, self.options.start(&self.clock))
            }
        }

        write_setters!(impl[$($generic),+] $name<$($generic),+> => $life, $output);
        request!(impl[$($generic),+] $name<$($generic),+> => $life, $output);
    };
}

write_request! {
    /// A request to insert, put or delete a record.
    ///
    /// # Examples
    ///
    /// ```
    /// use leasehold::{Code, Database};
    ///
    /// let counts = Database::memory().collection::<u32>("counts");
    /// let first = counts.put("a", &1).wait()?;
    /// counts.put("a", &2).if_version(first.version).wait()?;
    ///
    /// let late = counts.put("a", &3).if_version(first.version).wait();
    /// assert_eq!(late.unwrap_err().code(), Code::Conflict);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    Write<T> => 'static, T
}

write_request! {
    /// A request to change a record with a closure.
    ///
    /// # Examples
    ///
    /// ```
    /// let counts = leasehold::Database::memory().collection::<u32>("counts");
    /// let vote = || counts.update("a", |count| *count += 1).or_insert(&0).retry_key("call-7");
    /// vote().wait()?;
    /// assert_eq!(vote().wait()?.value, 1);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    Update<'a, T> => 'a, Record<T>
}

write_request! {
    /// A request to merge a record, or a working copy, with what is stored.
    ///
    /// # Examples
    ///
    /// ```
    /// use leasehold::{Database, OnConflict};
    ///
    /// let titles = Database::memory().collection::<String>("titles");
    /// let base = titles.insert("a", &"draft".into()).wait()?;
    /// titles.put("a", &"theirs".into()).wait()?;
    ///
    /// let merged = titles.merge(&base, &"mine".into()).on_conflict(OnConflict::PreferMine).wait()?;
    /// assert_eq!(merged.record.value, "mine");
    /// assert_eq!(merged.overridden[0].current, Some("theirs".into()));
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    Merge<T> => 'static, T
}

impl<T: Serialize + serde::de::DeserializeOwned> Update<'_, T> {
    /// Runs the closure on this value if there is no record, instead of failing with `not_found`.
    pub fn or_insert(mut self, value: &T) -> Self {
        self.write_options.or_insert = Some(json::encode(value, RECORD_BYTES));
        self
    }
}

impl<T> Merge<T> {
    /// Prefers one side where both have changed the same place, instead of failing with `conflict`.
    pub fn on_conflict(mut self, on_conflict: impl Into<Option<OnConflict>>) -> Self {
        self.write_options.on_conflict =
            on_conflict.into().unwrap_or(self.write_options.on_conflict);
        self
    }
}

impl<'a, T: Send + 'a> RequestFuture<'a, Outcome<T>> {
    pub(crate) fn value(self) -> RequestFuture<'a, T> {
        RequestFuture::new(async move { Ok(self.await?.value) })
    }
}
