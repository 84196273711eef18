//! A grant that lasts across calls, as plain data.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::table::Handle;
use crate::error::{Code, Error, Result};
use crate::report::Fence;
use crate::secret::Secret;

/// Claims that are held until they are released or their TTL runs out.
///
/// Dropping this does nothing. On a database, the reservation outlives the process that took it,
/// and any process can renew it, release it or write under it, given its id.
///
/// # Examples
///
/// ```
/// use leasehold::{Claim, LockManager};
///
/// let locks = LockManager::new();
/// let held = locks.reserve([Claim::exclusive("src/parser")]).owner("ada").wait()?;
/// let sent_to_the_agent = held.id().to_string();
///
/// // In a later call:
/// locks.release(sent_to_the_agent.parse()?).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "Claims that are held across calls."))]
#[must_use = "a reservation is held until its id is released or its TTL runs out"]
pub struct Reservation {
    pub(super) id: ReservationId,
    pub(super) fence: Fence,
    pub(super) expires_in_ms: u64,
}

impl Reservation {
    /// The secret by which it is renewed, released and written under.
    pub fn id(&self) -> ReservationId {
        self.id
    }

    /// The number of this grant, which is higher than that of every earlier one it conflicts with.
    pub fn fence(&self) -> Fence {
        self.fence
    }

    /// The time that it had left when this value was made.
    pub fn expires_in(&self) -> Duration {
        Duration::from_millis(self.expires_in_ms)
    }
}

/// The secret of a [`Reservation`]: 128 random bits.
///
/// It displays and serialises as 32 hexadecimal digits, to be handed to its holder. `Debug`, listings,
/// errors and logs never show it.
///
/// # Examples
///
/// ```
/// use leasehold::ReservationId;
///
/// let id: ReservationId = "00112233445566778899aabbccddeeff".parse()?;
/// assert_eq!(format!("{id:?}"), "ReservationId(<secret>)");
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(inline, description = "The secret id of a reservation.")
)]
#[serde(transparent)]
pub struct ReservationId(
    #[cfg_attr(feature = "schemars-1", schemars(with = "String"))] pub(super) Secret,
);

impl ReservationId {
    pub(crate) fn handle(self) -> Handle {
        Handle::Reservation(self.0)
    }
}

impl fmt::Display for ReservationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.expose())
    }
}

impl FromStr for ReservationId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is not quoted, as it may be a secret with one slip in it.
        Secret::parse(text).map(Self).ok_or_else(|| {
            Error::new(Code::InvalidInput, "a reservation id is 32 hexadecimal digits")
                .with_next_step("Pass the id exactly as it was given when the claim was granted.")
        })
    }
}
