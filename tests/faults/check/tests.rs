//! The checker on small histories, each bad one beside a good one that differs little.

use std::ops::Range;

use leasehold::{Code, Fence, Version};

use super::{Rule, check};
use crate::history::Outcome::{Failed, Unknown};
use crate::history::Space::{Files, Store};
use crate::history::{
    Action, Ask, CELLS, Call, Edit, FOREVER, Keeper, Kind, NEVER, Operation, Outcome, Seen,
    SessionCall, SessionSeen, Space, Statement, Time, Token, Transfer, Write,
};
use crate::support::ms;

const DONE: Outcome = Outcome::Done(Vec::new());
const FIRST: Fence = Fence::new(1);
const LEASE: Ask = Ask { cells: 0..1, exclusive: true, ttl: FOREVER, kind: Kind::Lease };
const BRIEF: Ask = Ask { ttl: ms(100), ..LEASE };

fn broken<const N: usize>(history: [Operation; N]) -> Option<Rule> {
    check(&history).err().map(|violation| violation.rule)
}

/// A call by process 1, with times in milliseconds.
fn at(span: Range<Time>, call: Call, outcome: Outcome) -> Operation {
    let end = if matches!(outcome, Unknown) { NEVER } else { span.end * 1_000_000 };
    Operation { process: 1, start: span.start * 1_000_000, end, call, outcome }
}

fn grant(span: Range<Time>, ask: Ask, fence: u64) -> Operation {
    at(span, Call::Acquire(ask), Outcome::Granted(Fence::new(fence)))
}

fn write(space: Space, action: Action, token: Token) -> Write {
    Write {
        space,
        cell: 0,
        token,
        under: None,
        edits: vec![Edit { slot: 0, action, expects: None }],
    }
}

fn put(token: Token) -> Call {
    Call::Write(write(Store, Action::Put, token))
}

fn fenced_put(space: Space, token: Token) -> Call {
    Call::Write(Write { under: Some(FIRST), ..write(space, Action::Put, token) })
}

fn seen(slot: usize, tokens: &[Token]) -> Seen {
    Seen { slot, value: (!tokens.is_empty()).then(|| tokens.to_vec()), version: None }
}

fn versioned(token: Token, version: u64) -> Seen {
    Seen { version: Some(Version::new(version)), ..seen(0, &[token]) }
}

fn read(span: Range<Time>, space: Space, tokens: &[Token]) -> Operation {
    at(span, Call::Read(space, 0), Outcome::Done(vec![seen(0, tokens)]))
}

#[test]
fn an_acknowledged_write_must_be_seen_by_later_reads() {
    for space in [Store, Files] {
        let put = || at(0..2, Call::Write(write(space, Action::Put, 7)), DONE);
        assert_eq!(broken([put(), read(1..4, space, &[])]), None);
        assert_eq!(broken([put(), read(3..4, space, &[7])]), None);
        assert_eq!(broken([put(), read(3..4, space, &[])]), Some(Rule::Linearizable));
    }
}

#[test]
fn an_update_is_neither_lost_nor_applied_twice() {
    let add = |token| at(0..2, Call::Write(write(Store, Action::AddOrInsert, token)), DONE);
    let ending_with = |tokens| broken([add(7), add(8), read(3..4, Store, tokens)]);
    assert_eq!(ending_with(&[7, 8]), None);
    assert_eq!(ending_with(&[8]), Some(Rule::Linearizable));
    assert_eq!(ending_with(&[7, 8, 8]), Some(Rule::Linearizable));
}

#[test]
fn an_unknown_write_may_land_late_or_never_but_cannot_be_undone() {
    let reading = |first, second| {
        broken([at(0..1, put(7), Unknown), read(2..3, Store, first), read(4..5, Store, second)])
    };
    assert_eq!(reading(&[], &[]), None);
    assert_eq!(reading(&[], &[7]), None);
    assert_eq!(reading(&[7], &[]), Some(Rule::Linearizable));
}

#[test]
fn a_call_that_failed_must_have_no_effect() {
    let timed_out = |call| at(2..3, call, Failed(Code::TimedOut));
    assert_eq!(broken([timed_out(put(7)), read(4..5, Store, &[])]), None);
    let landed = [timed_out(put(7)), read(4..5, Store, &[7])];
    assert_eq!(broken(landed), Some(Rule::ErrorsApplyNothing));
    let ran = [timed_out(Call::Fenced(FIRST, 7)), at(4..5, Call::Working(FIRST, 7), DONE)];
    assert_eq!(broken(ran), Some(Rule::ErrorsApplyNothing));

    let delete = timed_out(Call::Write(write(Store, Action::Delete, 8)));
    let deleted = [at(0..1, put(7), DONE), delete, read(4..5, Store, &[])];
    assert_eq!(broken(deleted), Some(Rule::Linearizable));
}

#[test]
fn of_two_writes_that_expect_one_version_exactly_one_wins() {
    let swap = |token, outcome| {
        let mut write = write(Store, Action::Put, token);
        write.edits[0].expects = Some(versioned(7, 1));
        at(2..3, Call::Write(write), outcome)
    };
    let base = || at(0..1, put(7), Outcome::Done(vec![versioned(7, 1)]));
    let racing = |one, other| broken([base(), swap(8, one), swap(9, other)]);
    let lost = || Failed(Code::Conflict);
    assert_eq!(racing(lost(), DONE), None);
    assert_eq!(racing(DONE, DONE), Some(Rule::Linearizable));
    assert_eq!(racing(lost(), lost()), Some(Rule::Linearizable));
}

#[test]
fn versions_must_rise() {
    let put = |span, token, at_version| {
        at(span, put(token), Outcome::Done(vec![versioned(token, at_version)]))
    };
    assert_eq!(broken([put(0..1, 7, 5), put(2..3, 8, 9)]), None);
    assert_eq!(broken([put(0..1, 7, 5), put(2..3, 8, 5)]), Some(Rule::Linearizable));
}

#[test]
fn half_a_batch_must_not_be_seen() {
    let mut batch = write(Store, Action::Put, 7);
    batch.edits.push(Edit { slot: 1, action: Action::Put, expects: None });
    let listing = |second| {
        let list = Outcome::Done(vec![seen(0, &[7]), seen(1, second)]);
        broken([
            at(0..1, Call::Write(batch.clone()), Unknown),
            at(2..3, Call::Read(Store, 0), list),
        ])
    };
    assert_eq!(listing(&[7]), None);
    assert_eq!(listing(&[]), Some(Rule::Linearizable));
}

#[test]
fn fences_of_conflicting_grants_must_rise() {
    let then = |ask, fence| broken([grant(0..1, BRIEF, 5), grant(2..3, ask, fence)]);
    assert_eq!(then(BRIEF, 6), None);
    assert_eq!(then(Ask { cells: 1..2, ..BRIEF }, 4), None);
    assert_eq!(then(Ask { cells: CELLS, exclusive: false, ..BRIEF }, 4), Some(Rule::FencesRise));
}

#[test]
fn only_a_retry_key_gets_a_fence_twice() {
    let twice = |ask: Ask| broken([grant(0..1, ask.clone(), 5), grant(2..3, ask, 5)]);
    assert_eq!(twice(Ask { kind: Kind::Joint, ..BRIEF }), None);
    assert_eq!(twice(BRIEF), Some(Rule::FencesAreUnique));
}

#[test]
fn nothing_succeeds_under_a_grant_that_is_known_to_be_over() {
    let lost = at(3..4, Call::Renew(FIRST), Failed(Code::LeaseLost));
    for end in [grant(3..4, BRIEF, 2), at(3..4, Call::Revoke(FIRST), DONE), lost] {
        for call in [fenced_put(Store, 7), fenced_put(Files, 7), Call::Renew(FIRST)] {
            let during =
                |span| broken([grant(0..1, BRIEF, 1), end.clone(), at(span, call.clone(), DONE)]);
            assert_eq!(during(2..6), None);
            assert_eq!(during(5..6), Some(Rule::DeadGrantsStayDead));
        }
    }
}

#[test]
fn nothing_succeeds_past_the_ttl_unless_it_was_renewed() {
    let after = |renewal, call| {
        broken([
            grant(0..1, BRIEF, 1),
            at(90..91, Call::Renew(FIRST), renewal),
            at(150..151, call, DONE),
        ])
    };
    for call in [fenced_put(Store, 7), Call::Renew(FIRST)] {
        assert_eq!(after(DONE, call.clone()), None);
        assert_eq!(after(Unknown, call.clone()), None);
        assert_eq!(after(Failed(Code::TimedOut), call), Some(Rule::DeadGrantsStayDead));
    }
}

#[test]
fn a_write_in_flight_must_not_land_after_the_next_holder_has_read() {
    for (space, outcome) in [(Store, DONE), (Store, Unknown), (Files, DONE), (Files, Unknown)] {
        let successor_reads = |tokens| {
            broken([
                grant(0..1, BRIEF, 1),
                at(2..9, fenced_put(space, 7), outcome.clone()),
                grant(3..4, BRIEF, 2),
                read(5..6, space, tokens),
                read(10..11, space, &[7]),
            ])
        };
        assert_eq!(successor_reads(&[7]), None);
        assert_eq!(successor_reads(&[]), Some(Rule::Linearizable));
    }
}

#[test]
fn fenced_work_may_outlast_a_revoke_but_not_meet_a_successor() {
    let after = |end| broken([grant(0..1, BRIEF, 1), end, at(4..5, Call::Working(FIRST, 7), DONE)]);
    assert_eq!(after(at(2..3, Call::Revoke(FIRST), DONE)), None);
    assert_eq!(after(grant(2..3, BRIEF, 2)), Some(Rule::DeadGrantsStayDead));
}

#[test]
fn a_grant_must_not_end_without_a_cause() {
    let taken_over = |kind, cause| {
        broken([
            grant(0..1, Ask { kind, ..LEASE }, 1),
            at(2..3, cause, DONE),
            grant(4..5, LEASE, 2),
        ])
    };
    assert_eq!(taken_over(Kind::Lease, Call::Dropping(FIRST)), None);
    assert_eq!(taken_over(Kind::Lease, Call::Killing(1)), None);
    assert_eq!(taken_over(Kind::Lease, Call::Killing(2)), Some(Rule::GrantsLast));
    assert_eq!(taken_over(Kind::Reservation, Call::Release(FIRST)), None);
    assert_eq!(taken_over(Kind::Reservation, Call::Killing(1)), Some(Rule::GrantsLast));
}

#[test]
fn every_attempt_must_find_the_opening_sum() {
    let finding = |sum| broken([at(0..1, Call::Summed(sum), DONE)]);
    assert_eq!(finding(50), None);
    assert_eq!(finding(45), Some(Rule::SumIsConstant));
}

#[test]
fn the_last_statement_must_agree_with_the_transfers_and_with_the_index() {
    let transfer = Transfer { from: 0, to: 1, amount: 10 };
    let ending = |outcome, spoil: fn(&mut Statement)| {
        let mut statement = Statement {
            scanned: vec![(20, 1), (10, 2), (10, 3), (10, 4)],
            indexed: vec![(10, 2), (10, 3), (10, 4), (20, 1)],
            entries: 4,
            receipts: vec![(7, transfer)],
        };
        spoil(&mut statement);
        let audit = at(2..3, Call::Statement(statement), DONE);
        broken([at(0..1, Call::Transfer(7, transfer), outcome), audit])
    };
    assert_eq!(ending(DONE, |_| {}), None);
    assert_eq!(ending(Unknown, |_| {}), None);
    assert_eq!(ending(Failed(Code::TimedOut), |_| {}), Some(Rule::ErrorsApplyNothing));
    assert_eq!(ending(DONE, |it| it.receipts[0].0 = 8), Some(Rule::TransfersAreKeptWhole));
    assert_eq!(ending(Unknown, |it| it.receipts.clear()), Some(Rule::TransfersAreKeptWhole));
    assert_eq!(ending(DONE, |it| it.indexed.reverse()), Some(Rule::IndexEqualsScan));
    assert_eq!(ending(DONE, |it| it.entries += 1), Some(Rule::IndexEqualsScan));
}

#[test]
fn no_two_records_may_have_one_name() {
    let listing = |names| broken([at(0..1, Call::Names(Keeper::Index), Outcome::Names(names))]);
    assert_eq!(listing(vec![1, 2, 3]), None);
    assert_eq!(listing(vec![1, 2, 1]), Some(Rule::NamesAreUnique));
}

#[test]
fn permits_that_are_out_together_must_keep_to_both_caps() {
    let third = |owner, given: Time| {
        broken([
            at(0..1, Call::Permit(7, 0), DONE),
            at(0..1, Call::Permit(8, 1), DONE),
            at(0..given, Call::Permit(9, owner), DONE),
            at(3..9, Call::UnderPermit(7), DONE),
            at(5..9, Call::UnderPermit(8), DONE),
        ])
    };
    assert_eq!(third(2, 4), None);
    assert_eq!(third(2, 2), Some(Rule::PermitsKeepTheirCaps));
    assert_eq!(third(1, 4), Some(Rule::PermitsKeepTheirCaps));
}

#[test]
fn a_session_is_opened_once_keeps_its_updates_and_stays_closed() {
    use SessionCall::{Close, Open, Resume, Update};
    let session = |span, call, outcome| at(span, Call::Session(0, call), outcome);
    let opened = |handle: &str| Outcome::Shows(SessionSeen::Handles(vec![handle.into()]));
    let value = |tokens: &[Token]| Outcome::Shows(SessionSeen::Value(tokens.into()));
    let after = |call, outcome, last| {
        let open = session(0..1, Open(7), opened("a"));
        broken([open, session(2..3, call, outcome), session(4..5, Resume("a".into()), last)])
    };
    let (update, close) = (|| Update("a".into(), 8), || Close("a".into()));
    let wrong = Some(Rule::SessionsAreLinearizable);
    assert_eq!(after(Open(8), Failed(Code::LimitExceeded), value(&[7])), None);
    assert_eq!(after(Open(8), opened("b"), value(&[7])), wrong);
    assert_eq!(after(update(), Unknown, value(&[7])), None);
    assert_eq!(after(update(), value(&[7, 8]), value(&[7])), wrong);
    assert_eq!(after(update(), Failed(Code::TimedOut), value(&[7, 8])), wrong);
    assert_eq!(after(close(), DONE, Failed(Code::NotFound)), None);
    assert_eq!(after(close(), DONE, value(&[7])), wrong);
}
