//! The requests that change files.

use std::sync::Arc;

use super::contents::Sha256;
use super::operation::{ChangeSettings, FilesInner, Operation};
use super::path::UserPath;
use crate::error::Result;
use crate::lock::Under;
use crate::request::{OptionalText, Options, RequestFuture, label, request};

/// The part of a request that every kind of change has.
struct ChangeBuilder {
    inner: Arc<FilesInner>,
    /// The first input that is refused replaces the settings.
    settings: Result<ChangeSettings>,
}

impl ChangeBuilder {
    fn new(inner: &Arc<FilesInner>, purpose: &str) -> Self {
        let settings = ChangeSettings { purpose: Some(purpose.into()), ..Default::default() };
        Self { inner: Arc::clone(inner), settings: Ok(settings) }
    }

    /// Applies an input, unless it is `None` or has been refused.
    fn set<T>(&mut self, input: Result<Option<T>>, apply: fn(&mut ChangeSettings, T)) {
        match (&mut self.settings, input) {
            (Ok(settings), Ok(Some(input))) => apply(settings, input),
            (Ok(_), Err(error)) => self.settings = Err(error),
            _ => {}
        }
    }

    fn start<'a, T, F: Future<Output = Result<T>> + Send + 'a>(
        self,
        options: Options,
        body: impl FnOnce(Operation) -> F,
    ) -> RequestFuture<'a, T> {
        let Self { inner, settings } = self;
        let deadline = options.start(inner.locks.clock());
        let operation = |settings| Operation { inner: Arc::clone(&inner), settings, deadline };
        match settings.map(operation).map(body) {
            Ok(body) => RequestFuture::new(async move {
                let outcome = body.await;
                inner.count_change(&outcome);
                outcome
            }),
            Err(error) => RequestFuture::ready(Err(error)),
        }
    }
}

/// Gives a request with a field `builder: ChangeBuilder` the setters for it.
macro_rules! setters {
    () => {
        /// Makes the change only if the file has this hash. If it has another, or is gone, the
        /// change fails with `conflict`.
        pub fn if_sha256(mut self, expected: impl Into<Option<Sha256>>) -> Self {
            self.builder.set(Ok(expected.into()), |it, expected| it.expected = Some(expected));
            self
        }

        /// Makes the change under a lease or a reservation, instead of taking a lease for it.
        ///
        /// That has to be from the same lock manager, and to claim the [key](super::Files::key) of
        /// each path exclusively, or a folder above it. If this is called more than once, every
        /// grant has to be live, and each path has to be claimed by one of them.
        pub fn under(mut self, grant: impl Under) -> Self {
            self.builder.set(Ok(Some(grant.proof())), |it, proof| it.grants.extend(proof.0));
            self
        }

        /// Names who is making the change, on the lease that it takes.
        pub fn owner(mut self, owner: impl OptionalText) -> Self {
            self.builder.set(label("the owner", owner), |it, owner| it.owner = Some(owner));
            self
        }

        /// Says what the change is for, on the lease that it takes. The default names the call,
        /// such as "edit the file".
        pub fn purpose(mut self, purpose: impl OptionalText) -> Self {
            self.builder.set(label("the purpose", purpose), |it, text| it.purpose = Some(text));
            self
        }
    };
}

/// A request to write, append to, edit, merge into or remove a file.
///
/// # Errors
///
/// - `busy` if its lease is not granted in time, naming who is in the way.
/// - `lease_lost` if the lease ends before the change commits.
/// - `conflict` if the file does not have the expected hash, or if what the change had read was
///   changed meanwhile by somebody without the lease.
/// - `invalid_input` if the grant that it is [`under`](Self::under) does not cover the path, or the
///   file is read-only.
/// - `storage` if the disk fails or is full.
/// - Those of any [path](super#paths).
///
/// After each of these the file is as it was. After `outcome_unknown` it is whole, but may be old
/// or new: read it to see.
///
/// # Cancel safety
///
/// If it is dropped before the rename that commits it, the change is withdrawn. Otherwise it is
/// seen through, and nobody is granted the path until it has landed.
///
/// # Examples
///
/// ```
/// # use leasehold::{Code, Files, LockManager};
/// # let root = tempfile::tempdir()?;
/// # let files = Files::open(&root, &LockManager::new()).wait()?;
/// let first = files.write("plan.md", "one").owner("ada").wait()?;
/// files.write("plan.md", "two").if_sha256(first).wait()?;
///
/// let stale = files.write("plan.md", "three").if_sha256(first).wait().unwrap_err();
/// assert_eq!(stale.code(), Code::Conflict);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Change<'a, T> {
    builder: ChangeBuilder,
    body: Box<dyn FnOnce(Operation) -> RequestFuture<'a, T> + Send + 'a>,
    options: Options,
}

request!(impl['a, T: Send + 'a] Change<'a, T> => 'a, T);

impl<'a, T: Send + 'a> Change<'a, T> {
    pub(super) fn new<F: Future<Output = Result<T>> + Send + 'a>(
        inner: &Arc<FilesInner>,
        purpose: &str,
        body: impl FnOnce(Operation) -> F + Send + 'a,
    ) -> Self {
        Self {
            builder: ChangeBuilder::new(inner, purpose),
            body: Box::new(|operation| RequestFuture::new(body(operation))),
            options: Options::default(),
        }
    }

    setters!();

    fn start(self) -> RequestFuture<'a, T> {
        self.builder.start(self.options, self.body)
    }
}

/// A request to move a file. Its [`if_sha256`](Self::if_sha256) is about the file that moves.
///
/// # Errors
///
/// `already_exists` if the new path is taken and its hash was not [given](Self::replacing).
/// `not_found` if there is no file to move. `storage` if the paths are on different file systems.
/// Otherwise as for a [`Change`].
///
/// # Cancel safety
///
/// As for a [`Change`]: the file is moved or it is not.
///
/// # Examples
///
/// ```
/// # use leasehold::{Code, Files, LockManager};
/// # let root = tempfile::tempdir()?;
/// # let files = Files::open(&root, &LockManager::new()).wait()?;
/// files.write("draft.md", "new").wait()?;
/// let old = files.write("plan.md", "old").wait()?;
///
/// let taken = files.rename("draft.md", "plan.md").wait().unwrap_err();
/// assert_eq!(taken.code(), Code::AlreadyExists);
/// files.rename("draft.md", "plan.md").replacing(old).wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Rename {
    builder: ChangeBuilder,
    paths: [Result<UserPath>; 2],
    replacing: Option<Sha256>,
    options: Options,
}

request!(impl[] Rename => 'static, ());

impl Rename {
    pub(super) fn new(inner: &Arc<FilesInner>, paths: [Result<UserPath>; 2]) -> Self {
        let builder = ChangeBuilder::new(inner, "move the file");
        Self { builder, paths, replacing: None, options: Options::default() }
    }

    setters!();

    /// Replaces the file at the new path if it has this hash. If it has another, or is gone, the
    /// move fails with `conflict`.
    pub fn replacing(mut self, sha256: impl Into<Option<Sha256>>) -> Self {
        self.replacing = sha256.into().or(self.replacing);
        self
    }

    fn start(self) -> RequestFuture<'static, ()> {
        let Self { builder, paths: [from, to], replacing, options } = self;
        builder
            .start(options, async move |operation| operation.rename([from?, to?], replacing).await)
    }
}
