//! Stands between a client and the test's server, and loses or delays what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::support::PATIENCE;
use crate::support::postgres::with_params;

/// A write or a grant that holds this text springs the trap. It travels with its `COMMIT`.
pub const BAIT: &str = "take-the-bait";

#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    CutBeforeCommit,
    CutAfterCommit,
    /// Keeps the bait from the server until [`Relay::resume`].
    Delay,
}

#[derive(Default)]
struct State {
    trap: Option<(Trap, &'static str)>,
    is_delaying: bool,
    is_frozen: bool,
    is_deaf: bool,
    is_closed: bool,
    clients: Vec<TcpStream>,
    /// The server's ends of connections whose loss it has not been told of.
    stranded: Option<Vec<TcpStream>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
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

    /// Has the trap sprung by other text, such as a statement's when a connection first prepares it.
    pub fn set_with_bait(&self, trap: Trap, bait: &'static str) {
        self.shared.change(|state| state.trap = Some((trap, bait)));
    }

    /// Waits until the bait is being delayed.
    pub fn await_delay(&self) {
        let Shared { state, changed } = &*self.shared;
        let waited =
            changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |s| !s.is_delaying);
        assert!(!waited.unwrap().1.timed_out(), "no bait came");
    }

    /// Passes nothing on, like a server that has been stopped.
    pub fn freeze(&self) {
        self.shared.change(|state| state.is_frozen = true);
    }

    pub fn resume(&self) {
        self.shared.change(|state| (state.is_frozen, state.is_delaying) = (false, false));
    }

    pub fn drop_notifications(&self) {
        self.shared.change(|state| state.is_deaf = true);
    }

    /// Ends every connection for its client, and leaves the server believing in it.
    pub fn strand(&self) {
        self.shared.change(|state| state.stranded = Some(Vec::new()));
        self.cut();
    }

    pub fn cut(&self) {
        self.shared.change(|state| {
            state.clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
        });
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
        let is_doomed = &Mutex::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = self.answers(server, client, is_doomed);
                let _ = client.shutdown(Shutdown::Both);
            });
            let _ = self.requests(client, server, is_doomed);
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
        is_doomed: &Mutex<bool>,
    ) -> std::io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = client.read(&mut buffer)?;
            let bytes = &buffer[..length];
            let holds = |bait: &str| bytes.windows(bait.len()).any(|part| part == bait.as_bytes());
            let sprung = self.change(|state| state.trap.take_if(|(_, bait)| holds(bait)));
            match sprung.map(|(trap, _)| trap) {
                _ if bytes.is_empty() => return Ok(()),
                Some(Trap::CutBeforeCommit) => return Ok(()),
                Some(Trap::CutAfterCommit) => *is_doomed.lock().unwrap() = true,
                Some(Trap::Delay) => {
                    self.change(|state| state.is_delaying = true);
                    self.pause_while(|state| state.is_delaying);
                }
                None => {}
            }
            self.pause_while(|state| state.is_frozen);
            server.write_all(bytes)?;
        }
    }

    /// Without TLS, each of the server's messages is a tag, a length that counts itself, and a body.
    fn answers(
        &self,
        mut server: &TcpStream,
        mut client: &TcpStream,
        is_doomed: &Mutex<bool>,
    ) -> std::io::Result<()> {
        loop {
            let mut message = vec![0; 5];
            server.read_exact(&mut message)?;
            message.resize(1 + u32::from_be_bytes(message[1..].try_into().unwrap()) as usize, 0);
            server.read_exact(&mut message[5..])?;
            if *is_doomed.lock().unwrap() && message.ends_with(b"COMMIT\0") {
                return Ok(());
            }
            if !(message[0] == b'A' && self.state.lock().unwrap().is_deaf) {
                client.write_all(&message)?;
            }
        }
    }
}
