//! A relay on loopback that adds latency to each round trip to the server, and counts them.
//!
//! What a client sends is passed on at once, and what the server sends is held for all of [`LATENCY`].
//! Neither end can tell that from half of it each way, and it takes one sleep instead of two. A thread
//! does the sleeping, since it wakes within some 100 µs where tokio's timer rounds up to a millisecond.
//!
//! A round trip begins when a client sends on a connection for the first time since it was last sent
//! something there. So statements that are pipelined count once, and time plays no part in the count.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

pub const LATENCY: Duration = Duration::from_millis(5);

/// It listens until the program ends.
pub struct Relay {
    url: String,
    round_trips: Arc<AtomicU64>,
}

impl Relay {
    pub fn to(url: &str) -> Self {
        let (user, rest) = url.split_once('@').expect("the URL names a user");
        let (server, database) = rest.split_once('/').expect("the URL names a database");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{user}@{}/{database}", listener.local_addr().unwrap());
        let round_trips = Arc::<AtomicU64>::default();

        let (server, count) = (server.to_owned(), Arc::clone(&round_trips));
        thread::spawn(move || {
            for client in listener.incoming() {
                let (client, server) = (client.unwrap(), TcpStream::connect(&server).unwrap());
                let count = Arc::clone(&count);
                thread::spawn(move || carry(&client, &server, &count));
            }
        });
        Self { url, round_trips }
    }

    /// The URL that the relay was given, with the relay's address in place of the server's.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// How many round trips have begun, on all connections.
    pub fn round_trips(&self) -> u64 {
        self.round_trips.load(SeqCst)
    }
}

/// Moves one connection's bytes until either end closes it.
fn carry(mut client: &TcpStream, mut server: &TcpStream, round_trips: &AtomicU64) {
    client.set_nodelay(true).unwrap();
    server.set_nodelay(true).unwrap();
    let is_answered = &AtomicBool::new(true);
    let (hold, held) = channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = for_each_read(client, |bytes| {
                if is_answered.swap(false, SeqCst) {
                    round_trips.fetch_add(1, SeqCst);
                }
                server.write_all(bytes)
            });
            let _ = server.shutdown(Shutdown::Both);
        });
        // Reading has its own thread, so that an answer in several pieces is not delayed once for each.
        scope.spawn(move || {
            for_each_read(server, |bytes| {
                hold.send((Instant::now() + LATENCY, bytes.to_vec())).map_err(io::Error::other)
            })
        });
        let _ = held.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            is_answered.store(true, SeqCst);
            client.write_all(&bytes)
        });
        let _ = client.shutdown(Shutdown::Both);
    });
}

fn for_each_read(
    mut stream: &TcpStream,
    mut pass_on: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            length => pass_on(&buffer[..length])?,
        }
    }
}
