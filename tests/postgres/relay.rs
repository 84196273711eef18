//! Stands between a client and the test's server, and loses or delays what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::support::PATIENCE;
use crate::support::postgres::with_params;

/// A call that has this text in a value or a key springs the trap.
pub const BAIT: &str = "take-the-bait";

/// The client's messages that end a call, and a connection.
const SYNC: &[u8] = b"S\0\0\0\x04";
const TERMINATE: &[u8] = b"X\0\0\0\x04";

#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    CutBeforeCommit,
    CutAfterCommit,
    /// Keeps the call from the server until [`Relay::resume`].
    Delay,
    /// Does so with only the call's last message, as if its client had been stopped just before it.
    DelayTheEnd,
}

#[derive(Default)]
struct State {
    trap: Option<(Trap, &'static str)>,
    is_delaying: bool,
    has_delayed_call_ended: bool,
    is_frozen: bool,
    has_stopped_reading: bool,
    is_deaf: bool,
    is_closed: bool,
    round_trips: usize,
    clients: Vec<TcpStream>,
    /// The server's ends of connections whose loss it has not been told of.
    stranded: Option<Vec<TcpStream>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// What the two directions of one connection tell each other.
#[derive(Default)]
struct Link {
    is_doomed: AtomicBool,
    was_delayed: AtomicBool,
    /// Whether the client spoke last. Whenever this becomes true, a round trip begins.
    awaits_answer: AtomicBool,
}

pub struct Relay {
    pub url: String,
    address: String,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn to(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let url = with_params(&url.replacen(&server, &address, 1), "sslmode=disable");
        let shared = Arc::<Shared>::default();
        let own = Arc::clone(&shared);
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let mut state = own.state.lock().unwrap();
                if state.is_closed {
                    return;
                }
                state.clients.push(client.try_clone().unwrap());
                let (server, shared) = (TcpStream::connect(&server).unwrap(), Arc::clone(&own));
                thread::spawn(move || shared.carry(&client, &server));
            }
        });
        Self { url, address, shared }
    }

    pub fn set(&self, trap: Trap) {
        self.set_with_bait(trap, BAIT);
    }

    /// Has the trap sprung by other text among a call's parameters.
    pub fn set_with_bait(&self, trap: Trap, bait: &'static str) {
        self.shared.change(|state| {
            (state.trap, state.has_delayed_call_ended) = (Some((trap, bait)), false);
        });
    }

    /// Waits until the bait is being delayed.
    #[track_caller]
    pub fn await_delay(&self) {
        self.await_state("no bait came", |state| state.is_delaying);
    }

    /// Waits until the server has answered the call that was delayed, even if its client has gone.
    #[track_caller]
    pub fn await_end_of_delayed_call(&self) {
        self.await_state("the server never answered", |state| state.has_delayed_call_ended);
    }

    #[track_caller]
    fn await_state(&self, failure: &str, reached: fn(&State) -> bool) {
        let Shared { state, changed } = &*self.shared;
        let waited = changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |s| !reached(s));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "{failure}");
    }

    /// Passes nothing on, like a server that has been stopped.
    pub fn freeze(&self) {
        self.shared.change(|state| state.is_frozen = true);
    }

    /// Takes nothing more from the server, like a client that has been stopped.
    pub fn stop_reading(&self) {
        self.shared.change(|state| state.has_stopped_reading = true);
    }

    pub fn resume(&self) {
        self.shared.change(|state| {
            (state.is_frozen, state.is_delaying, state.has_stopped_reading) = (false, false, false);
        });
    }

    pub fn drop_notifications(&self) {
        self.shared.change(|state| state.is_deaf = true);
    }

    /// Ends every connection for its client, and leaves the server believing in it, and in any that
    /// ends later.
    pub fn strand(&self) {
        self.shared.change(|state| _ = state.stranded.get_or_insert_default());
        self.cut();
    }

    pub fn cut(&self) {
        self.shared.change(|state| {
            state.clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
        });
    }

    /// How many round trips have begun since this was last called, on all connections together.
    pub fn take_round_trips(&self) -> usize {
        self.shared.change(|state| std::mem::take(&mut state.round_trips))
    }

    pub fn connections_made(&self) -> usize {
        self.shared.state.lock().unwrap().clients.len()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.shared.change(|state| *state = State { is_closed: true, ..State::default() });
        let _wakes_the_listener = TcpStream::connect(&self.address);
    }
}

impl Shared {
    fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let output = change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
        output
    }

    fn pause_while(&self, paused: impl Fn(&State) -> bool) {
        drop(self.changed.wait_while(self.state.lock().unwrap(), |state| paused(state)));
    }

    fn carry(&self, client: &TcpStream, server: &TcpStream) {
        [client, server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
        // Left to itself, the kernel grows this buffer until a large answer fits, and the server never stalls.
        rustix::net::sockopt::set_socket_recv_buffer_size(server, 192 << 10).unwrap();
        let link = &Link::default();
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = self.answers(server, client, link);
                let _ = client.shutdown(Shutdown::Both);
            });
            let _ = self.requests(client, server, link);
            let _ = client.shutdown(Shutdown::Both);
            self.change(|state| match &mut state.stranded {
                Some(stranded) => stranded.push(server.try_clone().unwrap()),
                None => _ = server.shutdown(Shutdown::Both),
            });
            self.pause_while(|state| state.stranded.is_some());
            let _ = server.shutdown(Shutdown::Both);
        });
    }

    fn requests(
        &self,
        mut client: &TcpStream,
        mut server: &TcpStream,
        link: &Link,
    ) -> std::io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = client.read(&mut buffer)?;
            let mut bytes = &buffer[..length];
            let holds = |bait: &str| bytes.windows(bait.len()).any(|part| part == bait.as_bytes());
            let sprung = self.change(|state| state.trap.take_if(|(_, bait)| holds(bait)));
            match sprung.map(|(trap, _)| trap) {
                _ if bytes.is_empty() => return Ok(()),
                Some(Trap::CutBeforeCommit) => return Ok(()),
                Some(Trap::CutAfterCommit) => link.is_doomed.store(true, SeqCst),
                Some(Trap::Delay) => self.delay(link),
                Some(Trap::DelayTheEnd) => {
                    server
                        .write_all(bytes.strip_suffix(SYNC).expect("a small call comes whole"))?;
                    bytes = SYNC;
                    self.delay(link);
                }
                None => {}
            }
            if bytes != TERMINATE && !link.awaits_answer.swap(true, SeqCst) {
                self.change(|state| state.round_trips += 1);
            }
            self.pause_while(|state| state.is_frozen);
            server.write_all(bytes)?;
        }
    }

    fn delay(&self, link: &Link) {
        link.was_delayed.store(true, SeqCst);
        self.change(|state| state.is_delaying = true);
        self.pause_while(|state| state.is_delaying);
    }

    /// Without TLS, each of the server's messages is a tag, a length that counts itself, and a body.
    fn answers(
        &self,
        mut server: &TcpStream,
        mut client: &TcpStream,
        link: &Link,
    ) -> std::io::Result<()> {
        loop {
            let mut message = vec![0; 5];
            server.read_exact(&mut message)?;
            self.pause_while(|state| state.has_stopped_reading);
            message.resize(1 + u32::from_be_bytes(message[1..].try_into().unwrap()) as usize, 0);
            server.read_exact(&mut message[5..])?;
            match message[0] {
                // A procedure has committed by the time that the server calls it complete.
                b'C' if link.is_doomed.load(SeqCst) && message.ends_with(b"CALL\0") => {
                    return Ok(());
                }
                // A notification answers nothing.
                b'A' if self.state.lock().unwrap().is_deaf => continue,
                b'A' => {}
                // The server is ready for the next call.
                b'Z' if link.was_delayed.swap(false, SeqCst) => {
                    link.awaits_answer.store(false, SeqCst);
                    self.change(|state| state.has_delayed_call_ended = true);
                }
                _ => link.awaits_answer.store(false, SeqCst),
            }
            // If the client has gone, it is for `carry` to decide when the server learns of it.
            let _ = client.write_all(&message);
        }
    }
}
