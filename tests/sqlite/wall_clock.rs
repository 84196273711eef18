//! The wall clock is set back while leases are held.
#![cfg(target_os = "linux")]

use leasehold::{Claim, Clock};

use crate::support::{Child, PATIENCE, Place, child_role, ms, secs};

#[test]
#[ignore = "needs faketime"]
fn a_step_back_neither_lengthens_nor_shortens_what_is_held() {
    if let Some(role) = child_role() {
        let locks = role.open().locks();
        drop(locks.exclusive("brief").timeout(PATIENCE).wait().unwrap());
        let left = locks.conflicts([Claim::shared("long")]).wait().unwrap()[0].expires_in_ms;
        return assert!((7_000_000..=7_200_000).contains(&left), "{left}");
    }
    let place = Place::sqlite();
    let locks = place.open_with(Clock::system()).locks();
    let _long = locks.reserve([Claim::exclusive("long")]).ttl(secs(7200)).wait().unwrap();
    let _brief = locks.exclusive("brief").ttl(ms(200)).wait().unwrap();

    // The second process finds the step already allowed for, and must not do that again.
    let an_hour_ago = ["faketime", "--exclude-monotonic", "-m", "-f", "-1h"];
    (0..2).for_each(|_| Child::spawn_under(&an_hour_ago, [place.location()]).join());
}
