//! The options that requests for leases and for reservations share.

use std::time::Duration;

use super::claim::Claims;
use super::policy::{Policy, check_ttl};
use super::table::Ask;
use crate::error::Result;
use crate::request::Options;

/// The options of a request for a lease or a reservation.
pub(super) struct Terms {
    /// The first input that was refused takes its place.
    pub(super) ask: Result<Ask>,
    pub(super) ttl: Option<Duration>,
    pub(super) policy: Policy,
}

impl Terms {
    #[inline]
    pub(super) fn new(claims: Result<Claims>) -> Self {
        let policy = Policy::default();
        Self { ask: claims.map(|claims| Ask::new(claims, policy.ttl())), ttl: None, policy }
    }

    /// Hands a setter's input to `set`, or keeps its error for when the request is made.
    pub(super) fn set<T>(&mut self, input: Result<Option<T>>, set: impl FnOnce(&mut Ask, T)) {
        match (&mut self.ask, input) {
            (Ok(ask), Ok(Some(input))) => set(ask, input),
            (Ok(_), Err(error)) => self.ask = Err(error),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn finish(self, options: &mut Options) -> Result<Ask> {
        options.timeout.get_or_insert(self.policy.timeout());
        let mut ask = self.ask?;
        ask.ttl = check_ttl(self.ttl.unwrap_or(self.policy.ttl()))?;
        Ok(ask)
    }
}

/// Gives a request with a field `terms: Terms` the setters for it.
macro_rules! terms {
    ($request:ty) => {
        impl $request {
            /// Names who is asking, for listings and for others' errors.
            ///
            /// It is only a label: two requests of one owner exclude each other like any two.
            pub fn owner(mut self, owner: impl $crate::request::OptionalText) -> Self {
                let owner = $crate::request::label("the owner", owner);
                self.terms.set(owner, |ask, owner| ask.owner = Some(owner));
                self
            }

            /// Says what it is for, for listings and for others' errors.
            pub fn purpose(mut self, purpose: impl $crate::request::OptionalText) -> Self {
                let purpose = $crate::request::label("the purpose", purpose);
                self.terms.set(purpose, |ask, purpose| ask.purpose = Some(purpose));
                self
            }

            /// Sets how long it lasts from its grant: 30 s by default.
            pub fn ttl(mut self, ttl: impl Into<Option<std::time::Duration>>) -> Self {
                self.terms.ttl = ttl.into().or(self.terms.ttl);
                self
            }

            /// Sets the TTL and the timeout, except where their own setters do.
            pub fn policy(mut self, policy: impl Into<Option<$crate::lock::Policy>>) -> Self {
                self.terms.policy = policy.into().unwrap_or(self.terms.policy);
                self
            }
        }
    };
}

pub(super) use terms;
