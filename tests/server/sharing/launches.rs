//! Which launches share a process, and when it starts and ends.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::{fs, thread};

use rustix::process::{Signal, kill_process, kill_process_group};
use serde_json::json;

use super::{SharedSite, has_ended, pid, served_by};
use crate::harness::{LONG, Server, complaint_of, example, request};
use crate::support::eventually;

#[test]
fn twenty_launches_at_once_agree_on_one_process() {
    let site = SharedSite::new();
    // While the test has the lock of a process that is ending, the launches gather behind it.
    let ending = site.pose_as_the_process();
    let mut launches = Vec::from_iter((0..20).map(|_| site.launch()));
    for launch in &launches {
        let threads = format!("/proc/{}/task", launch.pid());
        eventually("it tries to connect", || fs::read_dir(&threads).unwrap().count() > 1);
    }
    assert!(site.shared_processes().is_empty());
    ending.unlock().unwrap();

    let served_by = BTreeSet::from_iter(launches.iter_mut().map(served_by));
    assert_eq!(Vec::from_iter(served_by), site.shared_processes());
    assert_eq!(site.shared_processes().len(), 1);
    // A process that was started in vain would have said so.
    assert_eq!(fs::read_to_string(site.file("log")).unwrap(), "");

    let session =
        launches[0].call("open_session", json!({ "agent": "ada" })).ok()["session"].take();
    launches[19].call("close_session", json!({ "agent": "ada", "session": session })).ok();
    assert!(launches[7].log_line().ends_with(&format!("{:?}", site.file("log"))));
}

#[test]
fn no_launch_fails_while_processes_keep_going_idle() {
    let site = SharedSite::new();
    let come_and_go = || {
        for _ in 0..8 {
            let mut launch = Server::start(&mut site.command(0));
            served_by(&mut launch);
            launch.close();
        }
    };
    thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(come_and_go))));
    eventually("the last process ends", || site.shared_processes().is_empty());
}

#[test]
fn a_launch_that_is_connected_but_never_accepted_goes_to_the_next_process() {
    let site = SharedSite::new();
    let first = served_by(&mut site.launch());
    kill_process(pid(first), Signal::STOP).unwrap();
    let status = format!("/proc/{first}/status");
    eventually("it stops", || fs::read_to_string(&status).unwrap().contains("State:\tT"));

    let mut late = site.launch();
    let call = late.begin("stats", json!({}));
    eventually("the launch has a socket", || {
        let files = fs::read_dir(format!("/proc/{}/fd", late.pid())).unwrap().flatten();
        let mut targets = files.filter_map(|file| fs::read_link(file.path()).ok());
        targets.any(|target| target.to_string_lossy().starts_with("socket:"))
    });
    super::kill(first);
    assert_ne!(late.reply(call).ok()["pid"], first);
}

#[test]
fn the_process_outlives_its_first_launch_and_ends_in_order_after_its_last() {
    let site = SharedSite::new();
    let mut first = Server::start(&mut site.command(1));
    let process = served_by(&mut first);
    let mut last = Server::start(&mut site.command(1));
    assert_eq!(served_by(&mut last), process);

    first.close();
    last.call("create_task", json!({ "id": "a", "value": {} })).ok();
    assert_eq!(served_by(&mut last), process);
    last.close();
    eventually("the process ends", || has_ended(process));
    assert!(!site.path("state.db-wal").exists(), "the database was not closed");
}

#[test]
fn killing_the_first_launch_with_its_process_group_spares_the_others() {
    let site = SharedSite::new();
    let mut first = Server::start(site.command(LONG).process_group(0));
    let process = served_by(&mut first);
    let mut other = site.launch();
    other.hold("bob", "src");
    first.queue(json!({ "agent": "ada", "paths": ["src"] }));

    kill_process_group(pid(first.pid()), Signal::KILL).unwrap();
    other.until_waiting(0);
    assert_eq!(served_by(&mut other), process);
}

#[test]
fn other_arguments_or_other_files_by_the_same_names_get_another_process() {
    let site = SharedSite::new();
    fs::create_dir(site.path("elsewhere")).unwrap();
    let processes = [
        served_by(&mut site.launch()),
        served_by(&mut Server::start(site.command(LONG).arg("--session-idle-ms=5"))),
        served_by(&mut Server::start(site.command(LONG).current_dir(site.path("elsewhere")))),
    ];
    assert_eq!(BTreeSet::from(processes).len(), 3);
    assert_eq!(served_by(&mut site.launch()), processes[0]);
}

#[test]
fn a_process_that_cannot_start_fails_its_launch_with_the_reason() {
    let site = SharedSite::new();
    site.write("state.db", "These are notes, and not a database.\n".repeat(200));
    let complaint = complaint_of(&mut site.command(LONG));
    assert!(complaint.contains("failed as it started"), "{complaint}");
    assert!(complaint.contains("workspace: corrupt: "), "{complaint}");
}

#[test]
fn a_folder_whose_path_is_too_long_for_a_socket_is_named_as_the_cause() {
    let site = SharedSite::new();
    let long = site.path(&"x".repeat(120));
    fs::create_dir(&long).unwrap();
    let complaint = complaint_of(site.command(LONG).env("TMPDIR", long));
    assert!(complaint.contains(".sock") && complaint.contains("TMPDIR"), "{complaint}");
}

#[test]
fn a_process_restores_its_files_when_they_are_cleaned_away() {
    let site = SharedSite::new();
    let mut first = site.launch();
    let process = served_by(&mut first);
    let address = site.file("address");
    fs::rename(site.folder(), site.folder().with_extension("removed")).unwrap();
    eventually("the files are back", || address.exists());
    assert_eq!(served_by(&mut site.launch()), process);
    assert_eq!(served_by(&mut first), process);
}

#[test]
fn old_files_are_removed_unless_their_process_lives() {
    let site = SharedSite::new();
    let files = || fs::read_dir(site.folder()).unwrap().map(|entry| entry.unwrap().path());
    super::kill(served_by(&mut Server::start(&mut site.command(LONG + 1))));
    let dead = BTreeSet::from_iter(files());
    served_by(&mut Server::start(&mut site.command(LONG + 2)));
    let living = Vec::from_iter(files().filter(|file| !dead.contains(file)));
    assert!(dead.iter().all(|file| file.exists()), "recent files were removed");

    for log in files().filter(|file| file.extension().unwrap() == "log") {
        fs::File::open(log).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    served_by(&mut site.launch());
    assert!(dead.iter().all(|file| !file.exists()) && living.iter().all(|file| file.exists()));
}

#[test]
fn every_call_is_answered_after_stdin_has_closed() {
    let site = SharedSite::new();
    let mut launch = site.launch();
    launch.hold("ada", "src");
    let waiting = launch.queue(json!({ "agent": "bob", "paths": ["src"] }));
    // This byte marks the end of input between the relay and the process, so it has to be disarmed.
    launch.send_bytes(&[0xff; 100_000]);
    launch.send_bytes(b"\n");
    let last = request(99, "tools/call", json!({ "name": "stats" }));
    launch.send_bytes(last.to_string().as_bytes());
    launch.close();
    launch.reply(99).ok();
    launch.reply(waiting).fails("cancelled");
}

#[test]
fn launches_of_the_example_share_an_index_for_each_working_directory() {
    let site = SharedSite::new();
    let launch = |folder: &str| {
        let mut command = example("shared_index");
        Server::start(command.current_dir(site.path(folder)).env("TMPDIR", site.path("")))
    };
    let spell = |launch: &mut Server| {
        let mut reply = launch.call("spell", json!({ "word": "lease" }));
        reply.0["result"]["content"][0]["text"].take()
    };
    for (folder, words) in [("a", "\u{feff}lease\r\nhold"), ("b é", "other")] {
        fs::create_dir(site.path(folder)).unwrap();
        site.write(&format!("{folder}/words.txt"), words);
    }
    assert_eq!(spell(&mut launch("a")), "known");
    assert_eq!(spell(&mut launch("b é")), "unknown");
    // Only the index that the first launch loaded still has the word.
    fs::remove_file(site.path("a/words.txt")).unwrap();
    assert_eq!(spell(&mut launch("a")), "known");
    assert_eq!(site.shared_processes().len(), 1);
}
