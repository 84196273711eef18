//! What a session is called, inside the registry and outside it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bounds::LABEL_BYTES;
use crate::error::{Quoted, Result};
use crate::request::OptionalText;
use crate::request::sealed::Token;
use crate::secret::Secret;

/// The text that names a session: the name that was chosen, or the handle that was minted.
///
/// It displays and serialises as that text, and goes wherever text does, such as into a
/// reservation's group. A handle is a secret, so `Debug` shows nothing.
///
/// # Examples
///
/// ```
/// use leasehold::{Session, SessionRegistry};
///
/// let sessions = SessionRegistry::builder().build();
/// let handle = Session::id(&sessions.open("ada", 7)?).to_string();
/// assert_eq!(*sessions.resume("ada", &handle)?, 7);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema), schemars(inline))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The name or the handle of a session."))]
#[serde(transparent)]
pub struct SessionId(Box<str>);

impl SessionId {
    pub(crate) fn of(handle: Secret) -> Self {
        Self(handle.expose().into())
    }

    /// The name, or the handle as 32 hexadecimal digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for SessionId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl OptionalText for SessionId {
    fn text(&self, _: Token) -> Option<&str> {
        Some(&self.0)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionId").finish_non_exhaustive()
    }
}

/// A name, or an owner with a secret. The owner is part of the key, so that another's handle is
/// simply not there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SessionKey<Text = Arc<str>> {
    Name(Text),
    Handle(Text, Secret),
}

impl SessionKey {
    #[inline]
    pub(super) fn borrowed(&self) -> SessionKey<&str> {
        match self {
            Self::Name(name) => SessionKey::Name(name),
            Self::Handle(owner, secret) => SessionKey::Handle(owner, *secret),
        }
    }

    pub(super) fn id(&self) -> SessionId {
        SessionId(match self {
            Self::Name(name) => Box::from(&**name),
            Self::Handle(_, secret) => secret.expose().into(),
        })
    }

    pub(super) fn owner(&self) -> Option<&Arc<str>> {
        match self {
            Self::Name(_) => None,
            Self::Handle(owner, _) => Some(owner),
        }
    }
}

impl<'a> SessionKey<&'a str> {
    #[inline]
    pub(super) fn named(name: &'a str) -> Result<Self> {
        LABEL_BYTES.check("a session's name", name.len()).map(|()| Self::Name(name))
    }

    pub(super) fn owned(self) -> SessionKey {
        match self {
            Self::Name(name) => SessionKey::Name(name.into()),
            Self::Handle(owner, secret) => SessionKey::Handle(owner.into(), secret),
        }
    }
}

/// Names the session in a message, without its secret.
impl fmt::Display for SessionKey<&str> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "the session {}", Quoted(name)),
            Self::Handle(owner, _) => write!(f, "this session of {}", Quoted(owner)),
        }
    }
}
