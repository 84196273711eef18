//! Copies of one table in several processes.

use super::*;

/// Carries what has changed across, as a database does.
fn send(from: &mut Table, to: &mut Table) {
    let changed = mem::take(&mut from.changes().dirty).into_iter().map(|id| {
        (id, serde_json::from_str(&serde_json::to_string(&from.row(id)).unwrap()).unwrap())
    });
    to.copy(from.counter(), changed.collect());
}

#[test]
fn a_copy_follows_the_rows_and_wakes_its_waiter_when_another_process_calls_it() {
    let (mut mine, mut theirs) = (replica(ME), replica(OTHER));
    let held = theirs.granted(lease("k"));
    send(&mut theirs, &mut mine);
    assert_eq!(mine.changes().dirty, []);
    let waiter = mine.queued(lease("k"));
    send(&mut mine, &mut theirs);
    assert!(theirs.has_queue());
    assert_eq!((theirs.process(), theirs.row_count(), theirs.counter()), (OTHER, 2, waiter.0));

    theirs.release(held.handle).unwrap();
    send(&mut theirs, &mut mine);
    assert!(mine.woken().contains(&waiter));
    assert!(mine.answered(waiter).unwrap().fence > held.fence);
    assert_eq!(mine.processes(), [ME]);
    assert!(!mine.has_queue());
    mine.clear();
    assert_eq!(mine.holders(), []);
}

#[test]
fn a_dead_process_loses_its_leases_places_and_pins_and_nobody_elses() {
    let mut table = replica(ME);
    let mine = table.granted(lease("mine"));
    let (_, own_pin) = table.pin(mine.handle).unwrap();
    let lent = table.granted(lease("lent"));
    table.act_as(OTHER);
    let leased = table.granted(lease("leased"));
    let reserved = table.granted(reservation("reserved", None, None));
    table.queued(lease("mine"));
    for pinned in [mine, lent] {
        table.pin(pinned.handle).unwrap();
    }
    table.release(mine.handle).unwrap();
    assert_eq!(table.processes().len(), 2);

    table.reap(OTHER);
    assert_eq!((table.processes(), table.waiters()), (vec![ME], vec![]));
    assert_eq!(loss(table.renew(leased.handle, None)), Loss::Disconnected);
    assert!(table.release(lent.handle).is_ok() && table.release(reserved.handle).is_ok());
    assert_eq!(table.holders().len(), 1);
    table.unpin(mine.fence, own_pin);
    assert_eq!((table.holders(), table.processes()), (vec![], vec![]));
}

#[test]
fn a_reservation_depends_on_no_process() {
    let mut table = replica(ME);
    table.granted(reservation("k", None, None));
    assert_eq!(table.processes(), []);
}

#[test]
fn after_the_clock_has_stepped_back_each_row_has_as_long_left_as_before() {
    let mut table = replica(ME);
    table.advance(at(100));
    table.granted(lease("k"));
    table.queued(lease("k"));
    table.advance(at(104));
    let before = (table.holders(), table.waiters(), table.next_due().since(at(104)));
    table.rewind(secs(60));
    table.advance(at(44));
    assert_eq!((table.holders(), table.waiters(), table.next_due().since(at(44))), before);
}

#[test]
fn a_table_for_a_server_gives_its_counts_and_counts_the_losses_that_it_reports() {
    let (mut server, mut mine) = (table(), replica(ME));
    let grants = [lease("k"), internal()].map(|request| server.granted(request));
    grants.iter().for_each(|grant| _ = server.pin(grant.handle).unwrap());
    server.advance(at(30));
    let rows = grants.map(|it| (RowId::from(it.fence), server.row(it.fence.into()).unwrap()));
    assert_eq!(rows.map(|(_, row)| row.is_internal_lease()), [false, true]);

    rows.into_iter().for_each(|(id, row)| mine.note_remote_loss(id, row));
    mine.show_counts(3, 2);
    let stats = mine.stats();
    assert_eq!((stats.held, stats.waiting, stats.expired), (3, 2, 1));
    assert_eq!(mine.has_news(), cfg!(feature = "tracing"));
}
