//! Paths as people and models type them.

use leasehold::{Code, DiskCache, Files, JsonFile};

use crate::support::code;
use crate::{Tree, assert_all_fail, names_in};

const COMPOSED: &str = "r\u{e9}sum\u{e9}";
const DECOMPOSED: &str = "re\u{301}sume\u{301}";
const MIXED: &str = "r\u{e9}sume\u{301}";
const UNEXPANDED: [&str; 7] =
    ["~", "~/a", "~ada/a", "$HOME/a", "${workspaceFolder}/a", "x/db-${USER}", "%AppData%/a"];

#[test]
fn a_path_that_ends_as_a_folders_does_never_means_a_file() {
    let tree = Tree::new();
    tree.put("notes", "kept");
    for path in ["notes/", "notes//", "notes/.", "notes/./"] {
        assert_all_fail(tree.every_call(path), Code::InvalidInput, "names a folder");
    }
    for path in ["new/", "new/.", "new/inner/.."] {
        assert_all_fail(tree.every_change(path), Code::InvalidInput, "names a folder");
    }
    assert_eq!((tree.text("notes"), tree.names()), ("kept".into(), vec!["notes".into()]));
    #[cfg(unix)]
    {
        tree.link("link", "notes/");
        assert_all_fail(tree.every_call("link"), Code::InvalidInput, "names a folder");
    }
}

#[test]
fn no_call_creates_a_name_that_a_shell_or_a_host_would_have_expanded() {
    let tree = Tree::new();
    for path in UNEXPANDED {
        let mut outcomes = tree.every_call(path);
        let path = tree.path(path);
        outcomes.extend([
            tree.files.key(&path).wait().map(drop),
            Files::open(&path, &tree.locks).wait().map(drop),
            JsonFile::<u8>::open(&path).read().wait().map(drop),
            JsonFile::<u8>::open(&path).update(|number| *number = 1).wait(),
            DiskCache::builder(&path).open().wait().map(drop),
            #[cfg(feature = "sqlite")]
            leasehold::Database::open(&path).wait().map(drop),
        ]);
        assert_all_fail(outcomes, Code::InvalidInput, "not expanded");
    }
    assert_eq!(code(tree.files.write("file:///a", "").wait()), Code::InvalidInput);
    assert_eq!(tree.names(), [""; 0]);
}

#[test]
fn such_a_name_is_ordinary_if_it_exists_or_follows_a_dot_and_so_are_its_like() {
    let tree = Tree::new();
    for path in UNEXPANDED[1..].iter().map(|path| format!("./{path}")) {
        tree.files.write(&path, "1").wait().unwrap();
        tree.files.append(&path[2..], "2").wait().unwrap();
        assert_eq!(JsonFile::<u8>::open(tree.path(&path)).read().wait().unwrap(), 12);
    }
    for path in ["~$report.docx", "~lock", "a~", "routes/$id/$.tsx", "100%", "%C3%BCber%20"] {
        tree.files.write(path, "").wait().unwrap();
    }
}

#[test]
fn a_name_is_found_in_any_unicode_form() {
    let forms = [COMPOSED, DECOMPOSED, MIXED];
    for stored in forms {
        let tree = Tree::new();
        tree.put(&format!("{stored}/{stored}"), "0");
        for (count, asked) in (1..).zip(forms) {
            let path = format!("{asked}/{asked}");
            let doc = JsonFile::<u8>::open(tree.path(stored).join(asked));
            doc.update(|number| *number += 1).wait().unwrap();
            assert_eq!(tree.files.read(&path).wait().unwrap().text().unwrap(), count.to_string());
            tree.files.write(&path, count.to_string()).wait().unwrap();
            assert_eq!(doc.read().wait().unwrap(), count);
        }
        assert_eq!(tree.names(), [stored]);
        assert_eq!(names_in(&tree.path(stored)), [&format!(".{stored}.leasehold-lock"), stored]);
    }
}

/// On macOS the two cannot both exist.
#[cfg(target_os = "linux")]
#[test]
fn of_twins_each_is_found_by_its_own_form_and_a_third_form_is_refused() {
    let tree = Tree::new();
    tree.put(DECOMPOSED, "moved");
    tree.files.rename(DECOMPOSED, COMPOSED).wait().unwrap();
    assert_eq!(tree.names(), [COMPOSED]);

    tree.put(DECOMPOSED, "twin");
    assert_eq!(tree.files.read(COMPOSED).wait().unwrap().bytes(), b"moved");
    assert_eq!(tree.files.read(DECOMPOSED).wait().unwrap().bytes(), b"twin");
    assert_all_fail(tree.every_call(MIXED), Code::InvalidInput, "Unicode form");
}

#[cfg(any(windows, target_os = "macos"))]
#[test]
fn where_case_is_ignored_a_file_keeps_its_case_and_a_claim_on_that() {
    let tree = Tree::new();
    tree.put("Docs/README.md", "old");
    tree.files.write("docs/readme.MD", "new").wait().unwrap();
    assert_eq!(names_in(&tree.path("Docs")), ["README.md"]);

    let _lease = tree.locks.exclusive("Docs/README.md").wait().unwrap();
    let write = tree.files.write("DOCS/Readme.md", "x").timeout(std::time::Duration::ZERO);
    assert_eq!(code(write.wait()), Code::Busy);
}
