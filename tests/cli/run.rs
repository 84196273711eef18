//! `run`. A command that is to go on reads stdin, or sleeps for longer than any test lasts.

use std::fs;
use std::time::Instant;

use leasehold::Claim;
use rustix::process::Signal;

use crate::harness::{Finished, PROGRAM, Running, Site, on_both};
use crate::support::{eventually, secs};

on_both!(
    the_command_runs_under_a_lease_whose_fence_it_is_told,
    a_busy_key_gives_75_and_names_its_holder_unless_it_comes_free_in_time,
    a_lost_lease_ends_the_command_and_all_that_it_has_started,
    commands_on_one_key_take_turns,
);

/// Says "ready" once it has a child, and an orphan in the background.
const FAMILY: &str = "(sleep 100 &); sleep 100 & echo ready; wait";

fn start(site: &Site, options: &[&str], script: &str) -> Running {
    site.start(&[&["run", "--key", "k"], options, &["--", "sh", "-c", script]].concat())
}

fn started(site: &Site, script: &str) -> Running {
    site.open();
    let running = start(site, &[], script);
    assert_eq!(running.line(), "ready");
    running
}

fn the_command_runs_under_a_lease_whose_fence_it_is_told(site: Site) {
    let script = "echo $LEASEHOLD_FENCE; read line; echo got $line; echo oops >&2; exit 3";
    let locks = site.open().locks();
    let mut running = start(&site, &["--key", "other"], script);
    let fence = running.line();
    let [holder] = &locks.holders().wait().unwrap()[..] else { panic!() };
    assert_eq!(
        (holder.fence.to_string(), &holder.keys[..]),
        (fence, &["k", "other"].map(String::from)[..])
    );
    assert!(holder.owner.as_ref().unwrap().ends_with(&format!("(pid {})", running.child.id())));
    assert_eq!(holder.purpose.as_deref(), Some("sh"));

    running.say("this");
    assert_eq!((running.line(), running.message()), ("got this".into(), "oops".into()));
    assert_eq!(running.status().code(), Some(3));
    assert_eq!(locks.holders().wait().unwrap(), []);
}

#[test]
fn the_status_is_as_a_shell_would_give_it() {
    let site = Site::new();
    assert_eq!(site.run(&["run", "--key", "k", "echo", "--json", "a  b"]).ok(), "--json a  b\n");
    assert_eq!(start(&site, &[], "kill -KILL $$").status().code(), Some(137));
    site.run(&["run", "--key", "k", "--", "./missing"]).fails(127, "\"./missing\"");
    fs::write(site.path("notes"), "").unwrap();
    site.run(&["run", "--key", "k", "--", "./notes"]).fails(126, "\"./notes\"");
    site.run(&["run", "--key", "k", "--db", "no/such.db", "--", "true"]).fails(125, "such.db");
}

fn a_busy_key_gives_75_and_names_its_holder_unless_it_comes_free_in_time(site: Site) {
    let locks = site.open().locks();
    let lease = locks.shared("k/a").owner("ada").purpose("review").ttl(secs(3600)).wait().unwrap();
    let message = site.run(&["run", "--key", "k", "--", "echo", "ran"]);
    let message = message.fails(75, "\"ada\" with the purpose \"review\"");
    assert!(message.contains(&format!("fence {} was granted ", lease.fence())), "{message}");
    assert_eq!(start(&site, &["--shared"], "echo shared").rest(), ["shared"]);

    let patient = start(&site, &["--wait-ms", "600000", "--owner", "bob"], "echo ran");
    eventually("it queues", || !locks.waiters().wait().unwrap().is_empty());
    drop(lease);
    assert_eq!(patient.rest(), ["ran"]);
}

fn commands_on_one_key_take_turns(site: Site) {
    let script = "echo in $LEASEHOLD_FENCE >> log; sleep 0.05; echo out $LEASEHOLD_FENCE >> log";
    for mut running in [(); 5].map(|()| start(&site, &["--wait-ms", "600000"], script)) {
        assert!(running.status().success(), "{}", running.message());
    }
    let log = fs::read_to_string(site.path("log")).unwrap();
    let fences = log.lines().filter_map(|line| line.strip_prefix("in ")?.parse::<u64>().ok());
    let mut fences = Vec::from_iter(fences);
    fences.sort_unstable();
    assert_eq!(log, String::from_iter(fences.iter().map(|it| format!("in {it}\nout {it}\n"))));
    assert_eq!(fences.len(), 5);
}

#[test]
fn a_database_that_is_slow_for_a_moment_is_no_busy_key() {
    let site = Site::new();
    let _db = site.open();
    let sqlite = rusqlite::Connection::open(site.place.location()).unwrap();
    sqlite.execute_batch("BEGIN IMMEDIATE").unwrap();
    let started = Instant::now();
    let mut running = start(&site, &[], "echo ran");
    // Nothing shows that a request has had its second. On a slow machine this tests less, and passes.
    std::thread::sleep(secs(2));
    drop(sqlite);
    // A machine that stalls can make the moment outlast the 10 s that the database is given.
    match running.status().code() {
        Some(75) => assert!(started.elapsed() >= secs(10), "{}", running.message()),
        status => assert_eq!((status, running.rest()), (Some(0), vec!["ran".into()])),
    }
}

#[test]
fn the_lease_is_renewed_while_the_command_runs() {
    let site = Site::new();
    let running = start(&site, &["--ttl-ms", "9000"], "echo ready; read line");
    assert_eq!(running.line(), "ready");
    let locks = site.open().locks();
    eventually("it lasts past its first TTL", || {
        let holder = locks.holders().wait().unwrap().remove(0);
        holder.held_ms.unwrap() + holder.expires_in_ms > 11_000
    });
}

fn a_lost_lease_ends_the_command_and_all_that_it_has_started(site: Site) {
    let family = if cfg!(target_os = "linux") { FAMILY } else { "sleep 100 & echo ready; wait" };
    let mut running = started(&site, &format!("trap 'echo tidied; exit 0' TERM; {family}"));
    let locks = site.open().locks();
    locks.revoke(locks.holders().wait().unwrap()[0].fence, "stuck").wait().unwrap();
    assert_eq!(running.status().code(), Some(76));
    assert_eq!(running.rest(), ["tidied"]);
    let message = running.message();
    assert!(message.ends_with("revoked (\"stuck\"), so the command was ended"), "{message}");
}

/// A shell that saw its child end first would finish without ever having been asked to.
#[test]
fn a_process_is_asked_to_end_before_its_children_are() {
    let shell = "(trap 'echo tidied; exit 0' TERM; sleep 100 & echo ready; wait) &";
    let site = Site::new();
    let running = started(&site, &format!("{} wait", shell.repeat(40)));
    (1..40).for_each(|_| assert_eq!(running.line(), "ready"));
    let locks = site.open().locks();
    locks.revoke(locks.holders().wait().unwrap()[0].fence, "stuck").wait().unwrap();
    assert_eq!(running.rest(), ["tidied"; 40]);
}

#[test]
fn a_command_that_ignores_the_request_to_end_is_killed() {
    let site = Site::new();
    let mut running = started(&site, "trap '' TERM; sleep 100 & echo ready; wait");
    let locks = site.open().locks();
    locks.revoke(locks.holders().wait().unwrap()[0].fence, "stuck").wait().unwrap();
    assert_eq!((running.status().code(), running.rest()), (Some(76), vec![]));
}

#[test]
fn a_lease_that_expires_while_the_program_is_stopped_is_reported() {
    let site = Site::new();
    let locks = site.open().locks();
    let mut running = start(&site, &["--ttl-ms", "5000"], "echo ready; read line");
    assert_eq!(running.line(), "ready");
    running.signal(Signal::STOP);
    eventually("it expires", || {
        locks.conflicts([Claim::exclusive("k")]).wait().unwrap().is_empty()
    });
    running.say("finish");
    running.signal(Signal::CONT);
    assert_eq!(running.status().code(), Some(76));
    assert!(running.message().contains("expired"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_command_does_not_go_on_when_the_program_is_killed() {
    let site = Site::new();
    let running = started(&site, FAMILY);
    running.signal(Signal::KILL);
    assert_eq!(running.rest(), [""; 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_goes_on_when_the_command_or_its_supervisor_is_killed() {
    for target in ["$$", "$PPID"] {
        let site = Site::new();
        let mut running =
            start(&site, &[], &FAMILY.replace("echo ready", &format!("kill -KILL {target}")));
        assert_eq!((running.status().code(), running.rest()), (Some(137), vec![]));
    }
}

#[test]
fn a_daemon_outlives_a_command_that_finishes() {
    let site = Site::new();
    let mut running = start(&site, &[], "exec 3<&0; (read line <&3; echo $line) &");
    assert!(running.status().success());
    running.say("alive");
    assert_eq!(running.rest(), ["alive"]);
}

#[test]
fn signals_are_passed_on_and_the_lease_is_held_until_the_command_ends() {
    let site = Site::new();
    let signals = [("TERM", Signal::TERM), ("USR1", Signal::USR1), ("USR2", Signal::USR2)];
    let traps = String::from_iter(signals.map(|(name, _)| format!("trap 'echo {name}' {name}; ")));
    let mut running =
        started(&site, &format!("{traps}echo ready; until [ -e stop ]; do sleep 0.02; done"));
    for (name, signal) in signals {
        running.signal(signal);
        assert_eq!(running.line(), name);
    }
    assert_eq!(site.open().locks().holders().wait().unwrap().len(), 1);
    fs::write(site.path("stop"), "").unwrap();
    assert_eq!((running.status().code(), running.rest()), (Some(0), vec![]));

    let mut running = started(&site, "echo ready; exec sleep 100");
    running.signal(Signal::TERM);
    assert_eq!(running.status().code(), Some(143));
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_that_the_caller_ignores_is_ignored_by_the_command_too() {
    let site = Site::new();
    let script = "kill -HUP $$; echo survived";
    let mut nohup = site.program("nohup");
    let running = Running::start(nohup.args([PROGRAM, "run", "--key", "k", "sh", "-c", script]));
    assert_eq!(running.rest(), ["survived"]);
}

#[test]
#[cfg(target_os = "linux")]
fn it_dies_of_the_interrupt_that_the_command_died_of_and_leaves_nothing_behind() {
    use std::os::unix::process::ExitStatusExt;

    let site = Site::new();
    let locks = site.open().locks();
    let end_with = |last: &str| {
        let script = format!("ulimit -c 0; (sleep 100 &); {last}");
        let mut env = site.program("env");
        env.args(["--default-signal=INT,QUIT", PROGRAM, "run", "--key", "k", "sh", "-c", &script]);
        Running::start(&mut env)
    };
    for (name, signal) in [("INT", Signal::INT), ("QUIT", Signal::QUIT)] {
        let mut running = end_with(&format!("kill -{name} $$"));
        assert_eq!((running.status().signal(), running.rest()), (Some(signal.as_raw()), vec![]));
        assert_eq!(locks.holders().wait().unwrap(), []);
    }
    assert_eq!(start(&site, &[], "exit 130").status().code(), Some(130));
}

#[test]
fn the_default_owner_is_as_the_help_says() {
    let site = Site::new();
    let owner = |user: Option<&str>| {
        let mut run = site.command(&["run", "--key", "k", PROGRAM, "status", "--json"]);
        run.env_remove("USER").env_remove("USERNAME").envs(user.map(|user| ("USER", user)));
        Finished::of(&mut run, b"").json()[0]["holders"][0]["owner"].as_str().unwrap().to_owned()
    };
    assert!(owner(Some("ada")).starts_with("ada (pid "));
    assert!(owner(None).starts_with("leasehold run (pid "));
    assert!(site.run(&["run", "--help"]).ok().contains("$USER"));
}
