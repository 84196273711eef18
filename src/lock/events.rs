//! The `tracing` events of a request for a lease or a reservation.
#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use super::table::LockRequest;
use crate::error::Error;
use crate::report::Fence;

/// The events of one request.
#[derive(Debug, Default)]
pub(super) struct RequestEvents {
    /// `None` if no subscriber could want the events.
    #[cfg(feature = "tracing")]
    labels: Option<Box<Labels>>,
}

/// A request's owner and first key, copied because the request itself moves into the table.
#[cfg(feature = "tracing")]
#[derive(Debug)]
struct Labels {
    owner: Option<crate::rt::ShortText>,
    key: Option<crate::key::Key>,
}

impl RequestEvents {
    #[inline]
    pub(super) fn of(request: &LockRequest) -> Self {
        #[cfg(feature = "tracing")]
        return Self::for_level(tracing::Level::DEBUG, request);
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
impl RequestEvents {
    #[inline]
    pub(super) fn for_level(level: tracing::Level, request: &LockRequest) -> Self {
        if level > tracing::level_filters::LevelFilter::current() {
            return Self::default();
        }
        Self::labelled(request)
    }

    fn labelled(request: &LockRequest) -> Self {
        let key = request.claims.first().map(|claim| claim.key.clone());
        Self { labels: Some(Box::new(Labels { owner: request.owner.clone(), key })) }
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
        self.labels.as_ref().and_then(|labels| labels.owner.as_ref()).map(tracing::field::debug)
    }

    fn key(&self) -> impl tracing::Value {
        self.labels.as_ref().and_then(|labels| labels.key.as_ref()).map(tracing::field::debug)
    }
}
