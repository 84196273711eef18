//! The calls on shared sessions and on permits.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use leasehold::shared::{SharedLimiter, SharedSessions};
use leasehold::{Claim, Database, Fence};

use super::{Client, done};
use crate::history::{
    Call, FOREVER, OWNERS, Outcome, PERMITS, PERMITS_PER_OWNER, SessionCall, SessionSeen, Token,
};
use crate::support::{PATIENCE, eventually};
use crate::workload::{Manner, SessionUse};

/// The key that sessions reserve, all at once.
const SESSIONS_KEY: &str = "sessions";

#[derive(Clone)]
pub struct Shared {
    /// A session's value is the tokens of the calls that opened and updated it, in their order.
    sessions: SharedSessions<Vec<Token>>,
    limiter: SharedLimiter,
}

impl Shared {
    pub fn new(db: &Database) -> Self {
        Self {
            sessions: db.sessions("sessions").idle(FOREVER).per_owner(1),
            limiter: db.limiter("permits").total(PERMITS).per_owner(PERMITS_PER_OWNER),
        }
    }
}

impl Client {
    /// Finds the owner's session, whichever process opened it, or else opens one.
    pub(super) fn use_session(
        &self,
        owner: usize,
        uses: &[SessionUse],
        manner: Manner,
    ) -> Option<()> {
        let handle = match self.find_session(owner, manner)? {
            Some(handle) => handle,
            None => self.open_session(owner, manner)?,
        };
        uses.iter().try_for_each(|&step| self.call_session(owner, &handle, step, manner))
    }

    fn find_session(&self, owner: usize, manner: Manner) -> Option<Option<String>> {
        let list = || {
            let listed = finish!(self.shared.sessions.list(owner.to_string()), manner)?;
            Some(listed.map(|all| all.iter().map(|it| it.id.to_string()).collect::<Vec<_>>()))
        };
        let describe = |all: &Vec<String>| Outcome::Shows(SessionSeen::Handles(all.clone()));
        Some(self.call(Call::Session(owner, SessionCall::List), list, describe)?.pop())
    }

    fn open_session(&self, owner: usize, manner: Manner) -> Option<String> {
        let token = self.journal.token();
        let open = || finish!(self.shared.sessions.open(owner.to_string(), &vec![token]), manner);
        let call = Call::Session(owner, SessionCall::Open(token));
        let opened =
            self.call(call, open, |id| Outcome::Shows(SessionSeen::Handles(vec![id.to_string()])));
        opened.map(|id| id.to_string())
    }

    fn call_session(
        &self,
        owner: usize,
        handle: &str,
        step: SessionUse,
        manner: Manner,
    ) -> Option<()> {
        let (sessions, name, token) =
            (&self.shared.sessions, owner.to_string(), self.journal.token());
        let call = |call: fn(String, Token) -> SessionCall| {
            Call::Session(owner, call(handle.into(), token))
        };
        let value = |value: &Vec<Token>| Outcome::Shows(SessionSeen::Value(value.clone()));
        match step {
            SessionUse::Resume => {
                let resume = || finish!(sessions.resume(name, handle), manner);
                self.call(call(|handle, _| SessionCall::Resume(handle)), resume, value).map(drop)
            }
            SessionUse::Update => {
                let update =
                    || finish!(sessions.update(name, handle, move |all| all.push(token)), manner);
                self.call(call(SessionCall::Update), update, value).map(drop)
            }
            SessionUse::Reserve => {
                let claim = self.db.locks().reserve([Claim::shared(SESSIONS_KEY)]).ttl(FOREVER);
                let reserve = || finish!(sessions.reserve(name, handle, claim), manner);
                let call = call(|handle, _| SessionCall::Reserve(handle));
                self.call(call, reserve, |held| Outcome::Shows(SessionSeen::Reserved(held.fence())))
                    .map(drop)
            }
            SessionUse::Close => {
                let close = || finish!(sessions.close(name, handle), manner);
                self.call(call(|handle, _| SessionCall::Close(handle)), close, done)
            }
        }
    }

    /// With every other process gone, reads and closes each session.
    pub fn close_sessions(&self) {
        let manner = Manner::Wait(PATIENCE);
        for owner in OWNERS {
            // A dead process's last commit may still be on its way to a server.
            while let Some(handle) =
                self.find_session(owner, manner).expect("sessions cannot be listed")
            {
                for step in [SessionUse::Resume, SessionUse::Close] {
                    self.call_session(owner, &handle, step, manner);
                }
            }
        }
    }

    /// Whoever closed a session may have been killed before it had released the session's reservations.
    pub fn await_release_of(&self, reserved: &HashSet<Fence>) {
        eventually("the reservations of closed sessions are released", || {
            let holders =
                self.db.locks().conflicts([Claim::exclusive(SESSIONS_KEY)]).wait().unwrap();
            !holders.iter().any(|holder| reserved.contains(&holder.fence))
        });
    }

    /// Holds a permit for a while, and meanwhile tries for one for each owner in `others`. The write under
    /// it then shows that it has been live all along.
    pub(super) fn use_permit(
        &self,
        owner: usize,
        others: &[usize],
        span: Duration,
        manner: Manner,
    ) -> Option<()> {
        let token = self.journal.token();
        let acquire = || finish!(self.shared.limiter.acquire(owner.to_string()), manner);
        let permit = self.call(Call::Permit(token, owner), acquire, done)?;
        match others {
            [] => thread::sleep(span),
            [next, rest @ ..] => {
                self.use_permit(*next, rest, span, Manner::Wait(Duration::ZERO)).unwrap_or(())
            }
        }
        let write = self.db.collection("permitted").put(owner.to_string(), &token).under(&permit);
        self.call(Call::UnderPermit(token), || Some(write.timeout(PATIENCE).wait()), done).map(drop)
    }

    /// With every other process gone, every permit has to come back.
    pub(super) fn audit_permits(&self) {
        let acquire =
            |owner: usize| self.shared.limiter.acquire(owner.to_string()).timeout(PATIENCE).wait();
        let all: Result<Vec<_>, _> = OWNERS.cycle().take(PERMITS).map(acquire).collect();
        drop(all.expect("a dead process still holds a permit"));
    }
}
