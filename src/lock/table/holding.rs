//! What becomes of a grant: renewal, pins, and the ways in which it ends.

use std::time::Duration;

use super::Table;
use super::row::{Ask, Handle, Held, Lost, PinId, Row, RowId};
use super::rows::filed;
use crate::error::{Code, Error, Quoted, Result};
use crate::key::Key;
use crate::lock::claim::Claims;
use crate::report::{Fence, Loss};
use crate::rt::Time;
use crate::secret::Secret;

/// How many of the latest losses keep their reason.
const LOSSES_REMEMBERED: usize = 1024;

impl Table {
    /// Takes in a lease that was granted outside the table, where nothing overlapped it.
    pub(in crate::lock) fn adopt(&mut self, fence: Fence, ask: Ask, expires_at: Time) {
        // Its expiry was read off the coarse clock, and must not show as more than its TTL away.
        let expires_at = expires_at.min(self.now + ask.ttl);
        self.rows.insert(fence.into(), Row::Held(Held::new(expires_at, ask, self.process)));
    }

    /// Restarts the TTL, or a different one, from now. Returns the time left.
    pub(in crate::lock) fn renew(
        &mut self,
        handle: Handle,
        ttl: Option<Duration>,
    ) -> Result<Duration> {
        let (id, held) = self.live(handle)?;
        let expires_at = self.now + ttl.unwrap_or(held.ask.ttl);
        self.rows.edit_held(id, |held| held.expires_at = expires_at);
        Ok(expires_at.since(self.now))
    }

    /// Renews a live grant for `span`, unless it has longer left.
    pub(in crate::lock) fn extend(&mut self, handle: Handle, span: Duration) {
        if let Ok((id, _)) = self.live(handle) {
            let until = self.now + span;
            self.rows.edit_held(id, |held| held.expires_at = held.expires_at.max(until));
        }
    }

    pub(in crate::lock) fn release(&mut self, handle: Handle) -> Result<()> {
        let (id, _) = self.live(handle)?;
        self.end(id, Loss::Released);
        Ok(())
    }

    /// Releases a grant whose holder has gone, and so will never ask why it ended.
    pub(in crate::lock) fn discard(&mut self, handle: Handle) {
        match self.find(handle) {
            Some((id, Row::Held(_))) => self.end(id, Loss::Released),
            Some((id, _)) => drop(self.rows.remove(id)),
            None => {}
        }
    }

    /// Returns how many reservations that released.
    pub(in crate::lock) fn release_group(&mut self, group: Secret) -> u64 {
        let is_live = |&id: &RowId| self.rows.held(id).is_some_and(|held| held.ended.is_none());
        let members: Vec<_> = filed(&self.rows.groups, group).filter(is_live).collect();
        for &id in &members {
            self.end(id, Loss::Released);
        }
        members.len() as u64
    }

    pub(in crate::lock) fn revoke(&mut self, fence: Fence, reason: String) -> Result<()> {
        let held = self.rows.held(fence.into());
        if !held.is_some_and(|held| held.ended.is_none() && !held.ask.claims.are_internal()) {
            return Err(Error::new(Code::NotFound, format!("nothing is held with fence {fence}"))
                .with_next_step("List the holders to see what is held now."));
        }
        self.end(fence.into(), Loss::Revoked { reason });
        Ok(())
    }

    pub(in crate::lock) fn check_write(&self, handle: Handle, keys: &[Key]) -> Result<Fence> {
        let (id, Held { ask, .. }) = self.live(handle)?;
        let uncovered = keys.iter().find(|key| !ask.claims.writable().any(|own| own.covers(key)));
        let lack = match uncovered {
            Some(key) => format!("has no exclusive claim that covers {}", Quoted(key.as_str())),
            None if ask.claims.writable().next().is_none() => "has only shared claims".to_owned(),
            None => return Ok(id.fence()),
        };
        Err(Error::new(Code::InvalidInput, format!("the {} {lack}", noun(handle)))
            .with_next_step("Write under an exclusive claim on what is to be changed."))
    }

    pub(in crate::lock) fn is_held_by_another(&self, claims: &Claims, own: Option<Handle>) -> bool {
        let own = own.and_then(|handle| self.find(handle)).map(|(id, _)| id);
        self.any_holder(claims, |id| Some(id) != own)
    }

    /// Keeps a live grant's claims from everyone else until [`unpin`](Self::unpin).
    pub(in crate::lock) fn pin(&mut self, handle: Handle) -> Result<(Fence, PinId)> {
        let (id, _) = self.live(handle)?;
        let pin = PinId { process: self.process, serial: self.next_id() };
        self.rows.edit_held(id, |held| held.pins.push(pin));
        Ok((id.fence(), pin))
    }

    pub(in crate::lock) fn unpin(&mut self, fence: Fence, pin: PinId) {
        self.remove_pins(fence.into(), |other| *other == pin);
    }

    pub(super) fn remove_pins(&mut self, id: RowId, is_over: impl Fn(&PinId) -> bool) {
        self.rows.edit_held(id, |held| held.pins.retain(|pin| !is_over(pin)));
        if let Some(Held { pins, ended: Some(loss), .. }) = self.rows.held(id)
            && pins.is_empty()
        {
            self.vacate(id, loss.clone());
        }
    }

    /// Ends a grant for good, if it is live. Its claims are freed once it has no pin.
    pub(super) fn end(&mut self, id: RowId, loss: Loss) {
        let Some(held) = self.rows.held(id).filter(|held| held.ended.is_none()) else { return };
        if loss != Loss::Released && !held.ask.claims.are_internal() {
            self.totals.expired += u64::from(loss == Loss::Expired);
            self.totals.revoked += u64::from(matches!(loss, Loss::Revoked { .. }));
            #[cfg(feature = "tracing")]
            self.mishaps.push((id.fence(), loss.clone(), held.ask.clone()));
        }
        if held.pins.is_empty() {
            self.vacate(id, loss);
        } else {
            self.rows.edit_held(id, |held| held.ended = Some(loss));
        }
    }

    fn vacate(&mut self, id: RowId, loss: Loss) {
        let Some(Row::Held(Held { ask, process, .. })) = self.rows.remove(id) else { return };
        self.call_those_behind(&ask.claims);

        // Releasing a lease uses it up, so there is nobody left to tell.
        let reservation = ask.reservation_id();
        if loss != Loss::Released || reservation.is_some() {
            let lost = Lost { loss, process, reservation, serial: self.next_id() };
            self.rows.insert(id, Row::Lost(lost));
        }
        if self.rows.losses.len() > LOSSES_REMEMBERED
            && let Some(&(_, oldest)) = self.rows.losses.first()
        {
            self.rows.remove(oldest);
        }
    }

    fn find(&self, handle: Handle) -> Option<(RowId, &Row)> {
        let (id, granted_to) = match handle {
            Handle::Lease(fence, process) => (fence.into(), Some(process)),
            Handle::Reservation(secret) => (*self.rows.reservations.get(&secret)?, None),
        };
        let row = self.rows.get(id)?;
        let (Row::Held(Held { process, .. }) | Row::Lost(Lost { process, .. })) = row else {
            return None;
        };
        granted_to.is_none_or(|granted_to| granted_to == *process).then_some((id, row))
    }

    fn live(&self, handle: Handle) -> Result<(RowId, &Held)> {
        let loss = match self.find(handle) {
            Some((id, Row::Held(held @ Held { ended: None, .. }))) => return Ok((id, held)),
            Some((_, Row::Held(Held { ended: Some(loss), .. }) | Row::Lost(Lost { loss, .. }))) => {
                loss.clone()
            }
            _ => Loss::Unknown,
        };
        let what_happened = match &loss {
            Loss::Expired => "has expired".to_owned(),
            Loss::Released => "has been released".to_owned(),
            Loss::Revoked { reason } => format!("has been revoked: {}", Quoted(reason)),
            Loss::Disconnected => "ended when its process lost its link to the database".to_owned(),
            Loss::Unknown => "is not known here: it has ended, or was granted elsewhere".to_owned(),
        };
        Err(Error::new(Code::LeaseLost, format!("the {} {what_happened}", noun(handle)))
            .with(|report| report.loss = Some(loss)))
    }
}

fn noun(handle: Handle) -> &'static str {
    match handle {
        Handle::Lease(..) => "lease",
        Handle::Reservation(_) => "reservation",
    }
}
