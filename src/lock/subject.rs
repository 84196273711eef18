//! What events say of a request, which is in the table by the time that they are emitted.

use tracing::Level;
use tracing::field::{Value, debug};
use tracing::level_filters::LevelFilter;

use super::claim::Claims;
use crate::key::Key;

/// The owner and the first key. Both are empty if no subscriber could want them.
#[derive(Debug, Default)]
pub(super) struct Subject {
    owner: Option<Box<str>>,
    key: Option<Key>,
}

impl Subject {
    /// For events at `level`.
    #[inline]
    pub(super) fn new(level: Level, owner: Option<&str>, claims: &Claims) -> Self {
        if level > LevelFilter::current() {
            return Self::default();
        }
        Self { owner: owner.map(Box::from), key: claims.first().map(|target| target.key.clone()) }
    }

    pub(super) fn owner(&self) -> impl Value {
        self.owner.as_ref().map(debug)
    }

    pub(super) fn key(&self) -> impl Value {
        self.key.as_ref().map(debug)
    }
}
