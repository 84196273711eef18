//! What the table allocates, and what it gives back.

use allocation_counter::measure;

use super::*;
use crate::lock::claim::Mode;

#[test]
fn the_latest_losses_are_kept_and_a_crowd_leaves_no_memory_behind() {
    let mut table = table();
    let heap = measure(|| {
        let crowd: Vec<_> = (0..1025).map(|_| table.granted(lease("k?")).handle).collect();
        table.advance(at(30));
        assert_eq!([0, 1].map(|n| loss(table.release(crowd[n]))), [Loss::Unknown, Loss::Expired]);
        crowd.into_iter().for_each(|lost| table.discard(lost));
        #[cfg(feature = "tracing")]
        drop(mem::take(&mut table.losses.to_trace));
    });
    assert!(heap.bytes_current < 50_000, "{heap:?}");
}

#[test]
fn keys_that_never_come_back_leave_no_memory_behind() {
    let mut table = table();
    table.granted(lease("folder/stays"));
    let heap = measure(|| {
        let keys = (0..2000).map(|n| format!("folder/{n}/file"));
        let crowd: Vec<_> = keys.map(|key| table.granted(lease(&key)).handle).collect();
        crowd.into_iter().for_each(|held| table.discard(held));
    });
    assert!(heap.bytes_current < 20_000, "{heap:?}");
}

#[test]
fn a_lease_that_is_renewed_without_end_takes_no_more_memory() {
    let mut table = table();
    let held = table.granted(lease("k")).handle;
    let heap = measure(|| (0..10_000).for_each(|_| _ = table.renew(held, None).unwrap()));
    assert!(heap.bytes_max < 8_000, "{heap:?}");
    assert_eq!(table.next_due(), at(30));
}

#[test]
fn a_key_that_is_taken_again_and_again_allocates_nothing() {
    let mut table = table();
    let mut take_often = || {
        for _ in 0..1000 {
            let held = table.granted(LockRequest::for_key("src/a.rs", Mode::Exclusive).unwrap());
            table.discard(held.handle);
        }
    };
    take_often();
    assert_eq!(measure(take_often).count_total, 0);
}

#[test]
fn a_request_inherits_nothing_from_the_one_whose_memory_it_has() {
    let labelled =
        LockRequest { owner: Some("ada".into()), purpose: Some("p".into()), ..*lease("a") };
    let earlier =
        [lease("a/b?"), lease("a b"), reservation("a", None, None), internal(), labelled.into()];
    for request in earlier {
        request.recycle();
        let next = LockRequest::for_key("k", Mode::Exclusive).unwrap();
        assert_eq!(format!("{next:?}"), format!("{:?}", LockRequest::new(claims("k"))));
    }
}
