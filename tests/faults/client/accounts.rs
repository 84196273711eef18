//! The transactions on the accounts.

use leasehold::store::{Index, Transaction};
use leasehold::{Code, Collection, Database, Error, Record, Result};

use super::{Client, done};
use crate::history::{ACCOUNTS, Call, OPENING_BALANCE, Statement, Transfer};
use crate::support::PATIENCE;
use crate::workload::{Manner, Reading};

const BALANCES: &str = "balances";

#[derive(Clone)]
pub struct Accounts {
    balances: Collection<i64>,
    by_balance: Index<i64>,
    receipts: Collection<Transfer>,
}

/// Stores the opening balances. It leaves the index for the first workers to build, in a race.
pub fn open_accounts(db: &Database) {
    let balances = db.collection(BALANCES);
    for account in ACCOUNTS {
        balances.insert(account.to_string(), &OPENING_BALANCE).wait().unwrap();
    }
}

impl Accounts {
    pub fn new(db: &Database) -> Self {
        let balances = db.collection(BALANCES);
        let by_balance = balances.index("by_balance", [""]).timeout(PATIENCE).wait().unwrap();
        Self { balances, by_balance, receipts: db.collection("receipts") }
    }

    async fn balance(&self, tx: &Transaction, account: usize) -> Result<i64> {
        Ok(tx.get(&self.balances, account.to_string()).await?.map_or(0, |record| record.value))
    }

    async fn add(&self, tx: &Transaction, account: usize, amount: i64) -> Result<()> {
        match self.balance(tx, account).await? + amount {
            ..0 => Err(Error::new(Code::Conflict, "the account has too little")),
            0 => tx.delete(&self.balances, account.to_string()),
            balance => tx.put(&self.balances, account.to_string(), &balance),
        }
    }

    async fn sum(&self, tx: &Transaction, reading: Reading) -> Result<i64> {
        let total = |records: &[Record<i64>]| records.iter().map(|it| it.value).sum::<i64>();
        let mut sum = 0;
        match reading {
            Reading::OneByOne => {
                for account in ACCOUNTS {
                    sum += self.balance(tx, account).await?;
                }
            }
            Reading::InPages => {
                let first = tx.list(&self.balances).limit(2).await?;
                let last = first.last().map(|record| record.id.clone());
                sum = total(&first) + total(&tx.list(&self.balances).after(last).await?);
            }
            Reading::ByIndex => {
                sum += total(&tx.all(&self.by_balance).range(..OPENING_BALANCE).await?);
                sum += total(&tx.all(&self.by_balance).range(OPENING_BALANCE..).await?);
            }
        }
        Ok(sum)
    }
}

impl Client {
    pub(super) fn transfer(&self, transfer: Transfer, manner: Manner) -> Option<()> {
        let (accounts, token) = (&self.accounts, self.journal.token());
        let request = self.db.transact(async |tx| {
            // Paying in comes first, so that a refusal has a write to undo.
            accounts.add(&tx, transfer.to, transfer.amount).await?;
            accounts.add(&tx, transfer.from, -transfer.amount).await?;
            tx.put(&accounts.receipts, token.to_string(), &transfer)
        });
        self.call(Call::Transfer(token, transfer), || finish!(request, manner), done)
    }

    pub(super) fn sum(&self, reading: Reading, manner: Manner) -> Option<()> {
        let request = self.db.transact(async |tx| {
            self.journal.note(Call::Summed(self.accounts.sum(&tx, reading).await?));
            Ok(())
        });
        self.call(Call::Sum, || finish!(request, manner), done)
    }

    pub(super) fn note_statement(&self) -> Result<()> {
        let Accounts { balances, by_balance, receipts } = &self.accounts;
        let pairs = |records: Vec<Record<i64>>| {
            records.into_iter().map(|it| (it.value, it.id.parse().unwrap())).collect()
        };
        // A dead process's last commit may still be on its way to a server. The read after the count
        // starts the transaction again if that has landed.
        let read = self.db.transact_blocking(|tx| {
            let (scanned, indexed) = (tx.list(balances).wait()?, tx.all(by_balance).wait()?);
            let entries = by_balance.all().count().wait()?;
            let receipts = tx.list(receipts).wait()?.into_iter();
            let receipts = receipts.map(|it| (it.id.parse().unwrap(), it.value)).collect();
            Ok(Statement { scanned: pairs(scanned), indexed: pairs(indexed), entries, receipts })
        });
        self.journal.note(Call::Statement(read.timeout(PATIENCE).wait()?));
        Ok(())
    }
}
