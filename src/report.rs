//! Plain data that errors and listings share.
//!
//! The data serialises, so it can be sent to a client, and none of it holds a secret. [`Readable`] shows
//! its times in your own messages.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

macro_rules! counter {
    ($(#[$docs:meta])* $name:ident, $description:literal) => {
        $(#[$docs])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema), schemars(inline))]
        #[cfg_attr(feature = "schemars-1", schemars(description = $description))]
        #[serde(transparent)]
        pub struct $name(u64);

        impl $name {
            /// Rebuilds one from the number that [`get`](Self::get) gave.
            pub const fn new(number: u64) -> Self {
                Self(number)
            }

            /// The number, which is below 2^53 so that JavaScript can hold it.
            pub const fn get(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter! {
    /// The number of one grant. Of two grants that conflict, the later has the higher fence.
    ///
    /// A system outside this crate can shut out a stale holder by refusing any fence below the
    /// highest that it has seen.
    ///
    /// # Examples
    ///
    /// ```
    /// let locks = leasehold::LockManager::new();
    /// let earlier = locks.exclusive("site").wait()?.fence();
    /// assert!(locks.exclusive("site").wait()?.fence() > earlier);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    Fence, "The number of a grant. Of two grants that conflict, the later has the higher."
}

counter! {
    /// The number of one state of a record or a snapshot. A later state has a higher version.
    ///
    /// # Examples
    ///
    /// ```
    /// let counts = leasehold::Database::memory().collection::<u32>("counts");
    /// let first = counts.put("a", &1).wait()?.version;
    /// assert!(counts.put("a", &2).if_version(first).wait()?.version > first);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    Version, "The number of one state. A later state has a higher version."
}

impl Version {
    /// Earlier than every state. As a cursor, it means "from the beginning".
    pub const ZERO: Self = Self(0);

    pub(crate) const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A lease or a reservation that is held.
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// let lease = locks.exclusive("src").owner("ada").wait()?;
/// let holder = &locks.holders().wait()?[0];
/// assert_eq!((holder.owner.as_deref(), holder.fence), (Some("ada"), lease.fence()));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "A lease or a reservation that is held.")
)]
#[non_exhaustive]
pub struct Holder {
    /// The owner that it was requested with.
    pub owner: Option<String>,
    /// The purpose that it was requested with.
    pub purpose: Option<String>,
    /// The keys that it claims, in order. In an error, only the first few that are in the way.
    pub keys: Vec<String>,
    /// Those of the keys that other readers may share.
    pub shared_keys: Vec<String>,
    /// The number of the grant, by which it can be revoked.
    pub fence: Fence,
    /// The time left unless it is renewed. Zero if it has ended but is finishing fenced work.
    pub expires_in_ms: u64,
    /// How long ago it was granted. Absent if release 0.1.0 granted it, or it has been restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_ms: Option<u64>,
    /// Whether it is a reservation, which outlives the process that took it.
    pub reserved: bool,
}

/// A request that is queued for a lease or a reservation.
///
/// # Examples
///
/// ```
/// use futures::FutureExt;
///
/// let locks = leasehold::LockManager::new();
/// let _lease = locks.exclusive("src").wait()?;
/// let mut queued = locks.shared("src/lib.rs").into_future();
/// assert!((&mut queued).now_or_never().is_none());
/// assert_eq!(locks.waiters().wait()?[0].keys, ["src/lib.rs"]);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "A request that is queued for a lease or a reservation.")
)]
#[non_exhaustive]
pub struct Waiter {
    /// The owner that it was requested with.
    pub owner: Option<String>,
    /// The purpose that it was requested with.
    pub purpose: Option<String>,
    /// The keys that it claims, in order. In an error, only the first few that are in the way.
    pub keys: Vec<String>,
    /// Those of the keys that other readers may share.
    pub shared_keys: Vec<String>,
    /// How long it has waited.
    pub waited_ms: u64,
}

/// Why a lease or a reservation is gone.
///
/// # Examples
///
/// ```
/// use leasehold::report::Loss;
///
/// let locks = leasehold::LockManager::new();
/// let lease = locks.exclusive("src").wait()?;
/// locks.revoke(lease.fence(), "the agent is gone").wait()?;
///
/// let error = lease.renew().wait().unwrap_err();
/// assert!(matches!(error.report().loss, Some(Loss::Revoked { .. })));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "Why a lease or a reservation is gone."))]
#[serde(tag = "cause", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Loss {
    /// Its TTL ran out.
    Expired,
    /// It, or its group, was released.
    Released,
    /// Somebody revoked it.
    #[non_exhaustive]
    Revoked {
        /// The reason that they gave.
        reason: String,
    },
    /// The process that held it lost its link to the database.
    Disconnected,
    /// It was never granted here, or it ended too long ago for the reason to be remembered.
    // A reason that a later release has stored is read as this too.
    #[serde(other)]
    Unknown,
}

/// One place that both sides of a merge changed in different ways.
///
/// A side's value is `None`, and left out of the JSON, where that side has nothing at the place.
///
/// # Examples
///
/// ```
/// use serde_json::{Value, json};
///
/// let tasks = leasehold::Database::memory().collection::<Value>("tasks");
/// let base = tasks.insert("t1", &json!({"owner": null})).wait()?;
/// tasks.merge(&base, &json!({"owner": "ada"})).wait()?;
///
/// let error = tasks.merge(&base, &json!({"owner": "bob"})).wait().unwrap_err();
/// let conflict = &error.report().conflicts[0];
/// assert_eq!((conflict.pointer.as_str(), &conflict.current), ("/owner", &Some(json!("ada"))));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(
        description = "One place that both sides changed in different ways. A side with nothing there is left out."
    )
)]
#[non_exhaustive]
pub struct Conflict {
    /// The id of the record, if the place is in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The place, as a JSON pointer. Empty for the whole value. In a text file it is `/` and the number
    /// of the first line.
    pub pointer: String,
    /// What was there when the caller read it.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub base: Option<Value>,
    /// What the caller wanted there.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub mine: Option<Value>,
    /// What somebody else has put there since.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub current: Option<Value>,
}

/// Reads `null` as a value, where serde would take it for an absent one.
fn present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(field).map(Some)
}

/// Whole milliseconds, rounded up so that time left is never shown as none, and below 2^53.
pub(crate) fn millis(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000).min((1 << 53) - 1) as u64
}

/// Shows a span of time as this crate's messages do, in its two largest units.
///
/// The text is for reading and not for parsing, and like any message it may change.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::report::Readable;
///
/// assert_eq!(Readable(Duration::from_millis(541_200)).to_string(), "9 min 1 s");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Readable(pub Duration);

impl fmt::Display for Readable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = millis(self.0);
        let seconds = millis / 1000;
        let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
        let [(count, unit), (rest, lesser_unit)] = match seconds {
            0 => return write!(f, "{millis} ms"),
            1..60 => return write!(f, "{} s", (millis / 100) as f64 / 10.0),
            60..3600 => [(minutes, "min"), (seconds % 60, "s")],
            3600..86_400 => [(hours, "h"), (minutes % 60, "min")],
            _ => [(days, "d"), (hours % 24, "h")],
        };
        write!(f, "{count} {unit}")?;
        if rest > 0 { write!(f, " {rest} {lesser_unit}") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_shown_in_its_two_largest_units() {
        let cases = [
            (0, "0 ms"),
            (999, "999 ms"),
            (1_000, "1 s"),
            (1_550, "1.5 s"),
            (59_999, "59.9 s"),
            (60_000, "1 min"),
            (541_200, "9 min 1 s"),
            (3_725_000, "1 h 2 min"),
            (180_000_000, "2 d 2 h"),
        ];
        for (millis, text) in cases {
            assert_eq!(Readable(Duration::from_millis(millis)).to_string(), text);
        }
        assert_eq!(Readable(Duration::MAX).to_string(), "104249991 d 8 h");
    }
}
