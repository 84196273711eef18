//! The first server of the README and the guide, and the guide's commands that run it.

const GUIDE: &str = include_str!("../../docs/guide.md");

/// The first block of code in a page that starts with this.
fn block(page: &str, start: &str) -> String {
    let page = page.replace('\r', "");
    let mut blocks = page.split("```").filter_map(|fenced| Some(fenced.split_once('\n')?.1));
    blocks.find(|code| code.starts_with(start)).expect("the page should have the block").to_owned()
}

#[test]
fn the_first_server_in_the_manual_is_the_minimal_example() {
    let example = include_str!("../../examples/minimal_server.rs").replace('\r', "");
    let (_, code) = example.split_once("\n\n").unwrap();
    for page in [include_str!("../../README.md"), GUIDE] {
        assert_eq!(block(page, "use leasehold"), code);
    }
}

#[test]
#[cfg(unix)]
fn the_guides_two_agents_lose_no_call() {
    use crate::harness::{Site, example, stdout_of};

    let site = Site::new();
    std::fs::create_dir_all(site.path("target/debug")).unwrap();
    let server = example("minimal_server");
    std::os::unix::fs::symlink(server.get_program(), site.path("target/debug/counters")).unwrap();
    let mut shell = std::process::Command::new("sh");
    let answer = stdout_of(shell.current_dir(site.path("")).args(["-c", &block(GUIDE, "agent()")]));
    let promised = r#""value":201"#;
    assert!(answer.contains(promised) && GUIDE.contains(promised), "{answer}");
}
