//! Real child processes: a test runs a second copy of itself, which takes the child's part.
//!
//! ```ignore
//! #[test]
//! fn two_processes_meet() {
//!     if let Some(role) = child_role() {
//!         return role.say(format!("hello, {}", role.args[0]));
//!     }
//!     assert_eq!(Child::spawn(["parent"]).hear(), "hello, parent");
//! }
//! ```

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::{env, thread};

use super::PATIENCE;

const ARGS: &str = "LEASEHOLD_TEST_CHILD";
/// Tells the child's own lines from the test harness's.
const MARK: &str = "child says: ";

/// The child's end of the conversation.
pub struct Role {
    pub args: Vec<String>,
}

/// The part to play, if this process is a child.
pub fn child_role() -> Option<Role> {
    env::var(ARGS).ok().map(|args| Role { args: serde_json::from_str(&args).unwrap() })
}

impl Role {
    pub fn say(&self, line: impl Display) {
        println!("{MARK}{line}");
    }

    /// The parent's next line. If the parent has gone, the child exits.
    pub fn hear(&self) -> String {
        std::io::stdin().lines().next().unwrap_or_else(|| process::exit(0)).unwrap()
    }
}

/// The parent's end. Dropping it kills the child.
pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// Runs the calling test again in a new process. Call it on the test's own thread.
    pub fn spawn(args: impl IntoIterator<Item: Display>) -> Self {
        Self::spawn_under(&[], args)
    }

    /// Like [`spawn`](Self::spawn), by way of a command that runs the rest of its command line.
    pub fn spawn_under(command: &[&str], args: impl IntoIterator<Item: Display>) -> Self {
        let mut line = command.iter().map(Into::into).chain([env::current_exe().unwrap()]);
        Self::spawn_as(Command::new(line.next().unwrap()).args(line), args)
    }

    /// Like [`spawn`](Self::spawn), with a command that starts this program.
    pub fn spawn_as(command: &mut Command, args: impl IntoIterator<Item: Display>) -> Self {
        let args: Vec<_> = args.into_iter().map(|arg| arg.to_string()).collect();
        command
            .arg(thread::current().name().expect("a test's thread bears its name"))
            .args(["--exact", "--nocapture", "--include-ignored"])
            .env(ARGS, serde_json::to_string(&args).unwrap());
        Self::spawn_program(command)
    }

    /// Runs another program, which starts the lines that it wants heard as [`Role::say`] does.
    pub fn spawn_program(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if let Some((_, said)) = line.split_once(MARK) {
                    let _ = sender.send(said.to_owned());
                }
            }
        });
        Self { process, lines }
    }

    pub fn say(&mut self, line: impl Display) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Takes the child's input, so that it stays open after the child has gone.
    pub fn take_input(&mut self) -> process::ChildStdin {
        self.process.stdin.take().unwrap()
    }

    #[track_caller]
    pub fn hear(&mut self) -> String {
        self.lines.recv_timeout(3 * PATIENCE).expect("the child said nothing more")
    }

    /// Waits for the child's test to pass.
    #[track_caller]
    pub fn join(mut self) {
        assert!(self.process.wait().unwrap().success(), "the child failed");
    }

    /// Waits for the child to end, and tells whether a signal ended it.
    pub fn is_killed(&mut self) -> bool {
        self.process.wait().unwrap().code().is_none()
    }

    /// Kills the child with no chance to clean up, and returns the lines not yet heard.
    pub fn kill(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.lines.iter().collect()
    }

    /// Like [`kill`](Self::kill), for a child that has no reason to have ended.
    #[track_caller]
    pub fn kill_running(mut self) -> Vec<String> {
        let (status, last_words) = (self.process.try_wait().unwrap(), self.kill());
        assert_eq!(status, None, "the child had ended already, saying {last_words:?}");
        last_words
    }

    /// Freezes the child, and returns once every thread of it has stopped.
    #[cfg(unix)]
    pub fn stop(&self) {
        use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the child had ended already: {status:?}");
    }

    #[cfg(unix)]
    pub fn resume(&self) {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
