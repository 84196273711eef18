//! What holds for every subcommand: help, bad input, secrets and closed pipes.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::path::Path;

use leasehold::Claim;

use crate::harness::{Finished, PROGRAM, Site, exit_of, on_both, piped};

on_both!(
    bad_input_gets_one_line_and_creates_no_database,
    only_the_command_that_creates_the_database_says_so,
    no_secret_is_printed_but_into_a_backup
);

const SUBCOMMANDS: [&str; 15] = [
    "status",
    "revoke",
    "run",
    "jobs",
    "list",
    "get",
    "put",
    "delete",
    "watch",
    "import",
    "export",
    "backup",
    "restore",
    "check",
    "completions",
];

#[test]
fn every_subcommand_has_an_example_in_its_help_and_is_completed_by_each_shell() {
    let site = Site::new();
    let help = site.run(&["--help"]).ok();
    let bare = site.run(&[]);
    assert_eq!((bare.status, bare.stderr.trim_end()), (Some(2), help.trim_end()));
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n  help").next().unwrap();
    let listed = listed
        .lines()
        .filter(|line| !line.starts_with("   "))
        .map(|line| line.split_whitespace().next().unwrap());
    assert_eq!(Vec::from_iter(listed), SUBCOMMANDS);

    let scripts =
        ["bash", "zsh", "fish", "powershell"].map(|it| site.run(&["completions", it]).ok());
    for name in SUBCOMMANDS {
        let help = site.run(&[name, "-h"]).ok();
        assert!(help.contains(&format!("Examples:\n  leasehold {name} ")), "{help}");
        assert!(scripts.iter().all(|script| script.contains(name)));
    }
}

fn bad_input_gets_one_line_and_creates_no_database(site: Site) {
    let long = "x".repeat(2000);
    let cases: &[(&[&str], i32, &str)] = &[
        (&["status"], 1, "not_found"),
        (&["list", "tasks"], 1, "not_found"),
        (&["get", "tasks", "t1"], 1, "not_found"),
        (&["watch", "tasks"], 1, "not_found"),
        (&["export", "tasks", "out.jsonl"], 1, "not_found"),
        (&["backup", "out.backup"], 1, "not_found"),
        (&["check"], 1, "not_found"),
        (&["delete", "tasks", "t1"], 1, "not_found"),
        (&["revoke", "7"], 1, "not_found"),
        (&["jobs", "crawl", "retry", "j1"], 1, "not_found"),
        (&["put", "tasks", "t1", "{title: 1}"], 1, "not JSON"),
        (&["put", "tasks", "t1", "todo"], 1, "double quotes"),
        (&["put", "tasks", "t1", "1e999"], 1, "invalid_input"),
        (&["put", "tasks", "t1", r#""\ud83d""#], 1, "invalid_input"),
        (&["put", "tasks", "", "1"], 1, "an id cannot be empty"),
        (&["put", "", "t1", "1"], 1, "name cannot be empty"),
        (&["put", "tasks", &long, "1"], 1, "limit_exceeded"),
        (&["put", "tasks", "t1", "1", "--if-version", "3"], 1, "conflict"),
        (&["import", "tasks", "missing.jsonl"], 1, "missing.jsonl"),
        (&["import", "tasks", "."], 1, "could not read"),
        (&["restore", "missing.backup"], 1, "missing.backup"),
        (&["run", "--key", "../up", "--", "true"], 125, "climbs out"),
        (&["run", "--key", "k", "--ttl-ms", "0", "--", "true"], 125, "invalid_input"),
        #[cfg(unix)]
        (&["run", "--key", "k", "--", "no-such-program"], 127, "was not found"),
        #[cfg(unix)]
        (&["run", "--key", "k", "--", "./missing"], 127, "was not found"),
        (&["run", "--key", "k"], 125, "<COMMAND>"),
        (&["run", "--key", "k", "--wait-ms", "soon", "--", "true"], 125, "'soon'"),
        (&["--jsno", "run", "--key", "k", "--", "true"], 125, "'--jsno'"),
        (&["get", "run"], 2, "<ID>"),
        (&["--json", "run", "--kye", "k", "--", "true"], 125, "'--kye'"),
        (&["revoke", "seven"], 2, "'seven'"),
        (&["stauts"], 2, "'status'"),
        (&["list", "tasks", "--equals", "1"], 2, "--index"),
        (&["jobs", "crawl", "retry"], 2, "<ID>"),
        (&["jobs", "crawl", "--state", "stuck"], 2, "failed, blocked"),
    ];
    for (arguments, status, words) in cases {
        site.run(arguments).fails(*status, words);
    }
    site.run(&["status"]).fails(1, "not_found");
    assert_eq!(site.files(), [""; 0]);
}

fn only_the_command_that_creates_the_database_says_so(site: Site) {
    let run = || site.run(&["run", "--key", "k", "--", PROGRAM, "--version"]).stderr;
    let first = run();
    assert!(first.starts_with("leasehold: created ") && first.lines().count() == 1, "{first}");
    assert_eq!(run(), "");
}

#[test]
fn a_new_database_is_named_by_its_whole_path_whichever_command_creates_it() {
    let site = Site::new();
    site.open();
    site.run(&["backup", "b"]).ok();
    let commands: [&[&str]; _] = [&["put", "c", "a", "1"], &["import", "c"], &["restore", "b"]];
    for arguments in commands {
        let [new, foreign] = ["new", "foreign"].map(|name| format!("{name}-{}.db", arguments[0]));
        let sqlite = rusqlite::Connection::open(site.path(&foreign)).unwrap();
        sqlite.execute_batch("CREATE TABLE theirs (a)").unwrap();
        for (name, words) in
            [(new, "created the database"), (foreign, "added leasehold's tables to")]
        {
            let output =
                site.feed(&[arguments, &["--db", &name]].concat(), r#"{"id":1,"value":1}"#);
            let line = output.stderr.lines().next().unwrap();
            let path = line.strip_prefix(&format!("leasehold: {words} ")).expect(line);
            let path = Path::new(path.trim_matches('"'));
            assert!(path.is_absolute() && path.ends_with(name), "{line}");
        }
    }
}

#[test]
fn a_mistyped_url_is_neither_printed_nor_taken_for_a_file() {
    let site = Site::new();
    let urls = [
        "postgres:/ada:hunter2@127.0.0.1:1/app",
        "postgres//ada:hunter2@127.0.0.1:1/app",
        "//ada:hunter2@127.0.0.1:1/app",
        "ada:hunter2@127.0.0.1:1",
        "sqlite:state.db",
        "file:state.db",
    ];
    for url in urls {
        for arguments in [&["status"][..], &["put", "tasks", "t1", "1"], &["restore", "-"]] {
            let refusal = site.run(&[arguments, &["--db", url]].concat()).fails(1, "like a URL");
            assert!(!refusal.contains("hunter"), "{refusal}");
        }
        assert!(!site.run(&["status", url]).fails(2, "unexpected").contains("hunter"));
    }
    assert_eq!(site.files(), [""; 0]);
    if cfg!(unix) {
        site.run(&["put", "tasks", "t1", "1", "--db", "./a:b.db"]).ok();
        site.run(&["get", "tasks", "t1", "--db", "a:b.db"]).ok();
    }
}

#[test]
fn the_database_is_named_by_the_flag_or_else_by_the_variable() {
    let site = Site::new();
    site.run(&["put", "tasks", "t1", "1", "--db", "other.db"]).ok();
    assert_eq!(site.run(&["--db", "other.db", "get", "tasks", "t1", "--value"]).ok(), "1\n");
    site.run(&["get", "tasks", "t1"]).fails(1, "not_found");
    Finished::of(site.command(&["status"]).env_remove("LEASEHOLD_DB"), b"")
        .fails(2, "LEASEHOLD_DB");
    let mut run = site.command(&["run", "--key", "k", "--", "true"]);
    Finished::of(run.env_remove("LEASEHOLD_DB"), b"").fails(125, "LEASEHOLD_DB");
}

#[test]
fn a_file_that_is_no_database_is_refused_and_kept() {
    let (site, notes) = (Site::new(), "These are notes, and not a database.\n".repeat(200));
    fs::write(site.place.location(), &notes).unwrap();
    for arguments in [&["status"][..], &["check"], &["put", "tasks", "t1", "1"]] {
        site.run(arguments).fails(1, "corrupt");
    }
    assert!(fs::read_to_string(site.place.location()).unwrap() == notes);
}

#[test]
fn a_password_is_not_printed_wherever_it_is_typed() {
    let site = Site::new();
    site.run(&["put", "tasks", "t1", "1"]).ok();
    // A server that hangs up on everybody.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));

    let long = format!("postgres://ada:{}@{address}/app", "hunter2".repeat(40));
    let in_query = format!("postgres://{address}/app?password=hunter2&sslmode=disable");
    let odd = format!("postgres://ada:a@b \"c' hunter2@{address}/app");
    for url in [&format!("postgres://ada:hunter2@{address}/app"), &long, &in_query, &odd] {
        let mistyped = format!("--bd={url}");
        let cases: [&[&str]; _] = [
            &["status", url],
            &[url],
            &["status", &mistyped],
            &["revoke", url],
            &["list", "tasks", "--index", url],
            &["get", url, "t1"],
            &["jobs", url],
            &["backup", url],
            &["restore", url],
        ];
        let mut outputs = Vec::from(cases.map(|arguments| site.run(arguments)));
        if url != &odd {
            outputs.push(site.run(&["status", "--db", url]));
        }
        assert!(outputs.iter().all(|output| output.status != Some(0)), "{outputs:?}");
        outputs
            .push(Finished::of(site.command(&["status", "--help"]).env("LEASEHOLD_DB", url), b""));
        for output in outputs {
            assert!(!format!("{output:?}").contains("hunter"), "{output:?}");
        }
    }
}

fn no_secret_is_printed_but_into_a_backup(site: Site) {
    let db = site.open();
    let reservation = db.locks().reserve([Claim::exclusive("src")]).wait().unwrap();
    let session = db.sessions::<u8>("agents").open("ada", &1).wait().unwrap();
    let queue = db.queue::<u8, ()>("crawl");
    queue.push(&1).wait().unwrap();
    let job = queue.reserve().wait().unwrap();
    let secrets = [
        serde_json::to_value(reservation.id()),
        serde_json::to_value(session),
        serde_json::to_value(job.reservation.id()),
    ];
    let secrets = secrets.map(|secret| secret.unwrap().as_str().unwrap().to_owned());

    let mut printed = String::new();
    let status = site.run(&["status", "--json"]).json().remove(0);
    let collections = status["collections"].as_array().unwrap();
    assert!(collections.len() >= 3, "{status}");
    for name in collections.iter().map(|collection| collection["name"].as_str().unwrap()) {
        let cases: [&[&str]; _] = [
            &["list", name],
            &["export", name],
            &["watch", name, "--since", "0"],
            &["get", name, "a"],
            &["put", name, "a", "1"],
            &["delete", name, "a"],
            &["import", name],
        ];
        cases
            .iter()
            .for_each(|arguments| printed += &site.run(arguments).fails(1, "library's own"));
    }
    for arguments in [&["status", "--all"][..], &["jobs", "crawl"], &["check"]] {
        printed += &site.run(arguments).ok();
        printed += &site.run(&[arguments, &["--json"]].concat()).ok();
    }
    printed += &site.run(&["run", "--key", "src", "--", "true"]).fails(75, "busy");
    let backup = site.run(&["backup", "-"]).ok();
    printed += &site.run(&["revoke", &reservation.fence().to_string(), "--json"]).ok();
    for secret in secrets {
        assert!(backup.contains(&secret) && !printed.contains(&secret), "{secret}: {printed}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let site = Site::new();
    let lines = (0..2000).map(|id| format!("{{\"id\":{id},\"value\":\"{}\"}}\n", "x".repeat(200)));
    site.feed(&["import", "tasks"], String::from_iter(lines)).ok();
    site.run(&["put", "quiet", "a", "1"]).ok();
    let mut cases: Vec<(&[&str], _)> = vec![
        (&["list", "tasks"], 0),
        (&["list", "tasks", "--json"], 0),
        (&["export", "tasks"], 0),
        (&["status", "--watch"], 0),
        (&["backup", "-"], 1),
    ];
    if cfg!(unix) {
        cases.push((&["watch", "quiet", "--since", "0"], 0));
    }
    for (arguments, status) in cases {
        let mut child = piped(&mut site.command(arguments));
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!(exit_of(&mut child).code(), Some(status), "{arguments:?}");
        let stderr = std::io::read_to_string(child.stderr.unwrap()).unwrap();
        assert!(stderr.lines().all(|line| line.contains("watching")), "{arguments:?}: {stderr}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_a_failure() {
    let site = Site::new();
    site.run(&["put", "tasks", "t1", "1"]).ok();
    for arguments in [&["export", "tasks"][..], &["backup", "-"], &["status"]] {
        let full = fs::File::create("/dev/full").unwrap();
        let output = site.command(arguments).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments:?}");
        assert!(String::from_utf8(output.stderr).unwrap().contains("No space left"));
    }
}
