//! What differs between Unix and Windows. Both files have the same items:
//!
//! | Item | Does |
//! |---|---|
//! | `FOLDER_VARIABLE`, `folder`, `make_private` | Names the user's folder; makes it, and checks it |
//! | `socket_name`, `listener_options` | Names the socket; limits it to this user |
//! | `is_listening` | Whether the socket can still be found |
//! | `check_peer` | Refuses a connection to or from another user |
//! | `spawn_detached`, `detach` | The launch's part and the shared process's part in parting ways |

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(super) use self::unix::*;
#[cfg(windows)]
pub(super) use self::windows::*;
