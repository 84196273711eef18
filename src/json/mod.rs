//! JSON text: reading it, walking it without changing it, writing it within limits, and merging it.
//!
//! Nothing here goes through `serde_json::Value`, whose key order and numbers depend on features
//! that only the user's build may choose. Each module imports only from those above it in this list.
//!
//! - `decode` reads text as a type, and words the error if it cannot.
//! - `tree` walks and compares valid text in place.
//! - `pointer` reads a JSON pointer, and follows it.
//! - `id_fields` says which member identifies an item.
//! - `encode` writes a value as text.
//! - [`merge`] applies a change, or two, to stored text.

mod decode;
mod encode;
mod id_fields;
pub(crate) mod merge;
pub(crate) mod pointer;
mod tree;

#[cfg(feature = "files")]
pub(crate) use self::decode::VALUE;
pub(crate) use self::decode::{decode, decode_as};
pub(crate) use self::encode::{encode, for_edit_of, for_views, serialize};
#[cfg(feature = "files")]
pub(crate) use self::id_fields::IdFields;
pub(crate) use self::tree::{Json, Kind};
#[cfg(feature = "files")]
pub(crate) use self::tree::{Member, Parts, check_readable, compact, outside_strings};
