//! The shared process's side: it takes the `alive` lock, accepts clients, and stops when it is idle.
//!
//! | State | Socket and address | Left by |
//! |---|---|---|
//! | Starting | None | The first `accept`, so a process that fails before that is never reached |
//! | Listening | Published | Having had no client for the idle time |
//! | Ended | Withdrawn | Exiting, which frees `alive` for a successor |
//!
//! A connection counts as a client from before it is greeted. One that arrives as the process goes idle
//! is therefore either served, or closed before its launch has sent anything.

use std::pin::pin;
use std::time::Duration;
use std::{fmt, io, mem, process};

use interprocess::local_socket::tokio::Listener as SocketListener;
use interprocess::local_socket::traits::tokio::Listener as _;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::place::{Address, Place, unusable};
use super::{log, sys};
use crate::error::Result;
use crate::request::DEFAULT_TIMEOUT;
use crate::secret::Secret;

/// The least time that the first client gets to arrive, however short the idle time is.
const FIRST_CLIENT: Duration = Duration::from_secs(5);
/// How often the files are checked.
const CHECK_FILES: Duration = Duration::from_secs(5);
/// The pause after a failed accept, as when the process is out of descriptors.
const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Gives the shared process its clients, from [`Share::relay_or_listen`](super::Share::relay_or_listen).
///
/// # Examples
///
/// ```
/// async fn greet_each(mut listener: leasehold::share::Listener) -> leasehold::Result<()> {
///     while let Some(client) = listener.accept().await? {
///         eprintln!("an agent works in {:?}", client.working_directory());
///     }
///     Ok(())
/// }
/// ```
pub struct Listener {
    place: Place,
    idle: Duration,
    state: State,
    has_had_client: bool,
    /// Each client has a receiver of this, and nothing is ever sent.
    clients: watch::Sender<()>,
    greetings: JoinSet<io::Result<Client>>,
}

#[allow(clippy::large_enum_variant, reason = "a process has one, and it is large only on Windows")]
enum State {
    Starting,
    Listening(SocketListener, Address),
    Ended,
}

impl Listener {
    /// Becomes the shared process, unless another already is.
    pub(super) fn elect(place: Place, idle: Duration) -> Result<Option<Self>> {
        sys::detach();
        place.prepare()?;
        let Some(alive) = place.try_lock("alive")? else {
            log(format_args!("process {} ends, since another is the shared one", process::id()));
            return Ok(None);
        };
        // The lock lasts until the process exits, so a successor never overlaps with its clean-up.
        mem::forget(alive);
        place.withdraw();
        place.remove_old_neighbours();
        let (clients, greetings) = (watch::Sender::new(()), JoinSet::new());
        let state = State::Starting;
        Ok(Some(Self { place, idle, state, has_had_client: false, clients, greetings }))
    }

    /// Waits for the next client. It gives `None` once there has been none for the idle time, and from
    /// then on. The process should then close what it has open, and exit.
    ///
    /// Launches wait for the first call of this, so do before it whatever may keep the server from
    /// starting. They then fail with the reason.
    ///
    /// # Errors
    ///
    /// `storage` if the socket cannot be made.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has its I/O and time drivers.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no client. The idle time starts again with the next call.
    pub async fn accept(&mut self) -> Result<Option<Client>> {
        if let State::Starting = self.state {
            self.listen()?;
        }
        let mut idle = pin!(self.until_idle());
        while let State::Listening(socket, address) = &self.state {
            tokio::select! {
                biased;
                Some(Ok(greeted)) = self.greetings.join_next() => match greeted {
                    Ok(client) => {
                        self.has_had_client = true;
                        return Ok(Some(client));
                    }
                    Err(error) => log(format_args!("refused a connection: {error}")),
                },
                accepted = socket.accept() => match accepted {
                    Ok(stream) => {
                        let secret = address.secret.clone();
                        let greeting = Client::greet(stream, secret, self.clients.subscribe());
                        self.greetings.spawn(async { timeout(DEFAULT_TIMEOUT, greeting).await? });
                        idle.set(self.until_idle());
                    }
                    Err(error) => {
                        log(format_args!("cannot accept a connection: {error}"));
                        sleep(AFTER_FAILURE).await;
                    }
                },
                () = &mut idle => self.end(),
                () = sleep(CHECK_FILES) => self.restore_files().unwrap_or_else(log),
            }
        }
        Ok(None)
    }

    fn until_idle(&self) -> impl Future<Output = ()> + use<> {
        let clients = self.clients.clone();
        let idle = if self.has_had_client { self.idle } else { self.idle.max(FIRST_CLIENT) };
        async move {
            clients.closed().await;
            sleep(idle).await;
        }
    }

    fn listen(&mut self) -> Result<()> {
        let random = || Secret::random().map(Secret::expose);
        let address = Address { pid: process::id(), pipe: random()?, secret: random()? };
        self.place.prepare()?;
        self.place.withdraw();
        let socket = sys::socket_name(&self.place, &address)
            .and_then(|name| sys::listener_options()?.name(name).create_tokio())
            .map_err(|error| unusable(&self.place.file("sock"), error))?;
        self.place.publish(&address)?;
        self.state = State::Listening(socket, address);
        Ok(())
    }

    /// Undoes the work of a cleaner of temporary files. Without the socket launches would wait in vain,
    /// and without the lock they would start a second process.
    fn restore_files(&mut self) -> Result<()> {
        if !self.place.file("alive").exists() {
            self.place.prepare()?;
            mem::forget(self.place.try_lock("alive")?);
        }
        let is_whole = self.place.address().is_some() && sys::is_listening(&self.place);
        if is_whole { Ok(()) } else { self.listen() }
    }

    fn end(&mut self) {
        // If `alive` has been removed, the address may be that of a second process.
        if let State::Listening(_, address) = mem::replace(&mut self.state, State::Ended)
            && self.place.address() == Some(address)
        {
            self.place.withdraw();
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("clients", &self.clients.receiver_count())
            .field("idle", &self.idle)
            .finish_non_exhaustive()
    }
}
