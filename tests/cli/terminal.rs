//! What differs on a terminal. util-linux's `script` provides one.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{PROGRAM, Running, Site};

/// The shell's `line` calls the program `$L`.
fn on_terminal(site: &Site, line: &str) -> Command {
    // Under a caller that ignores Ctrl-C, as a background job does, no trap could be set.
    let mut script = site.program("env");
    script.args([
        "--default-signal=INT",
        "script",
        "--quiet",
        "--return",
        "--command",
        line,
        "/dev/null",
    ]);
    script.env("L", PROGRAM).env("SHELL", "/bin/sh").env("TERM", "xterm");
    script
}

fn screen_of(command: &mut Command) -> String {
    Running::start(command).rest().join("\n")
}

#[test]
fn there_is_colour_only_on_a_terminal_and_not_with_no_color() {
    let site = Site::new();
    let _lease =
        site.open().locks().exclusive("src").ttl(crate::support::secs(600)).wait().unwrap();
    assert!(screen_of(&mut on_terminal(&site, "$L status")).starts_with("\u{1b}[1mSTATE"));
    for line in ["NO_COLOR=1 $L status", "$L status | cat", "$L status --json"] {
        let screen = screen_of(&mut on_terminal(&site, line));
        assert!(screen.contains("src") && !screen.contains('\u{1b}'), "{screen:?}");
    }
}

#[test]
fn a_backup_is_not_printed_on_a_terminal() {
    let site = Site::new();
    site.open();
    let screen = screen_of(&mut on_terminal(&site, "$L backup -"));
    assert!(screen.ends_with("so it is not printed on a terminal"), "{screen}");
}

#[test]
fn an_import_shows_its_progress_on_a_terminal() {
    let site = Site::new();
    // The line ends only once the bar has been seen.
    let line = r#"(printf '{"id":1,"value":1}'; read line </dev/tty) | $L import tasks"#;
    let mut child = crate::harness::piped(&mut on_terminal(&site, line));
    let (mut screen, mut stdout) = (Vec::new(), child.stdout.take().unwrap());
    while !screen.ends_with(b"18 B") {
        let mut byte = [0];
        std::io::Read::read_exact(&mut stdout, &mut byte).unwrap();
        screen.extend(byte);
    }
    child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert!(std::io::read_to_string(stdout).unwrap().ends_with("imported 1 record\r\n"));
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_command_that_is_run_has_the_terminal_and_gets_ctrl_c_from_it() {
    assert_eq!(output_after_ctrl_c("env"), ["interrupted"]);
}

#[test]
fn ctrl_c_is_not_passed_on_a_second_time() {
    // In a session of its own, the command can get the signal only by way of the program.
    assert_eq!(output_after_ctrl_c("setsid"), [""; 0]);
}

#[test]
fn ctrl_c_stops_a_loop_of_runs() {
    let site = Site::new();
    site.open();
    let script = "for n in 1 2; do $L run --key k -- sh -c 'echo ready; exec cat'; done";
    let mut terminal = on_terminal(&site, r#"exec bash -c "$SCRIPT""#);
    let mut running = Running::start(terminal.env("SCRIPT", script));
    assert_eq!(running.line(), "ready");
    running.say("\x03");
    assert_eq!(running.status().code(), Some(130));
    assert!(!running.rest().concat().contains("ready"));
}

#[test]
fn whatever_waits_for_a_holder_says_so() {
    let site = Site::new();
    let db = site.open();
    let tasks = db.collection::<u8>("tasks").guarded_by("work").wait().unwrap();
    tasks.put("t1", &1).wait().unwrap();
    for line in ["put tasks t1 2", "delete tasks t1", "run --key work --wait-ms 600000 true"] {
        let claim = db.locks().exclusive("work/t1").owner("ada").ttl(crate::support::secs(600));
        let lease = claim.wait().unwrap();
        let mut running = Running::start(&mut on_terminal(&site, &format!("$L {line}")));
        let expected = format!("leasehold: waiting for ada (fence {})", lease.fence());
        assert_eq!(running.line(), expected);
        drop(lease);
        assert!(running.status().success(), "{:?}", running.rest());
    }
    assert!(!screen_of(&mut on_terminal(&site, "$L put tasks t1 3")).contains("waiting"));
}

#[test]
fn a_bare_value_is_escaped_only_on_a_terminal() {
    let (site, value) = (Site::new(), "\"a\u{7f}\u{9b}2J\u{202e}\"");
    site.run(&["put", "tasks", "t1", value]).ok();
    assert_eq!(site.run(&["get", "tasks", "t1", "--value"]).ok(), format!("{value}\n"));
    let screen = screen_of(&mut on_terminal(&site, "$L get tasks t1 --value"));
    assert_eq!(screen, r#""a\u007f\u009b2J\u202e""#);
}

/// Runs a script by way of `launcher`, types a line and Ctrl-C, and then ends it.
fn output_after_ctrl_c(launcher: &str) -> Vec<String> {
    let site = Site::new();
    site.open();
    let script = r#"
        [ -t 0 ] && [ -t 1 ] && read line && echo "read $line"
        trap 'was=interrupted' INT
        trap 'echo answer' USR1
        trap 'echo $was; exit 9' TERM
        echo "ready $(cut -d" " -f4 /proc/$PPID/stat)"
        while true; do sleep 0.02; done"#;
    let line = format!(r#"exec $L run --key k -- {launcher} sh -c "$SCRIPT""#);
    let mut running = Running::start(on_terminal(&site, &line).env("SCRIPT", script));
    running.say("typed");
    assert_eq!([running.line(), running.line()], ["typed", "read typed"]);
    let holder = running.line().strip_prefix("ready ").unwrap().parse().unwrap();
    let holder = Pid::from_raw(holder).unwrap();

    // The terminal sends the signal before it echoes the key. It is typed often, since one that is passed
    // on can merge with the terminal's own in the supervisor.
    for _ in 0..12 {
        running.say("\x03");
        assert_eq!(running.line(), "^C");
        kill_process(holder, Signal::USR1).unwrap();
        assert_eq!(running.line(), "answer");
    }
    kill_process(holder, Signal::TERM).unwrap();
    assert_eq!(running.status().code(), Some(9));
    running.rest().into_iter().filter(|line| !line.is_empty()).collect()
}
