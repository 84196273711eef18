//! Text for a setter, in whichever form a tool's arguments hold it.

use super::sealed::Token;
use crate::bounds::LABEL_BYTES;
use crate::error::Result;

/// A `str` or a `String`, or a reference to or an `Option` of one. `None` leaves the option unset.
///
/// This trait is sealed.
///
/// # Examples
///
/// ```
/// let purpose: Option<String> = None;
/// let locks = leasehold::LockManager::new();
/// locks.exclusive("a").owner("ada").purpose(purpose).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
pub trait OptionalText {
    #[doc(hidden)]
    fn text(&self, _: Token) -> Option<&str>;
}

impl OptionalText for str {
    fn text(&self, _: Token) -> Option<&str> {
        Some(self)
    }
}

impl OptionalText for String {
    fn text(&self, _: Token) -> Option<&str> {
        Some(self)
    }
}

impl<T: OptionalText + ?Sized> OptionalText for &T {
    fn text(&self, token: Token) -> Option<&str> {
        T::text(self, token)
    }
}

impl<T: OptionalText> OptionalText for Option<T> {
    fn text(&self, token: Token) -> Option<&str> {
        self.as_ref()?.text(token)
    }
}

/// The label in a setter's argument, unless it is too long. `what` names it in the error.
#[inline]
pub(crate) fn checked_label<'a>(
    what: &str,
    text: &'a impl OptionalText,
) -> Result<Option<&'a str>> {
    text.text(Token).map(|text| LABEL_BYTES.check(what, text.len()).map(|()| text)).transpose()
}

/// A copy of the [`checked_label`].
pub(crate) fn label(what: &str, text: impl OptionalText) -> Result<Option<Box<str>>> {
    Ok(checked_label(what, &text)?.map(Box::from))
}

/// Models often send "" for an argument that they mean to leave out, and those calls are no retries.
pub(crate) fn retry_key(text: impl OptionalText) -> Result<Option<Box<str>>> {
    Ok(label("the retry key", text)?.filter(|key| !key.is_empty()))
}
