//! The calls on files, which hold one token to a line.

use leasehold::Code;
use leasehold::files::Contents;

use super::{Client, Context, key};
use crate::history::{Action, Call, Edit, Outcome, Seen, Space, Token};
use crate::workload::Meanwhile;

impl Client {
    pub(super) fn read_file(&self, context: Context<'_>, slot: usize) -> Option<Option<Contents>> {
        let read = || {
            Some(match finish!(self.files.read(path(context, slot)), context.manner)? {
                Err(error) if error.code() == Code::NotFound => Ok(None),
                contents => contents.map(Some),
            })
        };
        self.call(Call::Read(Space::Files, context.cell), read, |contents| {
            Outcome::Done(vec![seen(slot, contents.as_ref())])
        })
    }

    pub(super) fn write_file(
        &self,
        context: Context<'_>,
        slot: usize,
        action: Action,
        is_conditional: bool,
    ) -> Option<()> {
        let old = if is_conditional { self.read_file(context, slot)? } else { None };
        let sha256 = old.as_ref().map(Contents::sha256);
        let edit = Edit { slot, action, expects: old.map(|old| seen(slot, Some(&old))) };
        self.write(context, Space::Files, vec![edit], |write| {
            let (files, to, line) = (&self.files, path(context, slot), line(write.token));
            let change = match action {
                Action::Put => files.write(to, &line),
                Action::AddOrInsert => files.append(to, &line),
                Action::Add => files.edit(to, move |old| Ok(old.text()?.to_owned() + &line)),
                Action::Delete => {
                    let removed = finish_under!(files.remove(to).if_sha256(sha256), context)?;
                    return Some(removed.map(|()| Vec::new()));
                }
                Action::MoveFrom(from) => {
                    let rename = files.rename(path(context, from), to).replacing(sha256);
                    return Some(finish_under!(rename, context)?.map(|()| Vec::new()));
                }
                Action::Insert | Action::Merge => unreachable!("not a change to a file"),
            };
            Some(finish_under!(change.if_sha256(sha256), context)?.map(|_| Vec::new()))
        })
    }

    pub(super) fn edit_slowly(
        &self,
        context: Context<'_>,
        slot: usize,
        meanwhile: Meanwhile,
    ) -> Option<()> {
        let fence = context.grant?.fence();
        // The closure runs only if there is a file.
        self.write_file(context, slot, Action::AddOrInsert, false)?;
        let edit = Edit { slot, action: Action::Add, expects: None };
        self.write(context, Space::Files, vec![edit], |write| {
            let edit = self.files.edit(path(context, slot), |old| {
                self.pass_time(meanwhile, context.cell, fence);
                Ok(old.text()?.to_owned() + &line(write.token))
            });
            Some(finish_under!(edit, context)?.map(|_| Vec::new()))
        })
    }
}

fn line(token: Token) -> String {
    format!("{token}\n")
}

fn path(context: Context<'_>, slot: usize) -> String {
    format!("{}/{slot}", key(context.cell))
}

fn seen(slot: usize, contents: Option<&Contents>) -> Seen {
    let value = contents.map(|contents| {
        let lines = contents.text().unwrap().lines();
        let mut tokens: Vec<Token> = lines.map(|line| line.parse().unwrap()).collect();
        tokens.sort_unstable();
        tokens
    });
    Seen { slot, value, version: None }
}
