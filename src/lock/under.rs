//! What a write can be made under.

use super::lease::Lease;
use super::reservation::{Reservation, ReservationId};
use super::table::Handle;

/// A [`Lease`], a [`Reservation`] or its id, or an `Option` of one. `None` leaves a write unfenced.
///
/// This trait is sealed.
///
/// # Examples
///
/// ```
/// use leasehold::{Database, ReservationId};
///
/// let db = Database::memory();
/// let notes = db.collection::<String>("notes");
/// let lease = db.locks().exclusive("notes/today").wait()?;
/// notes.put("today", &"fenced".to_owned()).under(&lease).wait()?;
///
/// let argument: Option<ReservationId> = None;
/// notes.put("later", &"unfenced".to_owned()).under(argument).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
pub trait Under {
    #[doc(hidden)]
    fn proof(self) -> Proof;
}

/// Cannot be named outside the crate, which seals [`Under`].
#[derive(Debug)]
pub struct Proof(pub(crate) Option<Handle>);

impl Under for &Lease {
    fn proof(self) -> Proof {
        Proof(Some(self.handle()))
    }
}

impl Under for &Reservation {
    fn proof(self) -> Proof {
        self.id().proof()
    }
}

impl Under for ReservationId {
    fn proof(self) -> Proof {
        Proof(Some(self.handle()))
    }
}

impl Under for &ReservationId {
    fn proof(self) -> Proof {
        (*self).proof()
    }
}

impl<T: Under> Under for Option<T> {
    fn proof(self) -> Proof {
        self.map_or(Proof(None), T::proof)
    }
}
