//! What a write can be made under.

use smallvec::{SmallVec, smallvec};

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

/// The grants that all have to be live. It cannot be named outside the crate, which seals [`Under`].
#[derive(Debug, Default)]
pub struct Proof(pub(crate) SmallVec<[Handle; 2]>);

impl Under for &Lease {
    fn proof(self) -> Proof {
        Proof(smallvec![self.handle()])
    }
}

impl Under for &Reservation {
    fn proof(self) -> Proof {
        self.id().proof()
    }
}

impl Under for ReservationId {
    fn proof(self) -> Proof {
        Proof(smallvec![self.handle()])
    }
}

impl Under for &ReservationId {
    fn proof(self) -> Proof {
        (*self).proof()
    }
}

impl<T: Under> Under for Option<T> {
    fn proof(self) -> Proof {
        self.map(T::proof).unwrap_or_default()
    }
}
