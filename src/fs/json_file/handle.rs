//! The public handle of a document.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::draft::Draft;
use super::requests::{Commit, Update};
use super::storage::{DocumentPath, FILE};
use crate::error::Result;
use crate::fs::atomic::look_up;
use crate::fs::json_text::Syntax;
use crate::request::Request;
use crate::rt::Clock;

/// A handle to a JSON document of type `T`. It is cheap to open and to clone, and caches nothing.
///
/// The [module's page](super) describes the file and how it is shared.
///
/// # Examples
///
/// ```
/// use std::collections::BTreeMap;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("votes.json");
/// let votes = leasehold::JsonFile::<BTreeMap<String, u32>>::open(path);
/// votes.update(|votes| *votes.entry("tabs".into()).or_default() += 1).wait()?;
/// assert_eq!(votes.read().wait()?["tabs"], 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct JsonFile<T> {
    document: Arc<DocumentPath>,
    clock: Clock,
    holds: PhantomData<fn() -> T>,
}

/// Opens a [`JsonFile`] with other than the default settings.
///
/// # Examples
///
/// ```
/// use leasehold::{Clock, JsonFile};
///
/// let doc = JsonFile::<Vec<String>>::builder("notes.json").clock(Clock::manual()).open();
/// assert!(doc.path().ends_with("notes.json"));
/// ```
#[must_use]
pub struct JsonFileBuilder<T>(JsonFile<T>);

impl<T> JsonFileBuilder<T> {
    /// Sets the clock that deadlines follow.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.0.clock = clock.into().unwrap_or(self.0.clock);
        self
    }

    /// Keeps the file as [JSON Lines](super#json-lines): `T` is a list, with an item on each line.
    ///
    /// # Examples
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("log.jsonl");
    /// let log = leasehold::JsonFile::<Vec<String>>::builder(&path).json_lines().open();
    /// log.update(|log| log.extend(["one".into(), "two".into()])).wait()?;
    /// assert_eq!(std::fs::read_to_string(&path)?, "\"one\"\n\"two\"\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn json_lines(mut self) -> Self {
        self.document().syntax = Syntax::JsonLines;
        self
    }

    /// Has [merges](crate::OnConflict) tell the items of every array apart by this field.
    ///
    /// If this is called more than once, an item's id is the first of those fields that it has as a
    /// string or a number. After them all comes `id`.
    ///
    /// An array may also have objects with no id among the others. Each of those is known by its whole
    /// value, so both sides may add and remove them. If both change the same one, the array conflicts.
    ///
    /// # Examples
    ///
    /// ```
    /// use serde_json::Value;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("people.json");
    /// std::fs::write(&path, r#"[{"name": "ada", "age": 36}, {"name": "bob", "age": 7}]"#)?;
    /// let people = leasehold::JsonFile::<Vec<Value>>::builder(&path).id_field("name").open();
    ///
    /// let mut draft = people.checkout().wait()?;
    /// draft[1]["age"] = 8.into();
    /// people.update(|people| people.remove(0)).wait()?;
    /// people.commit(&draft).wait()?;
    /// assert_eq!(std::fs::read_to_string(&path)?, r#"[{"name": "bob", "age": 8}]"#);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn id_field(mut self, field: impl AsRef<str>) -> Self {
        self.document().ids.push(field.as_ref());
        self
    }

    fn document(&mut self) -> &mut DocumentPath {
        Arc::get_mut(&mut self.0.document).expect("a builder's handle has no clone")
    }

    /// Makes the handle. This does not touch the disk.
    pub fn open(self) -> JsonFile<T> {
        self.0
    }
}

impl<T> JsonFile<T> {
    /// Makes a handle without touching the disk. A relative path starts at the present directory.
    pub fn open(path: impl AsRef<Path>) -> Self {
        let document = Arc::new(DocumentPath::new(path.as_ref()));
        Self { document, clock: Clock::system(), holds: PhantomData }
    }

    /// Like [`open`](Self::open), with settings.
    pub fn builder(path: impl AsRef<Path>) -> JsonFileBuilder<T> {
        JsonFileBuilder(Self::open(path))
    }

    /// The path that it was opened with, made absolute.
    pub fn path(&self) -> &Path {
        self.document.path()
    }
}

impl<T: Serialize + DeserializeOwned + Default + Send + 'static> JsonFile<T> {
    /// Reads the document as it is now. This waits for no writer.
    ///
    /// # Errors
    ///
    /// `corrupt`, `limit_exceeded` or `storage` if the file cannot be read as a `T`, and
    /// `invalid_input` if the path names something other than a file.
    pub fn read(&self) -> Request<T> {
        self.reading(|bytes, document| document.value(document.text(bytes)?.as_ref()))
    }

    /// Reads a working copy, to change at leisure and [`commit`](Self::commit).
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read).
    pub fn checkout(&self) -> Request<Draft<T>> {
        self.reading(Draft::decode)
    }

    /// Merges what was changed in a working copy into the file.
    ///
    /// The draft can be edited further, and its next commit sends only what is new. It does not take
    /// in others' changes: for those, check out again.
    ///
    /// # Errors
    ///
    /// Those of a [`Commit`].
    pub fn commit(&self, draft: &Draft<T>) -> Commit<T> {
        Commit::new(Arc::clone(&self.document), self.clock.clone(), draft)
    }

    /// Changes the document in one step, and returns what `change` returns.
    ///
    /// `change` runs once, on the caller, while other writers wait. Keep it short, and do not
    /// change the same file from inside it: that call would time out.
    ///
    /// # Errors
    ///
    /// Those of an [`Update`].
    pub fn update<'a, R: Send + 'a>(
        &self,
        change: impl FnOnce(&mut T) -> R + Send + 'a,
    ) -> Update<'a, T, R> {
        self.try_update(|value| Ok(change(value)))
    }

    /// Like [`update`](Self::update), but if `change` fails, nothing is written.
    ///
    /// # Errors
    ///
    /// The error of `change`, and those of [`update`](Self::update).
    pub fn try_update<'a, R: Send + 'a>(
        &self,
        change: impl FnOnce(&mut T) -> Result<R> + Send + 'a,
    ) -> Update<'a, T, R> {
        Update::new(Arc::clone(&self.document), self.clock.clone(), Box::new(change))
    }

    fn reading<R: Send + 'static>(
        &self,
        decode: impl Fn(Option<Vec<u8>>, &Arc<DocumentPath>) -> Result<R> + Send + 'static,
    ) -> Request<R> {
        let document = Arc::clone(&self.document);
        Request::new(&self.clock, async move |mut deadline| {
            let place = Arc::clone(&document);
            let read = move |limit: &_| decode(document.bytes(limit)?, &document);
            look_up(place.path(), &mut deadline, FILE, read).await
        })
    }
}

impl<T> Clone for JsonFile<T> {
    fn clone(&self) -> Self {
        Self { document: Arc::clone(&self.document), clock: self.clock.clone(), holds: PhantomData }
    }
}

impl<T> fmt::Debug for JsonFile<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonFile").field("path", &self.path()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for JsonFileBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JsonFileBuilder").field(&self.0).finish()
    }
}
