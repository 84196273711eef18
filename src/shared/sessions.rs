//! Sessions that are records, which expire when they go unused.
//!
//! A session's id is the digest of its owner, a slash, and the digest of its handle. So an owner's
//! sessions lie together, and another owner's handle finds nothing. The second digest also names the
//! session's group of reservations, which the store releases when it reclaims the record.
//!
//! A marker under the same id, in a second collection, outlasts the session by a day. It tells a
//! session that has expired from one that was closed or never existed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::checked_owner;
use crate::bounds::{SESSION_BYTES, check_name};
use crate::database::Database;
use crate::error::{Code, Error, Result};
use crate::json::{self, merge};
use crate::lock::{Reservation, Reserve, group_of};
use crate::report::millis;
use crate::request::{DEFAULT_TIMEOUT, Parent, Request, Step};
use crate::rt::Time;
use crate::rt::sync::os::Mutex;
use crate::secret::Secret;
use crate::session::{self, SessionId, SessionInfo};
use crate::store::{Collection, Transaction};

const DEFAULT_IDLE: Duration = Duration::from_secs(30 * 60);
const DEFAULT_PER_OWNER: usize = 1_000;
/// How long after its end an idle session gives `expired`, and not `not_found`.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// How often a reservation that is waiting looks whether its session has been closed.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A session is given this part of its idle time on top, so that few resumes have to write.
const SLACK_DIVISOR: u32 = 8;

/// Sessions that any process of a database can resume, and that outlive the one that opened them.
///
/// Handles and owners work as those of a [`SessionRegistry`](crate::SessionRegistry) do. The value is
/// stored as JSON, of at most 1 MiB, so it is plain data such as a cart or a cursor.
///
/// A session ends when it is closed or has gone unused for its idle time. That also releases the
/// reservations that were made through [`reserve`](Self::reserve). Every process that has called
/// [`Database::sessions`] sees to that, within its own idle time at the latest, so it does not depend on
/// the process that opened the session.
///
/// # Examples
///
/// ```
/// use leasehold::{Code, Database};
///
/// let carts = Database::memory().sessions::<Vec<String>>("carts");
/// let handle = carts.open("ada", &vec![]).wait()?;
///
/// // In later calls, which any replica may get:
/// carts.update("ada", &handle, |cart| cart.push("tea".into())).wait()?;
/// assert_eq!(carts.resume("ada", &handle).wait()?, ["tea"]);
/// assert_eq!(carts.resume("eve", &handle).wait().unwrap_err().code(), Code::NotFound);
/// carts.close("ada", &handle).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct SharedSessions<T> {
    raw: RawSessions,
    values: std::marker::PhantomData<fn(T) -> T>,
}

#[derive(Clone)]
struct RawSessions {
    name: Arc<str>,
    db: Database,
    sessions: Collection<StoredSession>,
    markers: Collection<()>,
    idle: Duration,
    per_owner: usize,
}

/// Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct StoredSession {
    handle: Secret,
    opened_at: Time,
    ends_at: Time,
    value: Box<RawValue>,
}

/// What a caller knows a session by.
struct SessionName {
    owner: String,
    handle: Secret,
}

impl Database {
    /// A handle to the [shared sessions](SharedSessions) of this name.
    pub fn sessions<T>(&self, name: impl AsRef<str>) -> SharedSessions<T> {
        let name = name.as_ref();
        let raw = RawSessions {
            name: name.into(),
            db: self.clone(),
            sessions: self.collection(format!("leasehold-sessions-1/{name}")),
            markers: self.collection(format!("leasehold-session-markers-1/{name}")),
            idle: DEFAULT_IDLE,
            per_owner: DEFAULT_PER_OWNER,
        };
        SharedSessions { raw, values: std::marker::PhantomData }.idle(None)
    }
}

impl<T> SharedSessions<T> {
    /// Sets how long a session lasts after its last use through this value: 30 minutes by default. It
    /// may last an eighth longer.
    #[must_use]
    pub fn idle(mut self, idle: impl Into<Option<Duration>>) -> Self {
        self.raw.idle = idle.into().unwrap_or(self.raw.idle);
        // A session that another process opens meanwhile has not ended before this one has seen it.
        self.raw.sessions.look_for_expiry_every(self.raw.idle);
        self
    }

    /// Sets how many sessions an owner may have before [`open`](Self::open) refuses it another: 1,000 by default.
    #[must_use]
    pub fn per_owner(mut self, sessions: impl Into<Option<usize>>) -> Self {
        self.raw.per_owner = sessions.into().unwrap_or(self.raw.per_owner);
        self
    }

    /// Ends a session, and releases its group of reservations.
    ///
    /// # Errors
    ///
    /// Those of [`resume`](Self::resume).
    ///
    /// # Cancel safety
    ///
    /// If the session has ended, its reservations are released soon after in any case.
    pub fn close(&self, owner: impl AsRef<str>, handle: impl AsRef<str>) -> Request<()> {
        self.raw.request(
            SessionName::parse(owner.as_ref(), handle.as_ref()),
            async |raw, name, parent| {
                let close = raw.db.transact(async |tx| {
                    let (session, now) = raw.find(&tx, &name).await?;
                    tx.put_until(&raw.sessions, &name.id(), &session, Some(now))?;
                    tx.put_until(&raw.markers, &name.id(), &(), Some(now))
                });
                close.within(&parent).await?;
                // If this fails, it is done when the record is reclaimed.
                let _ = raw.db.locks().release_group(name.handle.expose()).within(&parent).await;
                Ok(())
            },
        )
    }

    /// Makes a reservation that ends with a session. The session counts as used while `request` waits.
    ///
    /// This has no timeout besides that of `request`, unless you set one.
    ///
    /// # Errors
    ///
    /// Those of `request`, and those of [`resume`](Self::resume) if the session has ended or ends
    /// meanwhile.
    ///
    /// # Cancel safety
    ///
    /// A reservation that is granted just as its session ends and this is dropped stays until its TTL.
    pub fn reserve(
        &self,
        owner: impl AsRef<str>,
        handle: impl AsRef<str>,
        request: Reserve,
    ) -> Request<Reservation> {
        let name = SessionName::parse(owner.as_ref(), handle.as_ref());
        let reserve = self.raw.request(name, async |raw, name, parent| {
            let group = name.handle.expose();
            raw.touch(&name, &parent).await?;
            let until_it_ends = async {
                loop {
                    parent.sleep(CHECK_EVERY.min(raw.idle / 2), "a reservation").await?;
                    raw.touch(&name, &parent).await?;
                }
            };
            let outcome = or(request.group(&group).into_future(), until_it_ends).await;

            // A session's group is released after its end. So if it is live now, that will cover this grant.
            let locks = raw.db.locks();
            match raw.touch(&name, &parent).await {
                Err(ended) if matches!(ended.code(), Code::NotFound | Code::Expired) => {
                    // A request that was dropped may have left a grant too, for its retry key.
                    locks.release_group(&group).timeout(DEFAULT_TIMEOUT).within(&parent).await?;
                    Err(ended)
                }
                Err(error) => outcome.and_then(|granted| {
                    locks.discard(granted.id().handle());
                    Err(error)
                }),
                Ok(()) => outcome,
            }
        });
        reserve.timeout(Duration::MAX)
    }

    /// The live sessions of `owner`, oldest first. Listing one does not count as using it.
    pub fn list(&self, owner: impl AsRef<str>) -> Request<Vec<SessionInfo>> {
        self.raw.request(checked_owner(owner.as_ref()), async |raw, owner, parent| {
            let list = raw.db.transact(async |tx| {
                let mut sessions = tx.list(&raw.sessions).prefix(folder_of(&owner)).await?;
                sessions.sort_by_key(|session| session.value.opened_at);
                let now = tx.moment(&raw.sessions).await?.now;
                let describe = |session: &StoredSession| SessionInfo {
                    id: SessionId::of(session.handle),
                    age_ms: millis(now.since(session.opened_at)),
                    in_use: false,
                    expires_in_ms: (session.ends_at < Time::LAST)
                        .then(|| millis(session.ends_at.since(now))),
                };
                Ok(sessions.iter().map(|session| describe(&session.value)).collect())
            });
            list.within(&parent).await
        })
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> SharedSessions<T> {
    /// Makes a session of `value` for `owner`, and gives its handle, which has 128 random bits.
    ///
    /// # Errors
    ///
    /// `limit_exceeded` if the owner has as many sessions as it may.
    pub fn open(&self, owner: impl AsRef<str>, value: &T) -> Request<SessionId> {
        let input = checked_owner(owner.as_ref()).and_then(|owner| {
            let value =
                RawValue::from_string(json::encode(value, SESSION_BYTES)?).map_err(Error::other)?;
            Ok((SessionName { owner, handle: Secret::random()? }, value))
        });
        self.raw.request(input, async |raw, (name, value), parent| {
            if let Some(declaration) = raw.sessions.releasing_groups() {
                declaration.within(&parent).await?;
            }
            let open = raw.db.transact(async |tx| {
                let own = tx.list(&raw.sessions).prefix(folder_of(&name.owner));
                if own.limit(raw.per_owner.max(1)).await?.len() >= raw.per_owner {
                    return Err(session::too_many(&name.owner, raw.per_owner));
                }
                let now = tx.moment(&raw.sessions).await?.now;
                let session = StoredSession {
                    handle: name.handle,
                    opened_at: now,
                    ends_at: now,
                    value: value.clone(),
                };
                raw.save(&tx, &name, session, now)
            });
            open.within(&parent).await.map(|()| SessionId::of(name.handle))
        })
    }

    /// Gives a session's value, and starts its idle time again. Most calls only read.
    ///
    /// # Errors
    ///
    /// - `expired` if it went unused for too long, within the last day.
    /// - `not_found` if it was closed, never existed, or is another owner's. These look alike.
    pub fn resume(&self, owner: impl AsRef<str>, handle: impl AsRef<str>) -> Request<T> {
        self.update(owner, handle, |_| {})
    }

    /// Changes a session's value atomically, gives it as it then is, and starts its idle time again.
    ///
    /// As for [`Collection::update`], `change` may run again, and fields that `T` does not know stay.
    ///
    /// # Errors
    ///
    /// Those of [`resume`](Self::resume).
    pub fn update(
        &self,
        owner: impl AsRef<str>,
        handle: impl AsRef<str>,
        change: impl FnMut(&mut T) + Send + 'static,
    ) -> Request<T> {
        self.raw.request(
            SessionName::parse(owner.as_ref(), handle.as_ref()),
            async |raw, name, parent| {
                let change = Mutex::new(change);
                let update = raw.db.transact(async |tx| {
                    let (mut session, now) = raw.find(&tx, &name).await?;
                    let stored = session.value.get();
                    let mut value: T = json::decode_as(stored, "the session's value")?;
                    let seen = json::serialize(&value, json::for_views(SESSION_BYTES))?;
                    (change.lock())(&mut value);
                    let edited = json::serialize(&value, json::for_edit_of(&seen, SESSION_BYTES))?;
                    if edited != seen || raw.needs_more_time(&session, now) {
                        let text = merge::patch::<T>(stored, &seen, &edited, SESSION_BYTES)?;
                        session.value = RawValue::from_string(text).map_err(Error::other)?;
                        raw.save(&tx, &name, session, now)?;
                    }
                    Ok(value)
                });
                update.within(&parent).await
            },
        )
    }
}

impl RawSessions {
    fn request<I: Send + 'static, R, F: Future<Output = Result<R>> + Send + 'static>(
        &self,
        input: Result<I>,
        body: impl FnOnce(Self, I, Parent) -> F + Send + 'static,
    ) -> Request<R> {
        let this = self.clone();
        Request::with_steps(self.db.clock(), async move |parent| {
            check_name("the sessions' name", &this.name)?;
            body(this, input?, parent).await
        })
    }

    /// A live session, and the database's time.
    async fn find(&self, tx: &Transaction, name: &SessionName) -> Result<(StoredSession, Time)> {
        match tx.get(&self.sessions, name.id()).await? {
            Some(session) => Ok((session.value, tx.moment(&self.sessions).await?.now)),
            None => Err(session::ended(
                &name.owner,
                name.handle,
                tx.get(&self.markers, name.id()).await?.is_some(),
            )),
        }
    }

    /// Counts as a use of a session.
    async fn touch(&self, name: &SessionName, parent: &Parent) -> Result<()> {
        let touch = self.db.transact(async |tx| match self.find(&tx, name).await? {
            (session, now) if self.needs_more_time(&session, now) => {
                self.save(&tx, name, session, now)
            }
            _ => Ok(()),
        });
        touch.timeout(DEFAULT_TIMEOUT).within(parent).await
    }

    fn needs_more_time(&self, session: &StoredSession, now: Time) -> bool {
        session.ends_at < (now + self.idle).min(Time::LAST)
    }

    /// Stores a session as one that has been used at `now`.
    fn save(
        &self,
        tx: &Transaction,
        name: &SessionName,
        mut session: StoredSession,
        now: Time,
    ) -> Result<()> {
        session.ends_at =
            session.ends_at.max(now + self.idle + self.idle / SLACK_DIVISOR).min(Time::LAST);
        tx.put_until(&self.sessions, &name.id(), &session, Some(session.ends_at))?;
        tx.put_until(&self.markers, &name.id(), &(), Some(session.ends_at + REMEMBERED))
    }
}

impl SessionName {
    fn parse(owner: &str, handle: &str) -> Result<Self> {
        Ok(Self { owner: checked_owner(owner)?, handle: session::parse_handle(handle)? })
    }

    fn id(&self) -> String {
        folder_of(&self.owner) + &group_of(&self.handle.expose()).expose()
    }
}

fn folder_of(owner: &str) -> String {
    Secret::digest([owner]).expose() + "/"
}

impl<T> Clone for SharedSessions<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), values: self.values }
    }
}

impl<T> fmt::Debug for SharedSessions<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedSessions").field("name", &self.raw.name).finish_non_exhaustive()
    }
}
