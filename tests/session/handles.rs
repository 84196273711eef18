//! Minted handles, their owners, and bad input.

use leasehold::{Code, SessionId};

use crate::Rig;
use crate::support::{Task, code, never, secs};

#[test]
fn anothers_handle_looks_like_one_that_never_existed_in_every_state() {
    let rig = Rig::new(|b| b.idle(secs(10)));
    let (handle, expiring) = (rig.open("ada", 1), rig.open("ada", 2));
    let unknown = rig.sessions.resume("bob", "0".repeat(32)).unwrap_err();
    assert_eq!(unknown.code(), Code::NotFound);
    let check = |handle: &SessionId| {
        assert_eq!(rig.sessions.resume("bob", handle).unwrap_err().report(), unknown.report());
        let closing = rig.sessions.close("bob", handle).timeout(secs(0)).wait();
        assert_eq!(closing.unwrap_err().report(), unknown.report());
    };
    check(&handle);
    let _in_use = rig.sessions.resume("ada", &handle).unwrap();
    let _closing = Task::pending(rig.sessions.close("ada", &handle));
    check(&handle);
    rig.clock.advance(secs(10));
    check(&expiring);
    assert!(rig.sessions.list("bob").is_empty());
}

#[test]
fn names_and_handles_are_separate_namespaces() {
    let rig = Rig::new(|b| b);
    let handle = rig.open("ada", 1);
    assert!(rig.sessions.get(handle.as_str()).is_none());
    assert_eq!(*rig.named(handle.as_str(), 2), 2);
    rig.sessions.remove(handle.as_str()).wait().unwrap();
    assert_eq!(*rig.sessions.resume("ada", &handle).unwrap(), 1);
}

#[test]
fn a_handle_survives_json_and_careless_typing_and_reaches_the_hook_as_minted() {
    let rig = Rig::new(|b| b);
    let handle = rig.open("ada", 1);
    let json = serde_json::to_value(&handle).unwrap();
    assert_eq!(json, handle.to_string());
    assert_eq!(serde_json::from_value::<SessionId>(json).unwrap(), handle);

    let typed = format!(" {}\r\n", handle.as_str().to_uppercase());
    rig.sessions.close("ada", typed).wait().unwrap();
    let closed = rig.closed.try_recv().unwrap();
    assert_eq!((closed.id, closed.owner.as_deref()), (handle, Some("ada")));
}

#[test]
fn a_handle_appears_in_no_error_and_no_debug_output() {
    let rig = Rig::new(|b| b.max_age(secs(1)));
    let handle = rig.open("ada", 1);
    let mut shown =
        format!("{:?}", (rig.sessions.resume("ada", &handle), rig.sessions.list("ada")));
    rig.clock.advance(secs(1));
    shown += &format!("{:?}", (rig.sessions.resume("ada", &handle), rig.closed.recv()));
    assert!(shown.contains("maximum age") && !shown.contains(handle.as_str()), "{shown}");
}

#[test]
fn bad_input_gets_a_clear_error() {
    let (rig, long) = (Rig::new(|b| b), "x".repeat(1025));
    for handle in ["", "abc", &"é".repeat(16), &long] {
        let error = rig.sessions.resume("ada", handle).unwrap_err();
        assert!(error.code() == Code::NotFound && error.to_string().contains("32 hexadecimal"));
    }
    assert_eq!(code(rig.sessions.open(&long, 1)), Code::LimitExceeded);
    assert_eq!(code(rig.sessions.resume(&long, "")), Code::LimitExceeded);
    assert_eq!(code(rig.sessions.get_or_init(&long, never).wait()), Code::LimitExceeded);
    assert_eq!(code(rig.sessions.remove(&long).wait()), Code::LimitExceeded);
}

#[test]
fn a_listing_gives_age_use_and_time_left() {
    let rig = Rig::new(|b| b.idle(secs(10)).max_age(secs(13)));
    let (first, second) = (rig.open("ada", 1), rig.open("ada", 2));
    let _in_use = (rig.sessions.resume("ada", &second), rig.named("k", 3));
    rig.clock.advance(secs(4));
    let list = rig.sessions.list("ada").into_iter();
    let list: Vec<_> = list.map(|s| (s.id, s.age_ms, s.in_use, s.expires_in_ms)).collect();
    assert_eq!(list, [(first, 4_000, false, Some(6_000)), (second, 4_000, true, Some(9_000))]);
    assert_eq!(rig.sessions.list_named()[0].id.as_str(), "k");
}

#[test]
fn only_the_latest_expired_handles_are_remembered() {
    let rig = Rig::new(|b| b.capacity(1));
    let handles: Vec<_> = (0..4_098).map(|n| rig.open("ada", n)).collect();
    assert_eq!(code(rig.sessions.resume("ada", &handles[0])), Code::NotFound);
    assert_eq!(code(rig.sessions.resume("ada", &handles[1])), Code::Expired);
}
