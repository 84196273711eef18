//! Runs the program in a folder of its own, on a database that the test can open too.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;

use leasehold::{Clock, Database};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PATIENCE, Place, eventually};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_leasehold");

/// Makes a test of each named `fn(Site)` for SQLite and for PostgreSQL.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::{harness::Site, support::Place};

            #[test]
            fn sqlite() {
                super::$test(Site::new());
            }

            #[test]
            #[ignore = "needs scripts/with-postgres"]
            fn postgres() {
                super::$test(Site::on(Place::postgres()));
            }
        }
    )+};
}

pub(crate) use on_both;

pub struct Site {
    pub place: Place,
    folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        Self::on(Place::sqlite())
    }

    pub fn on(place: Place) -> Self {
        Self { place, folder: TempDir::new().unwrap() }
    }

    pub fn open(&self) -> Database {
        self.place.open_with(Clock::system())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The names in the program's working folder.
    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Any program, in the folder and with the database in `LEASEHOLD_DB`.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("LEASEHOLD_DB", self.place.location());
        for name in ["NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LEASEHOLD_OWNER"] {
            command.env_remove(name);
        }
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(PROGRAM);
        command.args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.feed(arguments, b"")
    }

    pub fn feed(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Finished {
        Finished::of(&mut self.command(arguments), input.as_ref())
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    /// Runs `work` while two servers move money between indexed accounts, whose sum is always [`TOTAL`].
    pub fn while_servers_write<T>(&self, work: impl FnOnce() -> T) -> T {
        let db = self.open();
        let accounts = db.collection::<Value>("accounts");
        accounts.index("by_balance", ["/balance"]).wait().unwrap();
        for id in 0..ACCOUNTS {
            accounts.put(id.to_string(), &json!({ "balance": TOTAL / ACCOUNTS })).wait().unwrap();
        }
        let (stop, transfers) = (AtomicBool::new(false), AtomicU64::new(0));
        thread::scope(|scope| {
            let _stop = SetOnDrop(&stop);
            for _ in 0..2 {
                scope.spawn(|| {
                    let db = self.open();
                    while !stop.load(Ordering::Relaxed) {
                        transfer(&db);
                        transfers.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            eventually("the servers write", || transfers.load(Ordering::Relaxed) > 2);
            work()
        })
    }
}

const ACCOUNTS: i64 = 20;
pub const TOTAL: i64 = 2000;

fn transfer(db: &Database) {
    let accounts = db.collection::<Value>("accounts");
    let changes = [-1, 1].map(|change| (fastrand::i64(0..ACCOUNTS).to_string(), change));
    let transfer = db.transact_blocking(|tx| {
        for (id, change) in &changes {
            let balance = tx.get(&accounts, id).wait()?.unwrap().value["balance"].as_i64().unwrap();
            tx.put(&accounts, id, &json!({ "balance": balance + change }))?;
        }
        Ok(())
    });
    transfer.wait().unwrap();
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = piped(command);
        let mut stdin = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // It may refuse its input without reading all of it.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    /// The stdout of a success.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that it has printed nothing but one line, on stderr, that has `words`.
    #[track_caller]
    pub fn fails(self, status: i32, words: &str) -> String {
        assert_eq!((self.status, &*self.stdout), (Some(status), ""), "{self:?}");
        assert!(self.stderr.starts_with("leasehold: "), "{self:?}");
        assert!(self.stderr.lines().count() == 1 && self.stderr.contains(words), "{self:?}");
        self.stderr
    }
}

pub fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A program that goes on. Dropping it kills it.
pub struct Running {
    pub child: Child,
    pub stdin: Option<ChildStdin>,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = piped(command);
        let stdout = lines_of(child.stdout.take().unwrap());
        let stderr = lines_of(child.stderr.take().unwrap());
        Self { stdin: child.stdin.take(), child, stdout, stderr }
    }

    #[track_caller]
    pub fn line(&self) -> String {
        let line = self.stdout.recv_timeout(PATIENCE);
        line.unwrap_or_else(|why| panic!("{why}: {:?}", Vec::from_iter(self.stderr.try_iter())))
    }

    #[track_caller]
    pub fn message(&self) -> String {
        self.stderr.recv_timeout(PATIENCE).unwrap()
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        exit_of(&mut self.child)
    }

    /// The rest of stdout, which ends once every process that has inherited it has gone.
    #[track_caller]
    pub fn rest(&self) -> Vec<String> {
        let next = || match self.stdout.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("some process still has stdout"),
            line => line.ok(),
        };
        std::iter::from_fn(next).collect()
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn exit_of(child: &mut Child) -> ExitStatus {
    eventually("the program exits", || child.try_wait().unwrap().is_some());
    child.wait().unwrap()
}

fn lines_of(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = channel();
    let mut stream = BufReader::new(stream).lines().map_while(Result::ok);
    thread::spawn(move || stream.try_for_each(|line| sender.send(line)));
    lines
}

/// The cells of each line of a table, which two spaces or more keep apart.
pub fn cells(table: &str) -> Vec<Vec<&str>> {
    let rows = table.lines().map(|line| line.split("  ").map(str::trim));
    rows.map(|row| row.filter(|cell| !cell.is_empty()).collect()).collect()
}

pub fn column<'a>(values: &'a [Value], name: &str) -> Vec<&'a Value> {
    values.iter().map(|value| &value[name]).collect()
}
