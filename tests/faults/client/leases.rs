//! The calls on leases and reservations.

use leasehold::report::Holder;
use leasehold::{Claim, Fence, Lease, Reservation};

use super::{Client, Context, TOP, done, key};
use crate::history::{Ask, CELLS, Call, Kind, Outcome};
use crate::support::PATIENCE;
use crate::workload::{Manner, Meanwhile};

/// Exactly one of the two is there. As options, both can be passed to `under`.
pub struct Grant {
    pub lease: Option<Lease>,
    pub reservation: Option<Reservation>,
}

impl Grant {
    pub fn fence(&self) -> Fence {
        self.lease.as_ref().map_or_else(|| self.reserved().fence(), Lease::fence)
    }

    fn reserved(&self) -> &Reservation {
        self.reservation.as_ref().unwrap()
    }
}

impl Client {
    pub(super) fn acquire(&self, ask: &Ask, manner: Manner) -> Option<Grant> {
        let locks = self.db.locks();
        let run = || {
            Some(if ask.kind == Kind::Lease {
                let lease = finish!(locks.acquire(claims(ask)).ttl(ask.ttl), manner)?;
                lease.map(|lease| Grant { lease: Some(lease), reservation: None })
            } else {
                let retry_key = (ask.kind == Kind::Joint).then(|| format!("{ask:?}"));
                let request = locks.reserve(claims(ask)).ttl(ask.ttl).retry_key(retry_key);
                finish!(request, manner)?.map(|held| Grant { lease: None, reservation: Some(held) })
            })
        };
        self.call(Call::Acquire(ask.clone()), run, |grant| Outcome::Granted(grant.fence()))
    }

    pub(super) fn give_up(&self, grant: Grant, releases: bool) {
        let fence = grant.fence();
        if grant.lease.is_some() {
            // Even a release that fails drops it.
            self.journal.note(Call::Dropping(fence));
        }
        if releases {
            let release = match grant.lease {
                Some(lease) => lease.release(),
                None => self.db.locks().release(grant.reserved().id()),
            };
            self.call(Call::Release(fence), || Some(release.timeout(PATIENCE).wait()), done);
        }
    }

    pub(super) fn renew(&self, grant: &Grant, manner: Manner) -> Option<()> {
        let renew = match &grant.lease {
            Some(lease) => lease.renew(),
            None => self.db.locks().renew(grant.reserved().id()),
        };
        self.call(Call::Renew(grant.fence()), || finish!(renew, manner), done).map(drop)
    }

    pub(super) fn fenced(&self, context: Context<'_>, meanwhile: Meanwhile) -> Option<()> {
        let (cell, grant, manner) = (context.cell, context.grant?, context.manner);
        let (fence, token, client) = (grant.fence(), self.journal.token(), self.clone());
        let work = move || {
            client.pass_time(meanwhile, cell, fence);
            client.journal.note(Call::Working(fence, token));
            Ok(())
        };
        let fenced = match &grant.lease {
            Some(lease) => lease.fenced(work),
            None => self.db.locks().fenced(grant.reserved().id(), work),
        };
        self.call(Call::Fenced(fence, token), || finish!(fenced, manner), done)
    }

    pub(super) fn revoke(&self, fence: Fence, manner: Manner) -> Option<()> {
        let revoke = self.db.locks().revoke(fence, "chosen at random");
        self.call(Call::Revoke(fence), || finish!(revoke, manner), done)
    }

    /// Revokes the chosen ones of the holders that are in the way of `ask`.
    pub(super) fn evict(&self, ask: &Ask, manner: Manner, is_chosen: fn(&Holder) -> bool) {
        let conflicts = self.db.locks().conflicts(claims(ask));
        let holders = self.call(Call::Holders, || finish!(conflicts, manner), done);
        for holder in holders.into_iter().flatten().filter(is_chosen) {
            self.revoke(holder.fence, manner);
        }
    }
}

fn claims(ask: &Ask) -> Vec<Claim> {
    let keys =
        if ask.cells == CELLS { vec![TOP.into()] } else { ask.cells.clone().map(key).collect() };
    keys.into_iter().map(if ask.exclusive { Claim::exclusive } else { Claim::shared }).collect()
}
