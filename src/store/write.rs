//! The requests that write, and the options that they share.

use super::engine::WriteScope;
use super::record::Record;
use super::rules::Grants;
use super::view::Address;
use crate::bounds::RECORD_BYTES;
use crate::error::Result;
use crate::json;
use crate::json::merge::OnConflict;
use crate::report::Version;
use crate::request::{Options, RequestFuture, request};
use crate::rt::{Clock, Deadline};
use crate::secret::Secret;

/// The options of a write.
#[derive(Default)]
pub(super) struct WriteOptions {
    pub(super) if_version: Option<Version>,
    pub(super) under: Grants,
    pub(super) retry_key: Option<Result<Box<str>>>,
    pub(super) on_conflict: OnConflict,
    pub(super) or_insert: Option<Result<String>>,
}

impl WriteOptions {
    /// `call` names the call and its target, so that a retry key cannot recall another's outcome.
    pub(super) fn scope(
        &mut self,
        call: &[&str],
        addresses: Vec<Address>,
        reads: bool,
    ) -> Result<WriteScope> {
        let key = self.retry_key.take().transpose()?;
        let retry = key.map(|key| Secret::digest(call.iter().copied().chain([&*key])));
        Ok(WriteScope { addresses, reads, under: self.under.clone(), retry })
    }
}

/// Gives a request with a field `write_options: WriteOptions` the setters that fence it and make it repeatable.
macro_rules! write_setters {
    (impl[$($generics:tt)*] $request:ty) => {
        impl<$($generics)*> $request {
            /// Writes only if this lease or reservation is still live, or fails with `lease_lost`.
            ///
            /// That is checked in the write's own transaction. It has to be from this database's
            /// [`locks`](crate::Database::locks), and have an exclusive claim. Which key guards
            /// which record is your convention. Keep the lease until the write has finished.
            ///
            /// Call it again to add another grant. All of them then have to be live.
            pub fn under(mut self, grant: impl $crate::lock::Under) -> Self {
                self.write_options.under.extend(grant.proof().0);
                self
            }

            /// Makes the write safe to repeat. For 15 minutes after it succeeds, the same call on the
            /// same record, or for a commit or a batch the same collections, returns the first outcome
            /// and changes nothing, whatever it would have written.
            ///
            /// Of a collection's records over 8 KiB, only the last 256 such writes or 4 MiB are kept
            /// whole. A repeat of an earlier one changes nothing either, but gives the record as it
            /// now is, or `outcome_unknown` if it has been deleted.
            ///
            /// Give each call a key that no other agent would pick. An empty one counts as none.
            pub fn retry_key(mut self, key: impl $crate::request::OptionalText) -> Self {
                let key = $crate::request::retry_key(key).transpose();
                self.write_options.retry_key = key.or(self.write_options.retry_key);
                self
            }
        }
    };
}

pub(super) use write_setters;

type Body<'a, T> = Box<dyn FnOnce(WriteOptions, Options) -> RequestFuture<'a, T> + Send + 'a>;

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
            write_options: WriteOptions,
            options: Options,
            body: Body<$life, $output>,
        }

        impl<$($generic),+> $name<$($generic),+> {
            pub(super) fn new<F>(clock: &Clock, body: impl FnOnce(WriteOptions, Deadline) -> F + Send + $life) -> Self
            where
                F: Future<Output = Result<$output>> + Send + $life,
            {
                let clock = clock.clone();
                let body = move |write_options, options: Options| RequestFuture::new(body(write_options, options.start(&clock)));
                Self { write_options: WriteOptions::default(), options: Options::default(), body: Box::new(body) }
            }

            /// Writes only if the record, or for a commit the collection, is at this version, or
            /// fails with `conflict`. An absent record is at [`Version::ZERO`].
            pub fn if_version(mut self, version: impl Into<Option<Version>>) -> Self {
                self.write_options.if_version = version.into().or(self.write_options.if_version);
                self
            }

            fn start(self) -> RequestFuture<$life, $output> {
                (self.body)(self.write_options, self.options)
            }
        }

        write_setters!(impl[$($generic),+] $name<$($generic),+>);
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

impl<T: serde::Serialize + serde::de::DeserializeOwned> Update<'_, T> {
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
