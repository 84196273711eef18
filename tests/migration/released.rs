//! A process of release 0.1.0, which runs [`program`](crate::program).

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use leasehold::Code;
use leasehold::database::Journal;
use serde_json::{Value, json};

use crate::program::{Answer, Call};
use crate::support::{Child, Place, cargo_test_variables, eventually};

static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/released"));
    build.args([
        "0.1.0",
        "build",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/migration/program.rs"),
    ]);
    for variable in cargo_test_variables() {
        build.env_remove(variable);
    }
    let built = build.stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "the program could not be built against the release");
    String::from_utf8(built.stdout).unwrap().trim_end().to_owned()
});

/// Dropping it kills the process.
pub struct Released(Child);

impl Released {
    #[track_caller]
    pub fn open(place: &Place) -> Self {
        let journal = (place.journal() == Some(Journal::Rollback)).then_some("rollback");
        Self::spawn(Command::new(&*PROGRAM).arg(location(place)).args(journal)).unwrap()
    }

    /// Gives the error's report if the database is refused.
    pub fn try_open(location: &str) -> Result<Self, Value> {
        Self::spawn(Command::new(&*PROGRAM).arg(location))
    }

    fn spawn(command: &mut Command) -> Result<Self, Value> {
        let mut released = Self(Child::spawn_program(command));
        released.hear().map(|_| released)
    }

    pub fn start(&mut self, call: &Call) {
        self.0.say(json!(call));
    }

    #[track_caller]
    pub fn hear(&mut self) -> Answer {
        serde_json::from_str(&self.0.hear()).unwrap()
    }

    #[track_caller]
    pub fn answer(&mut self, call: Call) -> Answer {
        self.start(&call);
        self.hear()
    }

    #[track_caller]
    pub fn ok(&mut self, call: Call) -> Value {
        self.answer(call).unwrap()
    }

    /// Makes a request that has to wait, and returns once it is in the queue.
    pub fn queue(&mut self, key: &str) {
        self.ok(Call::Queue(key.into()));
        eventually("the request is queued", || {
            self.ok(Call::Waiters).as_array().unwrap().iter().any(|it| it["owner"] == key)
        });
    }

    #[track_caller]
    pub fn assert_refuses(&mut self, call: Call) {
        assert_eq!(code_of(self.answer(call.clone())), Some(Code::UnsupportedFormat), "{call:?}");
    }
}

/// Where the release finds a place. It cannot work behind a transaction pooler.
pub fn location(place: &Place) -> String {
    #[cfg(feature = "postgres")]
    if let Some(schema) = place.schema() {
        return schema.direct_url();
    }
    place.location()
}

pub fn code_of<T>(answer: Result<T, Value>) -> Option<Code> {
    answer.err().map(|report| serde_json::from_value(report["code"].clone()).unwrap())
}
