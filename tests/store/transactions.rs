//! Transactions. A rival writes from inside the closure, so each race happens at a known point.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use leasehold::{Clock, Code, Collection, Database, Error, Transaction, Version};
use serde_json::{Value, json};

use crate::support::{self, Place, code, on_every_backend, secs};
use crate::{fill, ids, value};

on_every_backend!(
    a_transaction_reads_its_own_writes_and_commits_them_together,
    an_error_from_the_closure_or_the_commit_writes_nothing,
    of_two_that_read_both_records_and_change_one_the_second_runs_again,
    a_relation_that_is_added_meanwhile_is_not_left_without_its_entity,
    a_record_that_was_looked_for_in_vain_counts_as_read,
    a_count_takes_in_its_own_writes_and_holds_at_the_commit,
    a_sum_is_whole_also_in_an_attempt_that_is_discarded,
    reads_that_overlap_are_checked_against_each_other,
    unrelated_writes_do_not_make_it_run_again,
    a_slow_transaction_is_not_starved_by_quick_ones,
    another_transactions_turn_does_not_make_an_unrelated_one_run_again,
    concurrent_transfers_keep_the_sum,
    a_repeat_gets_the_first_result_whatever_it_would_do_now,
    repeats_that_race_on_different_collections_commit_once,
    a_limited_read_gets_past_many_of_its_own_deletions,
    a_transaction_under_a_lost_lease_writes_nothing,
    the_deadline_ends_a_closure_that_waits_for_something_else,
    a_transaction_cannot_be_used_after_its_closure_or_on_another_database,
);

fn accounts(db: &Database) -> Collection<i64> {
    db.collection("accounts")
}

fn balance(tx: &Transaction, accounts: &Collection<i64>, id: &str) -> leasehold::Result<i64> {
    Ok(tx.get(accounts, id).wait()?.map_or(0, |record| record.value))
}

fn transfer(db: &Database, from: &str, to: &str) -> leasehold::Result<()> {
    let accounts = accounts(db);
    let both = db.transact_blocking(|tx| {
        tx.update(&accounts, from, |balance| *balance -= 1).wait()?;
        tx.update(&accounts, to, |balance| *balance += 1).wait().map(drop)
    });
    both.wait()
}

fn a_transaction_reads_its_own_writes_and_commits_them_together(place: Place) {
    let db = place.open();
    let (values, log) = (db.collection::<Value>("values"), db.collection::<u32>("log"));
    let by_n = values.index("by_n", ["/n"]).wait().unwrap();
    for (id, n) in [("a", 1), ("b", 2), ("c", 3)] {
        values.insert(id, &json!({ "n": n })).wait().unwrap();
    }
    let seen = db.transact(async |tx| {
        tx.delete(&values, "a")?;
        tx.insert(&values, "d", &json!({ "n": 0 }))?;
        tx.update(&values, "b", |b| b["n"] = 9.into()).await?;
        tx.insert(&log, "entry", &1)?;
        assert_eq!(code(tx.insert(&values, "d", &json!({}))), Code::AlreadyExists);
        assert_eq!(code(tx.delete(&values, "a")), Code::NotFound);
        assert_eq!(tx.get(&values, "a").await?, None);
        assert_eq!(tx.get(&values, "d").await?.unwrap().version, Version::ZERO);
        assert_eq!(log.len().await?, 0);
        Ok([tx.list(&values).await?, tx.all(&by_n).await?, tx.all(&by_n).reverse().limit(2).await?])
    });
    let seen = block_on(seen.into_future()).unwrap().map(|records| ids(records).concat());
    assert_eq!(seen, ["bcd", "dcb", "bc"]);
    assert_eq!(ids(by_n.all().wait().unwrap().records), ["d", "c", "b"]);
    assert_eq!(value(&log, "entry"), 1);
}

fn an_error_from_the_closure_or_the_commit_writes_nothing(place: Place) {
    let db = place.open();
    let accounts = accounts(&db);
    accounts.insert("taken", &1).wait().unwrap();
    let ending_with = |last: &(dyn Fn(&Transaction) -> leasehold::Result<()> + Sync)| {
        code(db.transact_blocking(|tx| tx.put(&accounts, "new", &1).and_then(|()| last(tx))).wait())
    };
    assert_eq!(ending_with(&|_| Err(Error::other("no"))), Code::Other);
    assert_eq!(ending_with(&|tx| tx.insert(&accounts, "taken", &2)), Code::AlreadyExists);
    assert_eq!(ending_with(&|tx| tx.delete(&accounts, "none")), Code::NotFound);
    assert_eq!(
        ending_with(&|tx| tx.update(&accounts, "none", |_| {}).wait().map(drop)),
        Code::NotFound
    );
    assert_eq!(ids(accounts.list().wait().unwrap().records), ["taken"]);
}

fn of_two_that_read_both_records_and_change_one_the_second_runs_again(place: Place) {
    let (db, other) = (place.open(), place.open());
    db.batch().put(&accounts(&db), "a", &1).put(&accounts(&db), "b", &1).wait().unwrap();
    let withdraw = |db: &Database, id: &str, meanwhile: &mut (dyn FnMut() + Send)| {
        let accounts = accounts(db);
        let if_both_are_full = db.transact_blocking(|tx| {
            let may = balance(tx, &accounts, "a")? + balance(tx, &accounts, "b")? == 2;
            meanwhile();
            if may { tx.put(&accounts, id, &0).map(|()| true) } else { Ok(false) }
        });
        if_both_are_full.wait().unwrap()
    };
    let mut rival = Vec::new();
    assert!(!withdraw(&db, "a", &mut || rival.push(withdraw(&other, "b", &mut || {}))));
    assert_eq!(rival, [true, false]);
    assert_eq!((value(&accounts(&db), "a"), value(&accounts(&db), "b")), (1, 0));
}

fn a_relation_that_is_added_meanwhile_is_not_left_without_its_entity(place: Place) {
    let (db, other) = (place.open(), place.open());
    let (entities, relations) =
        (db.collection::<u32>("entities"), db.collection::<String>("relations"));
    let by_target = relations.index("by_target", [""]).wait().unwrap();
    entities.insert("ada", &0).wait().unwrap();

    let mut runs = 0;
    let delete = db.transact_blocking(|tx| {
        tx.delete(&entities, "ada")?;
        for relation in tx.find(&by_target, "ada").wait()? {
            tx.delete(&relations, relation.id)?;
        }
        runs += 1;
        if runs == 1 {
            other.collection("relations").insert("r", &"ada".to_owned()).wait()?;
        }
        Ok(())
    });
    delete.wait().unwrap();
    assert_eq!((runs, entities.len().wait().unwrap(), relations.len().wait().unwrap()), (2, 0, 0));
}

fn a_count_takes_in_its_own_writes_and_holds_at_the_commit(place: Place) {
    let db = place.open();
    let (accounts, mut counts) = (accounts(&db), Vec::new());
    let by_balance = accounts.index("by_balance", [""]).wait().unwrap();
    db.batch().put(&accounts, "a", &0).put(&accounts, "b", &5).wait().unwrap();
    let count = db.transact_blocking(|tx| {
        tx.put(&accounts, "c", &0)?;
        counts.push(tx.count(&by_balance, 0).wait()?);
        if counts.len() == 1 {
            accounts.put("rival", &0).wait()?;
        }
        Ok(())
    });
    count.wait().unwrap();
    assert_eq!(counts, [2, 3]);
    let first_three = db.transact_blocking(|tx| tx.list(&accounts).limit(3).count().wait());
    assert_eq!(first_three.wait().unwrap(), 3);
}

fn a_record_that_was_looked_for_in_vain_counts_as_read(place: Place) {
    let (db, other) = (place.open(), place.open());
    let (mine, theirs) = (accounts(&db), accounts(&other));
    for (rival, is_listed) in [("a/1", false), ("b/1", true)] {
        let copy = db.transact_blocking(|tx| {
            let found = match is_listed {
                true => tx.list(&mine).prefix("b/").wait()?.pop(),
                false => tx.get(&mine, rival).wait()?,
            };
            if found.is_none() {
                theirs.insert(rival, &7).wait()?;
            }
            tx.put(&mine, "copy", &found.map_or(0, |record| record.value))
        });
        copy.wait().unwrap();
        assert_eq!(value(&mine, "copy"), 7);
    }
}

/// With few accounts each earlier read is asked about, and with many the changes are looked through.
/// With much noise those are too many, or are no longer in the history.
fn a_sum_is_whole_also_in_an_attempt_that_is_discarded(place: Place) {
    let (db, other) = (place.open(), place.open());
    let accounts = accounts(&db);
    for (count, noise) in [(3, 0), (50, 0), (50, 1_100), (50, 12_000)] {
        fill(&db, &accounts, count, |_| 10);
        let (last, mut sums, mut runs) = (format!("n{:04}", count - 1), Vec::new(), 0);
        let sum = db.transact_blocking(|tx| {
            let earlier =
                tx.get_many(&accounts, (0..count - 1).map(|n| format!("n{n:04}"))).wait()?;
            runs += 1;
            if runs == 1 {
                make_noise(&other, noise);
                transfer(&other, "n0000", &last)?;
            }
            let earlier: i64 = earlier.into_iter().flatten().map(|record| record.value).sum();
            sums.push(earlier + balance(tx, &accounts, &last)?);
            Ok(())
        });
        sum.wait().unwrap();
        assert_eq!((runs, sums), (2, vec![i64::from(count) * 10]));
    }
}

/// Makes this many changes to accounts that no test reads.
fn make_noise(db: &Database, changes: u32) {
    let accounts = accounts(db);
    let put =
        |batch: leasehold::store::Batch, n| batch.put(&accounts, format!("z{}", n % 1_100), &0);
    (0..changes).fold(db.batch(), put).wait().unwrap();
    accounts.put("z", &0).wait().unwrap();
}

fn reads_that_overlap_are_checked_against_each_other(place: Place) {
    let (db, other) = (place.open(), place.open());
    let (accounts, runs) = (accounts(&db), AtomicU32::new(0));
    db.batch().put(&accounts, "a", &5).put(&accounts, "b", &5).wait().unwrap();
    let sum = db.transact(async |tx| {
        let later = async {
            if runs.fetch_add(1, Relaxed) == 0 {
                transfer(&other, "a", "b")?;
            }
            tx.get(&accounts, "b").await
        };
        let (a, b) = futures::try_join!(tx.get(&accounts, "a").into_future(), later)?;
        Ok(a.unwrap().value + b.unwrap().value)
    });
    assert_eq!(block_on(sum.into_future()).unwrap(), 10);
}

fn unrelated_writes_do_not_make_it_run_again(place: Place) {
    let (db, other) = (place.open(), place.open());
    let accounts = accounts(&db);
    let by_balance = accounts.index("by_balance", [""]).wait().unwrap();
    for (count, noise) in [(2, 0), (50, 10), (50, 1_100), (2, 12_000)] {
        fill(&db, &accounts, count, |n| 100 + i64::from(n));
        let mut runs = 0;
        let read_much = db.transact_blocking(|tx| {
            runs += 1;
            tx.list(&accounts).prefix("n").limit(count as usize).wait()?;
            tx.all(&by_balance).range(100..).limit(1).wait()?;
            make_noise(&other, noise);
            // This is in both ranges, but after the records that were asked for.
            other.collection("accounts").put("n9999", &500).wait()?;
            tx.update(&accounts, "n0000", |balance| *balance += 1).wait()?;
            make_noise(&other, noise.min(10));
            Ok(())
        });
        read_much.wait().unwrap();
        assert_eq!(runs, 1);
    }
}

fn a_slow_transaction_is_not_starved_by_quick_ones(place: Place) {
    let (db, other) = (place.open(), place.open());
    let (mine, theirs) = (accounts(&db), accounts(&other));
    fill(&db, &mine, 9, |_| 0);
    let (results, mut runs, mut refusals) = (db.collection::<i64>("results"), 0, 0);
    // Each run reads another record, so a turn at those of the last run does not help it.
    let slow = db.transact_blocking(|tx| {
        runs += 1;
        let id = format!("n{runs:04}");
        let seen = balance(tx, &mine, &id)?;
        match theirs.put(&id, &1).timeout(Duration::ZERO).wait() {
            Ok(_) => {}
            Err(error) => refusals += u32::from(error.code() == Code::TimedOut),
        }
        tx.put(&results, "result", &seen)
    });
    slow.wait().unwrap();
    assert_eq!((runs, refusals, value(&results, "result")), (4, 1, 0));
    theirs.put("n0004", &1).wait().unwrap();
}

fn another_transactions_turn_does_not_make_an_unrelated_one_run_again(place: Place) {
    let (db, other) = (place.open(), place.open());
    let (mine, theirs) = (accounts(&db), accounts(&other));
    let (quick_runs, mut slow_runs, mut quick) = (AtomicU32::new(0), 0, None);
    let slow = db.transact_blocking(|tx| {
        slow_runs += 1;
        tx.list(&mine).prefix("slow/").wait()?;
        if slow_runs <= 2 {
            theirs.put("slow/rival", &slow_runs).wait()?;
        } else {
            let unrelated = other.transact_blocking(|tx| {
                tx.put(&theirs, "quick", &i64::from(quick_runs.fetch_add(1, Relaxed)))
            });
            quick = Some(support::Task::pending(unrelated));
        }
        tx.put(&mine, "result", &1)
    });
    slow.wait().unwrap();
    quick.unwrap().finish().unwrap();
    assert_eq!((slow_runs, quick_runs.into_inner(), value(&mine, "quick")), (3, 1, 0));
}

fn concurrent_transfers_keep_the_sum(place: Place) {
    let dbs = [place.open_with(Clock::system()), place.open_with(Clock::system())];
    // In memory, that has made two databases.
    let dbs = if place.is_in_memory() { [&dbs[0]; 2] } else { dbs.each_ref() };
    fill(dbs[0], &accounts(dbs[0]), 3, |_| 0);
    thread::scope(|scope| {
        for (worker, db) in dbs.into_iter().cycle().take(6).enumerate() {
            scope.spawn(move || {
                let accounts = accounts(db);
                for _ in 0..8 {
                    transfer(db, &format!("n{:04}", worker % 2), "n0002").unwrap();
                    let all = db.transact_blocking(|tx| {
                        let each = ["n0000", "n0001", "n0002"].map(|id| balance(tx, &accounts, id));
                        each.into_iter().sum::<leasehold::Result<i64>>()
                    });
                    assert_eq!(all.wait().unwrap(), 0);
                }
            });
        }
    });
    assert_eq!(value(&accounts(dbs[0]), "n0002"), 48);
}

fn a_repeat_gets_the_first_result_whatever_it_would_do_now(place: Place) {
    let db = place.open();
    let accounts = accounts(&db);
    let open = |agent: &str, amount: i64, fails_if_any: bool| {
        let next_id = db.transact_blocking(|tx| {
            let count = tx.list(&accounts).wait()?.len();
            if count > 0 && fails_if_any {
                return Err(Error::new(Code::AlreadyExists, "there is one"));
            }
            tx.insert(&accounts, count.to_string(), &amount).map(|()| count)
        });
        let outcome = next_id.retry_key("1").by(agent).arguments(&amount).with_outcome().wait();
        outcome.map(|outcome| (outcome.value, outcome.is_repeat)).map_err(|error| error.code())
    };
    assert_eq!(open("ada", 5, true), Ok((0, false)));
    assert_eq!(open("ada", 5, false), Ok((0, true)));
    assert_eq!(open("ada", 5, true), Ok((0, true)));
    assert_eq!(open("ada", 6, false), Err(Code::InvalidInput));
    assert_eq!(open("eve", 6, true), Err(Code::AlreadyExists));
    assert_eq!(open("eve", 6, false), Ok((1, false)));
    assert_eq!(accounts.len().wait().unwrap(), 2);

    let count =
        || db.transact_blocking(|tx| Ok(tx.list(&accounts).wait()?.len())).retry_key("2").wait();
    assert_eq!(count().unwrap(), 2);
    accounts.delete("0").wait().unwrap();
    assert_eq!(count().unwrap(), 2);
}

fn repeats_that_race_on_different_collections_commit_once(place: Place) {
    let (dbs, barrier) = ([place.open(), place.open()], std::sync::Barrier::new(2));
    let [left, right] = thread::scope(|scope| {
        let race = |side: usize| {
            let (db, barrier) = (&dbs[side], &barrier);
            let own = db.collection::<u32>(side.to_string());
            let attempt = move |n: u32| {
                let put = db.transact_blocking(|tx| {
                    barrier.wait();
                    tx.put(&own, n.to_string(), &n).map(|()| side)
                });
                put.retry_key(n.to_string()).wait().unwrap()
            };
            scope.spawn(|| (0..20).map(attempt).collect::<Vec<_>>())
        };
        [race(0), race(1)].map(|racer| racer.join().unwrap())
    });
    assert_eq!(left, right);
}

fn a_limited_read_gets_past_many_of_its_own_deletions(place: Place) {
    let db = place.open();
    let accounts = accounts(&db);
    fill(&db, &accounts, 40, i64::from);
    let mut runs = 0;
    let first_left = db.transact_blocking(|tx| {
        runs += 1;
        (0..20).try_for_each(|n| tx.delete(&accounts, format!("n{n:04}")))?;
        let first = tx.list(&accounts).limit(1).wait()?;
        // The last page may have had this one, but the closure has not been shown it.
        accounts.put("n0021", &0).wait()?;
        Ok(ids(first))
    });
    assert_eq!(first_left.wait().unwrap(), ["n0020"]);
    assert_eq!(runs, 1);
}

fn a_transaction_under_a_lost_lease_writes_nothing(place: Place) {
    let db = place.open();
    let (accounts, lease) = (accounts(&db), db.locks().exclusive("accounts").wait().unwrap());
    let revoked_meanwhile = db.transact_blocking(|tx| {
        db.locks().revoke(lease.fence(), "").wait()?;
        tx.put(&accounts, "a", &1)
    });
    assert_eq!(code(revoked_meanwhile.under(&lease).wait()), Code::LeaseLost);
    let failing = db.transact_blocking(|tx| tx.update(&accounts, "a", |_| {}).wait());
    assert_eq!(code(failing.under(&lease).wait()), Code::LeaseLost);
    assert_eq!(accounts.len().wait().unwrap(), 0);
}

fn the_deadline_ends_a_closure_that_waits_for_something_else(place: Place) {
    let db = place.open();
    let accounts = accounts(&db);
    let stuck = || {
        db.transact(async |tx| {
            tx.put(&accounts, "a", &1)?;
            std::future::pending::<leasehold::Result<()>>().await
        })
    };
    let waiting = support::Task::pending(stuck().timeout(secs(5)));
    place.clock.advance(secs(5));
    assert_eq!(code(waiting.finish()), Code::TimedOut);
    assert_eq!(code(stuck().cancel_on(async {}).wait()), Code::Cancelled);
    assert_eq!(accounts.len().wait().unwrap(), 0);
}

fn a_transaction_cannot_be_used_after_its_closure_or_on_another_database(place: Place) {
    let db = place.open();
    let (own, foreign) = (accounts(&db), accounts(&Database::memory()));
    let escaped = db.transact(async |tx| Ok(tx)).wait().unwrap();
    assert_eq!(code(escaped.put(&own, "a", &1)), Code::Closed);
    assert_eq!(code(escaped.get(&own, "a").wait()), Code::Closed);

    let misuse = db.transact_blocking(|tx| {
        Ok([
            code(tx.put(&foreign, "a", &1)),
            code(tx.get(&foreign, "a").wait()),
            code(tx.list(&foreign).wait()),
        ])
    });
    assert_eq!(misuse.wait().unwrap(), [Code::InvalidInput; 3]);
}

#[test]
fn a_transaction_that_borrows_its_handles_can_be_spawned() {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let db = Database::memory();
    let accounts = accounts(&db);
    let task = runtime.spawn(async move {
        db.transact(async |tx| tx.put(&accounts, "a", &1)).await?;
        let accounts = &accounts;
        db.transact(|tx| async move { tx.list(accounts).await }).await
    });
    assert_eq!(ids(block_on(task).unwrap().unwrap()), ["a"]);
}
