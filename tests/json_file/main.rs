//! `JsonFile`, through its public API.
#![cfg(all(feature = "files", not(leasehold_loom)))]

#[cfg(unix)]
#[path = "../support/full_disk.rs"]
mod full_disk;
#[path = "../support/samples.rs"]
mod samples;
#[path = "../support/mod.rs"]
mod support;

mod layout;
mod lines;
mod lossless;
mod merging;
mod paths;
mod processes;
mod waiting;

use std::fs;

use leasehold::JsonFile;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Board {
    tasks: Vec<Task>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Task {
    id: String,
    votes: u32,
}

fn task(id: impl ToString) -> Task {
    Task { id: id.to_string(), votes: 0 }
}

const TWO_TASKS: &str = r#"{
  "tasks": [
    {
      "id": "a",
      "votes": 0
    },
    {
      "id": "b",
      "votes": 0
    }
  ]
}
"#;

/// A `data.json` in a folder of its own.
struct Fixture<T = Board> {
    folder: TempDir,
    doc: JsonFile<T>,
}

impl<T> Fixture<T> {
    fn missing() -> Self {
        let folder = TempDir::new().unwrap();
        Self { doc: JsonFile::open(folder.path().join("data.json")), folder }
    }

    fn holding(bytes: impl AsRef<[u8]>) -> Self {
        let fixture = Self::missing();
        fixture.save(bytes);
        fixture
    }

    /// Writes the file as an editor would, without the lock.
    fn save(&self, bytes: impl AsRef<[u8]>) {
        fs::write(self.doc.path(), bytes).unwrap();
    }

    fn text(&self) -> String {
        fs::read_to_string(self.doc.path()).unwrap()
    }

    fn temporary_files(&self) -> usize {
        let names = fs::read_dir(&self.folder).unwrap().map(|file| file.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().contains("-tmp-")).count()
    }
}

impl Fixture {
    /// Each task's id and votes, such as "a0 b1".
    fn summary(&self) -> String {
        let tasks = self.doc.read().wait().unwrap().tasks;
        tasks.iter().map(|task| format!("{}{}", task.id, task.votes)).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn handles_requests_and_futures_can_cross_threads() {
    use leasehold::json_file::{Commit, Draft, JsonFileBuilder, Update};
    fn shared<T: Send + Sync>() {}
    fn request<T: Send + IntoFuture<IntoFuture: Send>>() {}
    shared::<(JsonFile<std::cell::Cell<u8>>, JsonFileBuilder<u8>, Draft<u8>)>();
    request::<Commit<Board>>();
    request::<Update<'_, Board, ()>>();
}
