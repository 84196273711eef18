//! Changes stored text as little as will make it read as the edited value.

use std::cell::OnceCell;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::STORED;
use super::align::Digests;
use super::overlay::{Plan, overlay};
use super::thin::thin;
use crate::bounds::Bound;
use crate::error::{Code, Error, Result};
use crate::json::{self, Json, VALUE, for_views};

/// Applies the difference between `seen` and `edited` to `stored`, and gives compact text.
///
/// `seen` is `stored` as `T` saw it; it and `edited` are encoded `T`s. Whatever `T` does not know
/// or did not change keeps its place and its spelling. The result is checked as by
/// [`json::encode`], and reads as the same `T` as `edited` does.
pub(crate) fn patch<T: Serialize + DeserializeOwned>(
    stored: &str,
    seen: &str,
    edited: &str,
    bound: Bound,
) -> Result<String> {
    let compact = |text, what| json::compact(Json::parse(text, what)?.text(), 0);
    let texts = [compact(stored, STORED)?, compact(seen, VALUE)?, compact(edited, VALUE)?];
    let texts = texts.each_ref().map(|text| Json::trusted(text));
    let text = Search::<T> { texts, bound, goal: OnceCell::new(), read_as: PhantomData }.run()?;
    bound.check(VALUE, text.len())?;
    Ok(text)
}

/// Looks for the plan that keeps the most and still reads as the edited value.
///
/// The first plan nearly always does. It fails where `T` reads a key that it does not write (an
/// alias, or a field of the variant that it has just become), or makes up a new default each time.
struct Search<'a, T> {
    /// Stored, seen and edited.
    texts: [Json<'a>; 3],
    bound: Bound,
    /// The digest of the edited value once read back, or `None` if no two readings are alike.
    goal: OnceCell<(Digests, Option<u64>)>,
    read_as: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Search<'_, T> {
    fn run(&self) -> Result<String> {
        let mut failed = Vec::new();
        for write_defaults in [false, true] {
            let plan = Plan { write_defaults, ..Plan::default() };
            let (text, unseen) = overlay(self.texts, &plan);
            if self.accepts(&text)? {
                return Ok(text);
            }
            failed.push((plan, unseen));
        }
        for (mut plan, mut unseen) in failed {
            // Dropping an alias opens its value, which may hold further ones.
            while !unseen.is_subset(&plan.dropped) {
                plan.dropped.append(&mut unseen);
                unseen = overlay(self.texts, &plan).1;
            }
            let Plan { write_defaults, mut dropped } = plan;
            let text = |dropped| overlay(self.texts, &Plan { write_defaults, dropped }).0;
            if self.accepts(&text(dropped.clone()))?
                && thin(&mut dropped, |dropped| self.accepts(&text(dropped.clone())))?
            {
                return Ok(text(dropped));
            }
        }
        Err(unfit())
    }

    /// Whether `text` reads as the edited value. Fails if that value itself does not read.
    fn accepts(&self, text: &str) -> Result<bool> {
        let edited = self.texts[2].text();
        if text == edited {
            return json::read_back::<T>(text).map(|_| true);
        }
        let reread = |text| json::serialize(&json::read_back::<T>(text)?, for_views(self.bound));
        let read = reread(text).ok();
        if read.as_deref() == Some(edited) {
            return Ok(true);
        }
        let (digests, goal) = match self.goal.get() {
            Some(goal) => goal,
            None => {
                let digests = Digests::default();
                let digest = || reread(edited).map(|text| digests.of(Json::trusted(&text)));
                let (first, second) = (digest()?, digest()?);
                self.goal.get_or_init(|| (digests, (first == second).then_some(first)))
            }
        };
        Ok(read
            .is_some_and(|read| goal.is_none_or(|goal| goal == digests.of(Json::trusted(&read)))))
    }
}

fn unfit() -> Error {
    let message = "the change cannot be applied without losing stored fields that its type lacks";
    Error::new(Code::InvalidInput, message).with_next_step("Replace the whole value instead.")
}
