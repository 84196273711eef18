//! Writers of one record in one process, while another process has a long turn at it.

use crate::support::{Place, Task, eventually, secs};
use crate::{numbers, raw};

#[test]
fn writers_that_have_waited_long_for_another_process_do_not_then_wait_for_each_other() {
    let place = Place::sqlite();
    let (slow, quick) = (numbers(&place.open()), numbers(&place.open()));
    slow.insert("r", &0).wait().unwrap();
    let vote = || quick.update("r", |count| *count += 1).timeout(secs(3600));
    let queued = || -> usize {
        let count = "SELECT count(*) FROM leasehold_leases WHERE row LIKE '{\"waiting%'";
        raw(&place).query_row(count, [], |row| row.get(0)).unwrap()
    };

    let (mut runs, mut waiting) = (0, Vec::new());
    let long_turn = slow.update("r", |count| {
        runs += 1;
        if runs <= 2 {
            // Being slow and beaten twice earns it a turn of two minutes.
            place.clock.advance(secs(60));
            vote().wait().unwrap();
            *count += 10;
            return;
        }
        for _ in 0..2 {
            let mut task = Task::new(vote());
            eventually("a writer queues", || task.poll().is_pending() && queued() > waiting.len());
            waiting.push(task);
            place.clock.advance(secs(5));
        }
        *count += 10;
    });
    long_turn.timeout(secs(3600)).wait().unwrap();

    // The clock stands still from here on, so no turn ends by expiring.
    let counts: Vec<_> = waiting.into_iter().map(|task| task.finish().unwrap().value).collect();
    assert_eq!(counts, [13, 14]);
}
