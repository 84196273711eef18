//! A launch: it carries lines between its stdio and the shared process, and outlives that process.
//!
//! One thread reads stdin, and each connection has a thread that reads it. Both block, so a message
//! costs one wake-up. The link is in one of two states:
//!
//! | State | Left when | By |
//! |---|---|---|
//! | Connected | The connection's input ends | Its thread, which fails the calls in flight |
//! | Disconnected | A call comes, or a subscriber has waited a second | Whichever thread saw that |
//!
//! `link` is locked from noting a call until it is written or taken back. So a call is in flight only
//! if the server may have read all of it, and one that could not be written is safe to send to the
//! next server. The order of the locks is `link`, then `state` or stdout.
//!
//! # The window
//!
//! A server reads calls as fast as they come, and queues the answers that cannot be written. So the
//! relay lets only [`WINDOW`] calls be unanswered. Calls that wait for a long time must not fill it, or
//! the call that would end their wait could not pass. So if it stays full for [`SLOW_CALL`], and not
//! because the client has stopped reading, it is emptied.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::attach::{Launcher, Socket, spawn_thread};
use super::conversation::{Conversation, Message, failure};
use super::{log, wire};
use crate::bounds::MESSAGE_BYTES;
use crate::error::{Code, Error, Result};
use crate::rt::sync::os::{Condvar, Mutex, MutexGuard};

const WINDOW: usize = 32;
const SLOW_CALL: Duration = Duration::from_millis(100);
/// The pause before a reconnection that no call has asked for. A server may die each time it starts.
const RECONNECT: Duration = Duration::from_secs(1);
/// A buffer that a long line has grown past this is given back.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

struct Relay {
    launcher: Launcher,
    link: Mutex<Link>,
    disconnected: Condvar,
    state: Mutex<State>,
    window_opened: Condvar,
    /// Ends [`run`].
    finish: mpsc::Sender<Result<()>>,
}

#[derive(Default)]
struct Link {
    socket: Option<Socket>,
    /// How many connections have ended.
    ended: u64,
    has_input_ended: bool,
}

#[derive(Default)]
struct State {
    conversation: Conversation,
    /// The calls that count against the window.
    unanswered: usize,
    is_writing_to_client: bool,
}

/// Relays until stdin has closed and the server has finished, or until stdout is closed.
pub(super) fn run(launcher: Launcher) -> Result<()> {
    let (finish, finished) = mpsc::channel();
    let relay = Arc::new(Relay {
        launcher,
        link: Mutex::default(),
        disconnected: Condvar::new(),
        state: Mutex::default(),
        window_opened: Condvar::new(),
        finish,
    });
    relay.connect(&mut relay.link.lock())?;
    spawn_thread(move || relay.read_client())?;
    finished.recv().unwrap_or_else(|_| Err(Error::new(Code::Other, "the relay has panicked")))
}

impl Relay {
    fn read_client(self: Arc<Self>) {
        let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
        loop {
            // A line that is too long goes on in pieces, for the server to refuse.
            match next_line(&mut (&mut stdin).take(MESSAGE_BYTES.max as u64), &mut line) {
                Ok(0) => break,
                Ok(length) if length < MESSAGE_BYTES.max && !line.ends_with(b"\n") => {
                    line.push(b'\n');
                }
                Ok(_) => {}
                Err(error) => {
                    return self.end(Err(Error::caused(Code::Other, "cannot read stdin", error)));
                }
            }
            wire::disarm(&mut line);
            self.send_to_server(&line);
        }
        let mut link = self.link.lock();
        link.has_input_ended = true;
        match &mut link.socket {
            // Whether or not this arrives, the connection will end, and its thread ends the relay.
            Some(socket) => drop(socket.write_all(&[wire::END_OF_INPUT])),
            None => self.end(Ok(())),
        }
    }

    fn send_to_server(self: &Arc<Self>, line: &[u8]) {
        let message = Message::parse(line);
        let Some(id) = message.as_ref().and_then(Message::call_id) else {
            // With no server, there is nothing that such a message could refer to.
            self.write(&mut self.link.lock(), message.as_ref(), line);
            return;
        };
        self.enter_window();
        let mut link = self.link.lock();
        // The second try is for a server whose death had not yet been noticed.
        for _ in 0..2 {
            if let Err(error) = self.connect(&mut link) {
                log(&error);
                return self.send_to_client(&failure(id, &error));
            }
            if self.write(&mut link, message.as_ref(), line) {
                return;
            }
            self.state.lock().conversation.take_back(id);
            let ended = link.ended;
            self.disconnected.wait_while(&mut link, |link| link.ended == ended);
        }
        let error =
            Error::new(Code::Closed, "the shared server process ended before it got the call")
                .with_next_step(
                    "Nothing was changed. Try again, and tell the operator if it lasts.",
                );
        self.send_to_client(&failure(id, &error));
    }

    /// Notes a line and writes it, and says whether the server got it.
    fn write(&self, link: &mut Link, message: Option<&Message<'_>>, line: &[u8]) -> bool {
        let line = match message {
            Some(message) => self.state.lock().conversation.on_client(message, line),
            None => Some(Cow::Borrowed(line)),
        };
        line.zip(link.socket.as_mut()).is_some_and(|(line, socket)| socket.write_all(&line).is_ok())
    }

    fn enter_window(&self) {
        let mut state = self.state.lock();
        while state.unanswered >= WINDOW {
            let is_slow = self.window_opened.wait_for(&mut state, SLOW_CALL).timed_out();
            if is_slow && !state.is_writing_to_client {
                state.unanswered = 0;
            }
        }
        state.unanswered += 1;
    }

    /// Connects and repeats the set-up, unless there is a connection.
    fn connect(self: &Arc<Self>, link: &mut MutexGuard<'_, Link>) -> Result<()> {
        if link.socket.is_some() {
            return Ok(());
        }
        let (setup, updates) = {
            let conversation = &self.state.lock().conversation;
            (conversation.setup(), conversation.missed_updates())
        };
        let (reader, mut early) = self.launcher.attach(move |socket| repeat(&setup, socket))?;
        early.extend(updates);
        let (relay, socket) = (Arc::clone(self), reader.get_ref().clone());
        spawn_thread(move || relay.read_server(io::Cursor::new(early).chain(reader)))?;
        link.socket = Some(socket);
        Ok(())
    }

    fn read_server(self: Arc<Self>, mut server: impl BufRead) {
        let mut line = Vec::new();
        // Half a line is all that a death can leave, and the client must not see it.
        while next_line(&mut server, &mut line).is_ok() && line.ends_with(b"\n") {
            let message = Message::parse(&line);
            let mut state = self.state.lock();
            let changed = message.as_ref().and_then(|it| state.conversation.on_server(it, &line));
            if message.is_some_and(|message| message.answer_id().is_some()) {
                state.unanswered = state.unanswered.saturating_sub(1);
                self.window_opened.notify_one();
            }
            state.is_writing_to_client = true;
            drop(state);
            self.send_to_client(changed.as_ref().unwrap_or(&line));
            self.state.lock().is_writing_to_client = false;
        }
        drop(server);
        self.disconnect();
    }

    fn disconnect(self: &Arc<Self>) {
        let mut link = self.link.lock();
        link.socket = None;
        link.ended += 1;
        self.disconnected.notify_one();
        let notices = self.state.lock().conversation.on_death();
        self.send_to_client(&notices);
        if link.has_input_ended {
            return self.end(Ok(()));
        }
        log("the shared process has ended, and another will be started when it is needed");

        let ended = link.ended;
        while !self.state.lock().conversation.missed_updates().is_empty() {
            MutexGuard::unlocked(&mut link, || thread::sleep(RECONNECT));
            // If a later connection has ended too, its thread does this.
            if link.ended != ended || link.has_input_ended {
                return;
            }
            match self.connect(&mut link) {
                Ok(()) => return,
                Err(error) => log(error),
            }
        }
    }

    fn send_to_client(&self, lines: &[u8]) {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(lines).and_then(|()| stdout.flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.end(Ok(())),
            Err(error) => {
                self.end(Err(Error::caused(Code::Other, "cannot write to stdout", error)))
            }
        }
    }

    fn end(&self, outcome: Result<()>) {
        // Only the first outcome is waited for.
        let _ = self.finish.send(outcome);
    }
}

/// Sends the set-up to a new server, and keeps the answers from the client, which has had them.
/// Gives whatever else the server has said meanwhile.
fn repeat(setup: &[Vec<u8>], server: &mut BufReader<Socket>) -> Result<Vec<u8>> {
    let lost = |error| Error::caused(Code::Closed, "lost the new shared process", error);
    let (mut others, mut line) = (Vec::new(), Vec::new());
    for sent in setup {
        server.get_mut().write_all(sent).map_err(lost)?;
        let Some(id) = Message::parse(sent).and_then(|it| it.call_id().cloned()) else { continue };
        loop {
            next_line(server, &mut line).map_err(lost)?;
            if !line.ends_with(b"\n") {
                return Err(lost(io::ErrorKind::UnexpectedEof.into()));
            }
            match Message::parse(&line).filter(|message| message.answer_id() == Some(&id)) {
                // A resource may be gone, say. The client learns of that from its next call.
                Some(answer) if answer.is_error() => {
                    break log(format_args!(
                        "the new shared process refused the repeated call {id}"
                    ));
                }
                Some(_) => break,
                None => others.extend_from_slice(&line),
            }
        }
    }
    Ok(others)
}

fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    line.shrink_to(KEPT_BUFFER_BYTES);
    input.read_until(b'\n', line)
}
