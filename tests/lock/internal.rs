//! The claims that the crate takes for itself, which users neither see nor disturb.

use std::time::Duration;

use leasehold::{Code, Fence};

use crate::assert_empty;
use crate::support::{Place, Task, code, ms, secs};

#[test]
fn a_writers_turn_at_a_record_is_not_listed_counted_or_revoked() {
    let place = Place::memory();
    let db = place.open();
    let (locks, counts) = (db.locks(), db.collection::<u32>("counts"));
    counts.put("n", &0).wait().unwrap();
    let add = || counts.update("n", |n| *n += 1);

    let mut runs = 0;
    let update = counts.update("n", |n| {
        runs += 1;
        match runs {
            // A writer that has lost twice takes a turn.
            1 | 2 => drop(add().wait().unwrap()),
            3 => {
                assert_eq!(code(add().timeout(Duration::ZERO).wait()), Code::TimedOut);
                counts.put("other", &0).timeout(Duration::ZERO).wait().unwrap();
                let waiter = Task::pending(add().timeout(ms(1)));
                assert_empty(&locks);
                for fence in (0..100).map(Fence::new) {
                    assert_eq!(code(locks.revoke(fence, "").wait()), Code::NotFound);
                }
                assert_eq!((locks.stats().held, locks.stats().waiting), (0, 0));
                place.clock.advance(ms(1));
                assert_eq!(code(waiter.finish()), Code::TimedOut);
                place.clock.advance(secs(10));
            }
            _ => panic!("it was beaten in its turn"),
        }
        *n += 10;
    });
    assert_eq!(update.wait().unwrap().value, 12);
    let stats = locks.stats();
    assert_eq!([stats.granted, stats.waited, stats.busy, stats.expired], [0; 4]);
}
