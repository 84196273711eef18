//! The events of a request, which has been handed on by the time that they are emitted.
#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use super::table::Ask;
use crate::error::Error;
use crate::report::Fence;

/// Who made a request, and its first key. Both are empty if no subscriber could want them.
#[derive(Debug, Default)]
pub(super) struct Subject {
    #[cfg(feature = "tracing")]
    owner: Option<Box<str>>,
    #[cfg(feature = "tracing")]
    key: Option<crate::key::Key>,
}

impl Subject {
    #[inline]
    pub(super) fn of(ask: &Ask) -> Self {
        #[cfg(feature = "tracing")]
        return Self::for_level(tracing::Level::DEBUG, ask);
        #[cfg(not(feature = "tracing"))]
        Self {}
    }

    pub(super) fn queued(&self) {
        event!(DEBUG, owner = self.owner(), key = self.key(), "lease queued");
    }

    #[inline]
    pub(super) fn granted(&self, fence: Fence) {
        event!(DEBUG, owner = self.owner(), key = self.key(), fence = fence.get(), "lease granted");
    }

    pub(super) fn refused(&self, error: &Error) {
        event!(DEBUG, owner = self.owner(), key = self.key(), code = %error.code(), "lease refused");
    }
}

#[cfg(feature = "tracing")]
impl Subject {
    #[inline]
    pub(super) fn for_level(level: tracing::Level, ask: &Ask) -> Self {
        if level > tracing::level_filters::LevelFilter::current() {
            return Self::default();
        }
        Self { owner: ask.owner.clone(), key: ask.claims.first().map(|target| target.key.clone()) }
    }

    pub(super) fn lost(&self, fence: Fence, loss: &crate::report::Loss) {
        event!(
            WARN,
            owner = self.owner(),
            key = self.key(),
            fence = fence.get(),
            ?loss,
            "lease lost"
        );
    }

    fn owner(&self) -> impl tracing::Value {
        self.owner.as_ref().map(tracing::field::debug)
    }

    fn key(&self) -> impl tracing::Value {
        self.key.as_ref().map(tracing::field::debug)
    }
}
