//! The rules for the transactions on the accounts.

use std::collections::HashSet;

use super::{Rule, Violation};
use crate::history::{ACCOUNTS, Call, OPENING_BALANCE, Operation, Statement};

pub fn check(history: &[Operation]) -> Result<(), Violation> {
    let opening_sum = ACCOUNTS.len() as i64 * OPENING_BALANCE;
    for operation in history {
        match &operation.call {
            Call::Summed(sum) if *sum != opening_sum => Rule::SumIsConstant.broken_by([operation]),
            Call::Statement(statement) => check_statement(history, operation, statement),
            _ => Ok(()),
        }?;
    }
    Ok(())
}

fn check_statement(
    history: &[Operation],
    audit: &Operation,
    Statement { scanned, indexed, entries, receipts }: &Statement,
) -> Result<(), Violation> {
    let mut sorted = scanned.clone();
    sorted.sort();
    if sorted != *indexed || *entries != sorted.len() as u64 {
        return Rule::IndexEqualsScan.broken_by([audit]);
    }

    let landed: HashSet<_> = receipts.iter().map(|(token, _)| token).collect();
    for operation in history {
        let Call::Transfer(token, _) = &operation.call else { continue };
        match landed.contains(token) {
            true if operation.failure().is_some() => {
                Rule::ErrorsApplyNothing.broken_by([operation])
            }
            false if operation.succeeded() => Rule::TransfersAreKeptWhole.broken_by([operation]),
            _ => Ok(()),
        }?;
    }

    let mut balances = vec![OPENING_BALANCE; ACCOUNTS.len()];
    for (_, transfer) in receipts {
        balances[transfer.from] -= transfer.amount;
        balances[transfer.to] += transfer.amount;
    }
    let expected = balances.into_iter().zip(ACCOUNTS).filter(|&(balance, _)| balance != 0);
    if !expected.eq(scanned.iter().copied()) {
        return Rule::TransfersAreKeptWhole.broken_by([audit]);
    }
    Ok(())
}
