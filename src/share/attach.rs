//! Connects a launch to the shared process, and starts one if there is none.
//!
//! Until its deadline, a launch looks at the locks and then tries to connect:
//!
//! | `start` | `alive` | Means | The launch |
//! |---|---|---|---|
//! | another's | | Another launch is looking, or has started a process | only tries |
//! | ours | held | A process is starting, listening or ending | only tries |
//! | ours | free | There is no process | removes the stale address, starts one, and keeps `start` |
//!
//! `start` only saves work. If a launch is killed just after starting a process, another may start a
//! second, and the one of the two that does not get `alive` exits.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, thread};

use interprocess::local_socket::{ConnectOptions, Stream};

use super::place::{Place, SHARED_PROCESS, unusable};
use super::wire::{self, Hello};
use super::{Share, log, sys};
use crate::error::{Code, Error, Result};
use crate::report::Readable;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How many processes a launch starts that exit with success before it has reached any.
const MAX_STARTS: u32 = 8;
/// A longer log is emptied for the next process.
const LOG_BYTES: u64 = 1 << 20;
/// How much of the log an error shows.
const LOG_TAIL_BYTES: u64 = 2 << 10;

/// All that it takes to find or start the shared process.
#[derive(Clone)]
pub(super) struct Launcher {
    place: Place,
    program: PathBuf,
    arguments: Vec<OsString>,
    timeout: Duration,
}

/// One end of a connection, which one thread reads while another writes.
#[derive(Clone)]
pub(super) struct Socket(Arc<Stream>);

/// A process that this launch has started, and that it has not yet reached.
struct Starting {
    process: Option<Child>,
    /// The length of the log before it started.
    log_start: u64,
    _start_lock: File,
}

impl Launcher {
    pub(super) fn new(share: &Share) -> Result<Self> {
        let unknown = |error| Error::caused(Code::Other, "cannot find this program's file", error);
        let program = env::current_exe().map_err(unknown)?;
        let file = fs::metadata(&program).map_err(unknown)?;
        let built = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let arguments: Vec<_> = env::args_os().skip(1).collect();

        let build = format!("{} {} {built:?} {}", wire::VERSION, file.len(), arguments.len());
        let identity = [program.as_os_str(), build.as_ref()].into_iter();
        let identity = identity.chain(arguments.iter().chain(&share.config).map(AsRef::as_ref));
        let place = Place::new(&share.name, identity)?;
        Ok(Self { place, program, arguments, timeout: share.timeout })
    }

    /// Connects and runs `handshake`, all within the timeout.
    pub(super) fn attach<T: Send + 'static>(
        &self,
        handshake: impl FnOnce(&mut BufReader<Socket>) -> Result<T> + Send + 'static,
    ) -> Result<(BufReader<Socket>, T)> {
        // A named pipe has no timeouts, so a thread does the waiting. A process that is stopped holds
        // that thread until it resumes or dies.
        let (launcher, (sender, outcome)) = (self.clone(), mpsc::channel());
        spawn_thread(move || {
            let attached = launcher.connect_or_start().and_then(|mut socket| {
                let greeted = handshake(&mut socket)?;
                Ok((socket, greeted))
            });
            let _ = sender.send(attached);
        })?;
        outcome.recv_timeout(self.timeout).unwrap_or_else(|_| Err(self.timed_out()))
    }

    fn connect_or_start(&self) -> Result<BufReader<Socket>> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        let mut starting: Option<Starting> = None;
        let mut starts = 1;
        while began.elapsed() < self.timeout {
            self.place.prepare()?;
            match &mut starting {
                None => starting = self.start_unless_there_is_one()?,
                Some(started) => match started.exit_status() {
                    None => {}
                    // It lost the race for `alive`, or has already served others and gone idle.
                    Some(status) if status.success() && starts < MAX_STARTS => {
                        (starting, starts) = (None, starts + 1);
                    }
                    Some(status) => return Err(self.failed(status, started.log_start)),
                },
            }
            match self.connect() {
                Ok(socket) => return Ok(socket),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(unusable(&self.place.file("sock"), error));
                }
                // It is starting, ending or dead.
                Err(_) => {}
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause + pause / 2);
        }
        Err(self.timed_out())
    }

    fn connect(&self) -> io::Result<BufReader<Socket>> {
        let address = self.place.address().ok_or(io::ErrorKind::NotFound)?;
        let name = sys::socket_name(&self.place, &address)?;
        let stream = ConnectOptions::new().name(name).connect_sync()?;
        sys::check_peer(&stream)?;

        let mut socket = BufReader::with_capacity(64 << 10, Socket(Arc::new(stream)));
        let mut secret = String::new();
        (&mut socket).take(wire::OPENING_BYTES).read_line(&mut secret)?;
        if secret.strip_suffix('\n') != Some(&address.secret) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let working_directory = env::current_dir().ok().map(Into::into);
        let hello = Hello { version: wire::VERSION.into(), working_directory };
        socket.get_mut().write_all((serde_json::to_string(&hello)? + "\n").as_bytes())?;

        let path = self.place.file("log");
        log(format_args!("served by the shared process {}, whose log is {path:?}", address.pid));
        Ok(socket)
    }

    fn start_unless_there_is_one(&self) -> Result<Option<Starting>> {
        let Some(start_lock) = self.place.try_lock("start")? else { return Ok(None) };
        let Some(alive) = self.place.try_lock("alive")? else { return Ok(None) };
        self.place.withdraw();
        drop(alive);

        let (stdout, stderr, log_start) =
            self.open_log().map_err(|error| unusable(&self.place.file("log"), error))?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env(SHARED_PROCESS, &self.place.stem);
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let process = sys::spawn_detached(&mut command).map_err(|error| {
            Error::caused(Code::Other, format_args!("cannot run {:?}", self.program), error)
        })?;
        Ok(Some(Starting { process: Some(process), log_start, _start_lock: start_lock }))
    }

    /// Two handles that append to the log, and its length.
    fn open_log(&self) -> io::Result<(File, File, u64)> {
        let path = self.place.file("log");
        if fs::metadata(&path).is_ok_and(|log| log.len() > LOG_BYTES) {
            File::create(&path)?;
        }
        let log = File::options().append(true).create(true).open(&path)?;
        let length = fs::metadata(&path)?.len();
        Ok((log.try_clone()?, log, length))
    }

    fn failed(&self, status: ExitStatus, log_start: u64) -> Error {
        let (path, mut tail) = (self.place.file("log"), Vec::new());
        // Without the log, the status is still worth reporting.
        let _ = File::open(&path).and_then(|mut log| {
            let start = log_start.max(log.metadata()?.len().saturating_sub(LOG_TAIL_BYTES));
            log.seek(SeekFrom::Start(start))?;
            log.take(LOG_TAIL_BYTES).read_to_end(&mut tail)
        });
        let tail = String::from_utf8_lossy(tail.trim_ascii());
        let message = format!("the shared process failed as it started ({status}): {tail:?}");
        Error::new(Code::Other, message).with_next_step(format!("Read its log, {path:?}."))
    }

    fn timed_out(&self) -> Error {
        let (timeout, path) = (Readable(self.timeout), self.place.file("log"));
        let message = format!(
            "gave up after {timeout} of waiting for the shared process, whose log is {path:?}"
        );
        Error::new(Code::TimedOut, message)
    }
}

impl Starting {
    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.try_wait().ok()?
    }
}

impl Drop for Starting {
    /// Collects the process when it ends, so that it leaves no zombie while this launch lasts.
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = spawn_thread(move || drop(process.wait()));
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name("leasehold-relay".into()).spawn(work);
    thread.map(drop).map_err(|error| Error::caused(Code::Other, "cannot start a thread", error))
}
