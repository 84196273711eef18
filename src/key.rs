//! Lock keys: how they are spelled, and which cover which.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::bounds::{KEY_BYTES, KEY_SEGMENTS, LABEL_BYTES};
use crate::error::{Code, Error, Quoted, Result};
use crate::rt::ShortText;

/// The first segment of the keys that the crate takes for itself. No user's key can start so.
const INTERNAL: &str = "..";

/// A `/`-separated path in its normal form. A claim on a key covers every key below it.
///
/// Calls that take a key take any text, and normalise it as [`Key::new`] does. A key is not a glob:
/// `*` in one is an ordinary character.
///
/// # Examples
///
/// ```
/// use leasehold::Key;
///
/// let folder = Key::new("./src//parser/")?;
/// assert_eq!(folder.as_str(), "src/parser");
/// assert!(folder.covers(&Key::new("src/parser/lexer.rs")?));
/// assert!(!folder.covers(&Key::new("src/parser2")?));
///
/// // Text that is not a path stays in one segment.
/// let page = Key::new(format!("pages/{}", Key::name("https://example.com/..")))?;
/// assert_eq!(page.as_str().split('/').count(), 2);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Deserialize)]
#[cfg_attr(
    feature = "schemars-1",
    derive(schemars::JsonSchema),
    schemars(inline, with = "String", description = "A `/`-separated path.")
)]
#[serde(try_from = "String")]
pub struct Key(ShortText);

impl Key {
    /// Normalises a path: empty segments and `.` are dropped, and `..` undoes the one before it.
    ///
    /// # Errors
    ///
    /// `invalid_input` if nothing is left, or if `..` climbs above the first segment.
    /// `limit_exceeded` past 4 KiB or 256 segments.
    #[inline]
    pub fn new(path: impl AsRef<str>) -> Result<Self> {
        Self::parse(path.as_ref())
    }

    /// Makes one opaque segment of any text. Different texts give different keys.
    pub fn name(text: impl AsRef<str>) -> Self {
        let text = text.as_ref();
        // An escaped `%` is always followed by a digit, which leaves `%#` and the others free for these.
        if text.len() > LABEL_BYTES.max {
            Self::verbatim(&format!("%#{}", hex::encode(Sha256::digest(text))))
        } else if is_special(text.as_bytes()) {
            Self::verbatim(&format!("%{text}"))
        } else {
            Self::verbatim(&text.replace('%', "%25").replace('/', "%2F"))
        }
    }

    /// The key as text.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `other` is this key or lies below it.
    pub fn covers(&self, other: &Key) -> bool {
        let rest = other.as_str().strip_prefix(self.as_str());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// A key that no user can claim, for a queue of the crate's own.
    pub(crate) fn internal<'a>(path: impl IntoIterator<Item = &'a Key>) -> Self {
        let parts = [INTERNAL].into_iter().chain(path.into_iter().map(Key::as_str));
        Self::verbatim(&parts.collect::<Vec<_>>().join("/"))
    }

    pub(crate) fn is_internal(&self) -> bool {
        matches!(self.as_str().as_bytes().strip_prefix(INTERNAL.as_bytes()), Some([b'/', ..]))
    }

    /// Takes text that is in normal form already.
    #[inline]
    pub(crate) fn verbatim(text: &str) -> Self {
        Self(text.into())
    }

    /// Makes this the key `path`, if that is in normal form already. `visit` is shown each segment
    /// as it is checked.
    #[inline]
    pub(crate) fn replace_if_normal(&mut self, path: &str, visit: impl FnMut(&&[u8])) -> bool {
        let is_normal = is_short_and_normal(path, visit);
        if is_normal {
            self.0.set(path);
        }
        is_normal
    }

    #[inline]
    fn parse(path: &str) -> Result<Self> {
        if is_short_and_normal(path, |_| ()) {
            Ok(Self::verbatim(path))
        } else {
            Self::normalise(path)
        }
    }

    #[cold]
    fn normalise(path: &str) -> Result<Self> {
        KEY_BYTES.check("a key", path.len())?;
        let refuse =
            |why| Error::new(Code::InvalidInput, format!("the key {} {why}", Quoted(path)));
        let mut segments = Vec::new();
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(segments.pop().ok_or_else(|| refuse("climbs out with `..`"))?),
                _ => segments.push(segment),
            }
        }
        if segments.is_empty() {
            return Err(refuse("names nothing"));
        }
        KEY_SEGMENTS.check("a key", segments.len())?;
        Ok(Self::verbatim(&segments.join("/")))
    }
}

/// Whether `path` is a key as it stands, as most are. A path this short is within both limits.
#[inline]
fn is_short_and_normal(path: &str, visit: impl FnMut(&&[u8])) -> bool {
    path.len() <= KEY_SEGMENTS.max && !segments(path).inspect(visit).any(is_special)
}

/// The segments of a path. On text as short as a key, this is quicker than [`str::split`].
#[inline]
pub(crate) fn segments(path: &str) -> impl Iterator<Item = &[u8]> {
    path.as_bytes().split(|&byte| byte == b'/')
}

/// Whether normalising gives this segment a meaning other than its name.
#[inline]
fn is_special(segment: &[u8]) -> bool {
    matches!(segment, b"" | b"." | b"..")
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        self.as_str()
    }
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        Self::parse(path)
    }
}

impl TryFrom<String> for Key {
    type Error = Error;

    fn try_from(path: String) -> Result<Self> {
        Self::parse(&path)
    }
}

impl Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Key {}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
