//! Writes compact JSON, and stops at the first byte or level past the limits.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;

use super::inspect::Inspected;
use super::{Json, VALUE, compact};
use crate::bounds::{Bound, JSON_DEPTH};
use crate::error::{Code, Error, Result};

/// What a value's type says about an array or an object, and its JSON does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hint {
    /// The array is a set.
    pub(crate) set: bool,
    /// The object's one key names a variant of an enum.
    pub(crate) variant: bool,
    /// It is a collection that is a struct's field, so where it is left out it is empty.
    pub(crate) field: bool,
}

/// A value's compact text, with the hints that its type gave.
pub(crate) struct View {
    pub(crate) text: String,
    /// By offset in the text, in order.
    hints: Vec<(u32, Hint)>,
}

impl View {
    pub(crate) fn of<T: Serialize>(value: &T, bound: Bound) -> Result<Self> {
        let encoder = Encoder { hints: Some(RefCell::default()), ..Encoder::new(bound) };
        let text = encoder.run(value)?;
        Ok(Self { text, hints: encoder.hints.unwrap_or_default().into_inner() })
    }

    pub(crate) fn json(&self) -> Json<'_> {
        Json::trusted(&self.text)
    }

    /// The hint for `part`, if it is a part of this view and has one.
    pub(crate) fn hint(&self, part: Json<'_>) -> Option<Hint> {
        let offset = part.offset_in(&self.text)?;
        let found = self.hints.binary_search_by_key(&offset, |&(at, _)| at as usize);
        found.ok().map(|at| self.hints[at].1)
    }
}

pub(super) fn write<T: Serialize>(value: &T, bound: Bound) -> Result<String> {
    Encoder::new(bound).run(value)
}

/// The state that the serializer, its formatter and its writer share.
pub(super) struct Encoder {
    bound: Bound,
    written: Cell<usize>,
    depth: Cell<usize>,
    /// The limit that was passed. serde's own errors can carry only text.
    refusal: Cell<Option<Error>>,
    /// The hint for the array or object that opens next.
    next: Cell<Hint>,
    hints: Option<RefCell<Vec<(u32, Hint)>>>,
}

impl Encoder {
    fn new(bound: Bound) -> Self {
        let (written, depth, refusal, next) = Default::default();
        Self { bound, written, depth, refusal, next, hints: None }
    }

    fn run<T: Serialize>(&self, value: &T) -> Result<String> {
        let mut bytes = Vec::with_capacity(128);
        let sink = Sink { encoder: self, bytes: &mut bytes };
        let mut serializer = serde_json::Serializer::with_formatter(sink, self);
        let outcome = Inspected::root(value, self).serialize(&mut serializer);
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        let unfit = |cause| Error::caused(Code::InvalidInput, "the value is not JSON", cause);
        outcome.map_err(unfit)?;
        if bytes.len() > 4096 {
            bytes.shrink_to_fit();
        }
        Ok(String::from_utf8(bytes).expect("serde_json writes UTF-8"))
    }

    pub(super) fn hint(&self, hint: Hint) {
        self.next.set(hint);
    }

    /// Writes the items of the array that opens next, each apart, and sorts them.
    pub(super) fn sorted(
        &self,
        items: impl IntoIterator<Item: Serialize>,
    ) -> io::Result<Vec<Box<RawValue>>> {
        let apart = Self::new(self.bound);
        apart.written.set(self.written.get());
        apart.depth.set(self.depth.get() + 1);
        self.keep(JSON_DEPTH.check(VALUE, apart.depth.get()))?;
        let mut texts = Vec::new();
        for item in items {
            texts.push(RawValue::from_string(self.keep(apart.run(&item))?)?);
        }
        // Of two whole numbers, the shorter is the smaller.
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        texts.sort_unstable_by(|a, b| (digits(a.get()), a.get()).cmp(&(digits(b.get()), b.get())));
        Ok(texts)
    }

    /// Refuses a size that is past the limit.
    #[inline]
    pub(super) fn admit(&self, bytes: usize) -> io::Result<()> {
        self.keep(self.bound.check(VALUE, bytes))
    }

    /// Keeps a refusal for the caller, and gives serde an error to stop with.
    pub(super) fn keep<T>(&self, outcome: Result<T>) -> io::Result<T> {
        outcome.map_err(|refusal| {
            self.refusal.set(Some(refusal));
            io::ErrorKind::InvalidInput.into()
        })
    }

    fn open(&self, writer: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth.set(self.depth.get() + 1);
        self.keep(JSON_DEPTH.check(VALUE, self.depth.get()))?;
        let hint = self.next.take();
        if let Some(hints) = self.hints.as_ref().filter(|_| hint != Hint::default()) {
            hints.borrow_mut().push((self.written.get() as u32, hint));
        }
        writer.write_all(bracket)
    }

    fn close(&self, writer: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth.set(self.depth.get() - 1);
        writer.write_all(bracket)
    }
}

impl Formatter for &Encoder {
    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }

    fn write_raw_fragment<W: Write + ?Sized>(&mut self, to: &mut W, raw: &str) -> io::Result<()> {
        to.write_all(self.keep(compact(raw, self.depth.get()))?.as_bytes())
    }
}

struct Sink<'a> {
    encoder: &'a Encoder,
    bytes: &'a mut Vec<u8>,
}

impl Write for Sink<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let written = self.encoder.written.get() + bytes.len();
        self.encoder.admit(written)?;
        self.encoder.written.set(written);
        let len = self.bytes.len() + bytes.len();
        // Doubling a large buffer would be most of a merge's peak memory.
        if len > self.bytes.capacity() && len > 1 << 20 {
            self.bytes.reserve_exact(bytes.len() + len / 8);
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
