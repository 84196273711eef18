//! The request for a reservation.

use std::sync::Arc;

use super::backend::Backend;
use super::claim::{Claims, Mode};
use super::grant::obtain;
use super::reservation::{Reservation, ReservationId};
use super::table::{Ask, Handle, Secrets};
use super::terms::{Terms, terms};
use crate::error::Result;
use crate::report::millis;
use crate::request::{OptionalText, Options, RequestFuture, label, request, retry_key};
use crate::secret::Secret;

/// A request for a [`Reservation`], from [`LockManager::reserve`](super::LockManager::reserve).
///
/// # Errors
///
/// `busy` if it is not granted in time, naming who is in the way. `invalid_input` or
/// `limit_exceeded` for a bad key, label or TTL.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue. A grant that had just been made is released,
/// unless it has a [retry key](Self::retry_key): then it is kept for the next attempt.
///
/// # Examples
///
/// ```
/// use leasehold::{Claim, LockManager};
///
/// let locks = LockManager::new();
/// let attempt = || locks.reserve([Claim::exclusive("src")]).owner("ada").retry_key("call-7");
/// assert_eq!(attempt().wait()?.id(), attempt().wait()?.id());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Reserve {
    backend: Arc<Backend>,
    terms: Terms,
    group: Option<Secret>,
    retry_key: Option<Box<str>>,
    options: Options,
}

terms!(Reserve);
request!(impl[] Reserve => 'static, Reservation);

impl Reserve {
    pub(super) fn new(backend: Arc<Backend>, claims: Result<Claims>) -> Self {
        let terms = Terms::new(claims);
        Self { backend, terms, group: None, retry_key: None, options: Options::default() }
    }

    /// Puts the reservation in a group, such as a session, for
    /// [`release_group`](super::LockManager::release_group). The name is kept secret.
    pub fn group(mut self, group: impl OptionalText) -> Self {
        self.terms.set(group_id(group), |_, group| self.group = Some(group));
        self
    }

    /// Makes the request safe to repeat. While the reservation is live or queued, a request with the
    /// same owner, claims and retry key gets that reservation. The key is kept secret,
    /// and an empty one counts as none.
    pub fn retry_key(mut self, key: impl OptionalText) -> Self {
        self.terms.set(retry_key(key), |_, key| self.retry_key = Some(key));
        self
    }

    fn start(self) -> RequestFuture<'static, Reservation> {
        let Self { backend, terms, group, retry_key, mut options } = self;
        let ask = terms.finish(&mut options);
        let mut deadline = options.start(&backend.ledger().clock);
        RequestFuture::new(async move {
            let mut ask = ask?;
            let retry = retry_key.map(|key| retry_id(&ask, &key));
            ask.reservation = Some(Box::new(Secrets { id: Secret::random()?, group, retry }));

            let (grant, _) = obtain(&backend, ask, &mut deadline).await?;
            let Handle::Reservation(id) = grant.handle else {
                unreachable!("a request with secrets is granted a reservation")
            };
            Ok(Reservation {
                id: ReservationId(id),
                fence: grant.fence,
                expires_in_ms: millis(grant.expires_in),
            })
        })
    }
}

pub(super) fn group_id(group: impl OptionalText) -> Result<Option<Secret>> {
    Ok(label("the group", group)?.map(|group| Secret::digest([&*group])))
}

fn retry_id(ask: &Ask, key: &str) -> Secret {
    let claims = ask.claims.iter().flat_map(|target| {
        [target.key.as_str(), if target.mode == Mode::Shared { "shared" } else { "exclusive" }]
    });
    Secret::digest([key, ask.owner.as_deref().unwrap_or_default()].into_iter().chain(claims))
}
