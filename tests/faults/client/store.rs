//! The calls on records.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use leasehold::{Collection, Record, Version};

use super::{Client, Context, abandon, key};
use crate::history::{Action, Call, Edit, Outcome, SLOTS, Seen, Space, Token};
use crate::support::{PATIENCE, ms};

/// How often each write has been applied. As a JSON object, it merges token by token.
type Tally = BTreeMap<Token, usize>;

impl Client {
    pub(super) fn get(&self, context: Context<'_>, slot: usize) -> Option<Option<Record<Tally>>> {
        let get = self.records(context).get(slot.to_string());
        self.call(
            Call::Read(Space::Store, context.cell),
            || finish!(get, context.manner),
            |record| Outcome::Done(vec![seen(slot, record.as_ref())]),
        )
    }

    pub(super) fn list(&self, context: Context<'_>) -> Option<()> {
        let list = self.records(context).list();
        let read = Call::Read(Space::Store, context.cell);
        let page = self.call(
            read,
            || finish!(list, context.manner),
            |page| {
                let find = |slot: usize| page.records.iter().find(|it| it.id == slot.to_string());
                Outcome::Done(SLOTS.map(|slot| seen(slot, find(slot))).into())
            },
        );
        page.map(drop)
    }

    pub(super) fn write_record(
        &self,
        context: Context<'_>,
        slot: usize,
        action: Action,
        is_conditional: bool,
    ) -> Option<()> {
        let edit = self.edit(context, slot, action, is_conditional)?;
        let (records, id, version) = (self.records(context), slot.to_string(), condition(&edit));
        self.write(context, Space::Store, vec![edit], |write| {
            let fresh = Tally::from([(write.token, 1)]);
            let update =
                || records.update(&id, |tally| add(tally, write.token)).if_version(version);
            let record = match action {
                Action::Insert => {
                    finish_under!(records.insert(&id, &fresh).if_version(version), context)
                }
                Action::Put => finish_under!(records.put(&id, &fresh).if_version(version), context),
                Action::Add => finish_under!(update(), context),
                Action::AddOrInsert => finish_under!(update().or_insert(&Tally::new()), context),
                Action::Delete => {
                    let deleted = finish_under!(records.delete(&id).if_version(version), context)?;
                    return Some(deleted.map(|()| Vec::new()));
                }
                Action::Merge | Action::MoveFrom(_) => unreachable!("not a plain write"),
            };
            Some(record?.map(|record| vec![seen(slot, Some(&record))]))
        })
    }

    pub(super) fn batch(
        &self,
        context: Context<'_>,
        actions: [Action; 2],
        is_conditional: bool,
    ) -> Option<()> {
        let edit = |slot| self.edit(context, slot, actions[slot], is_conditional);
        let edits = SLOTS.into_iter().map(edit).collect::<Option<_>>()?;
        self.write(context, Space::Store, edits, |write| {
            let (records, fresh) = (self.records(context), Tally::from([(write.token, 1)]));
            let batch = write.edits.iter().fold(self.db.batch(), |batch, edit| {
                let id = edit.slot.to_string();
                let batch = match edit.action {
                    Action::Insert => batch.insert(&records, id, &fresh),
                    Action::Delete => batch.delete(&records, id),
                    _ => batch.put(&records, id, &fresh),
                };
                batch.if_version(condition(edit))
            });
            let made = |(edit, version): (&Edit, Version)| {
                let value = Some(vec![write.token]);
                let seen = Seen { slot: edit.slot, value, version: Some(version) };
                (edit.action != Action::Delete).then_some(seen)
            };
            let versions = finish_under!(batch, context)?;
            Some(versions.map(|all| write.edits.iter().zip(all).filter_map(made).collect()))
        })
    }

    pub(super) fn merge(&self, context: Context<'_>, slot: usize) -> Option<()> {
        let base = self.get(context, slot)??;
        let edit = Edit { slot, action: Action::Merge, expects: None };
        self.write(context, Space::Store, vec![edit], |write| {
            let mut edited = base.value.clone();
            add(&mut edited, write.token);
            let merged = finish_under!(self.records(context).merge(&base, &edited), context)?;
            Some(merged.map(|merged| vec![seen(slot, Some(&merged.record))]))
        })
    }

    /// Adds a token to every record of a working copy.
    pub(super) fn commit(&self, context: Context<'_>) -> Option<()> {
        let records = self.records(context);
        let mut draft = self.call(
            Call::Read(Space::Store, context.cell),
            || finish!(records.checkout(), context.manner),
            |draft| {
                let value = |slot: usize| draft.get(slot.to_string()).map(tokens);
                Outcome::Done(
                    SLOTS.map(|slot| Seen { slot, value: value(slot), version: None }).into(),
                )
            },
        )?;
        let edit =
            |id: &str| Edit { slot: id.parse().unwrap(), action: Action::Merge, expects: None };
        let edits = draft.iter().map(|(id, _)| edit(id)).collect();
        self.write(context, Space::Store, edits, |write| {
            draft.iter_mut().for_each(|(_, tally)| add(tally, write.token));
            Some(finish_under!(records.commit(&draft), context)?.map(|_| Vec::new()))
        })
    }

    /// The history has the two attempts as one write, so it shows if both are applied.
    pub(super) fn resend(&self, context: Context<'_>, slot: usize) -> Option<()> {
        let edit = Edit { slot, action: Action::AddOrInsert, expects: None };
        self.write(context, Space::Store, vec![edit], |write| {
            let attempt = || {
                self.records(context)
                    .update(slot.to_string(), |tally| add(tally, write.token))
                    .or_insert(&Tally::new())
                    .retry_key(write.token.to_string())
            };
            abandon(attempt(), ms(1));
            // If this one fails, the first may still have landed.
            let record = attempt().timeout(PATIENCE).wait().ok()?;
            Some(Ok(vec![seen(slot, Some(&record))]))
        })
    }

    fn edit(
        &self,
        context: Context<'_>,
        slot: usize,
        action: Action,
        is_conditional: bool,
    ) -> Option<Edit> {
        let read = if is_conditional { Some(self.get(context, slot)?) } else { None };
        Some(Edit { slot, action, expects: read.map(|record| seen(slot, record.as_ref())) })
    }

    fn records(&self, context: Context<'_>) -> Collection<Tally> {
        self.db.collection(key(context.cell))
    }
}

fn add(tally: &mut Tally, token: Token) {
    *tally.entry(token).or_default() += 1;
}

fn tokens(tally: &Tally) -> Vec<Token> {
    tally.iter().flat_map(|(&token, &times)| repeat_n(token, times)).collect()
}

fn seen(slot: usize, record: Option<&Record<Tally>>) -> Seen {
    Seen { slot, value: record.map(|it| tokens(&it.value)), version: record.map(|it| it.version) }
}

fn condition(edit: &Edit) -> Option<Version> {
    edit.expects.as_ref().map(|seen| seen.version.unwrap_or(Version::ZERO))
}
