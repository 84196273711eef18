//! The caller's choice on a conflict, and the manual of the rules.

use serde::{Deserialize, Serialize};

/// What a merge does where both sides changed the same thing in different ways.
///
/// # How values merge
///
/// A merge compares three values as JSON: the *base* that you read, *mine* that you made of it,
/// and the *current* one that is stored now. A part that only one side changed takes that side's
/// value. Where both changed it:
///
/// | The part is | It merges |
/// |---|---|
/// | An object | Key by key. The order of keys is no change. |
/// | An array of objects, each with its own string or numeric `id` | Item by item, by id. One side's reordering stands. A new item stays before the item that followed it. |
/// | A `HashSet` or a `BTreeSet` | By membership: both sides' additions and removals stand. |
/// | Any other array | If both sides only appended. Current's items come first, then mine, even when they are equal. |
/// | Anything else | If both sides gave it the same value. |
///
/// The same new value on both sides is one change: two merges that each turn 4 into 5 leave 5.
/// Count with `update`, which works on the current value.
///
/// All else is a [`Conflict`](crate::report::Conflict), including an edit against a deletion,
/// unequal insertions of one id or key, two different reorderings, and a change of an enum's
/// variant against a change inside it. Its pointer counts array items as the current value has
/// them or, for an item that is gone from there, as mine does.
///
/// # What your type does not know
///
/// The three values are compared as your type sees them, and only the difference is applied to the
/// stored JSON. So fields that the type lacks survive, keys keep their order, and a number that
/// you did not change keeps every digit. Deleting an object deletes its unknown fields too.
///
/// - In an array without ids, an edited item is recognised by a member that only it has, and
///   failing that by its position. Give items an `id` if their unknown fields matter.
/// - A field that `#[serde(default)]` filled in is not written until it changes.
/// - A list, set or map that `skip_serializing_if` left out counts as empty, so two first
///   additions to it both stand.
/// - A field stored under an `alias` takes its present name when it changes.
/// - A result that would not read back as your type is refused with `invalid_input`.
///
/// # Examples
///
/// ```
/// use leasehold::OnConflict;
///
/// // It can be an argument of a tool.
/// let choice: OnConflict = serde_json::from_str(r#""prefer_mine""#)?;
/// assert_eq!(choice, OnConflict::PreferMine);
/// assert_eq!(OnConflict::default(), OnConflict::Fail);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "What to do where somebody else has changed the same thing.")
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnConflict {
    /// Write nothing, and fail with every conflict listed.
    #[default]
    Fail,
    /// Take my side of each conflict, merge the rest, and list what was overridden.
    PreferMine,
    /// Keep the stored side of each conflict, merge the rest, and list what was overridden.
    PreferCurrent,
}
