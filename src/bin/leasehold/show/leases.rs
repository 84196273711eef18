//! The table that answers "who is in the way, and since when?"

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use leasehold::Fence;
use leasehold::lock::{Cycle, Overview, Wait};
use leasehold::report::Holder;

use super::{Table, printable, span};

const IN_THE_WAY: Style = AnsiColor::Yellow.on_default();
const DEADLOCK: Style = AnsiColor::Red.on_default().bold();
/// The most owners that one cell names.
const NAMED: usize = 3;

/// Writes up to `most` holders, with those in somebody's way first, and up to `most` waiters. A line for
/// each deadlock follows.
pub fn write_leases(out: &mut impl Write, overview: &Overview, most: usize) -> io::Result<()> {
    let Overview { holders, waiters, cycles, .. } = overview;
    let by_fence: HashMap<_, _> = holders.iter().map(|holder| (holder.fence, holder)).collect();
    let mut blocked = HashMap::<Fence, Vec<&Wait>>::new();
    for wait in waiters {
        wait.waits_for.iter().for_each(|&fence| blocked.entry(fence).or_default().push(wait));
    }
    let blocked_by = |holder: &Holder| blocked.get(&holder.fence).map_or(&[][..], Vec::as_slice);

    let mut table =
        Table::new(["STATE", "FENCE", "OWNER", "FOR", "EXPIRES IN", "KEYS", "CONFLICT", "PURPOSE"]);
    let mut worst_first = Vec::from_iter(holders);
    worst_first.sort_by_key(|holder| Reverse(blocked_by(holder).len()));
    for holder in worst_first.into_iter().take(most) {
        let victims = blocked_by(holder).iter().map(|wait| name(&wait.waiter.owner));
        let style = if victims.len() == 0 { Style::new() } else { IN_THE_WAY };
        let cells = [
            "holds".into(),
            holder.fence.to_string(),
            or_dash(holder.owner.clone()),
            or_dash(holder.held_ms.map(span)),
            span(holder.expires_in_ms) + if holder.reserved { " (reserved)" } else { "" },
            keys(&holder.keys, &holder.shared_keys),
            or_dash(some_of("blocks", victims)),
            or_dash(holder.purpose.clone()),
        ];
        table.push_styled(style, cells);
    }
    for Wait { waiter, waits_for, behind, .. } in waiters.iter().take(most) {
        let holder = |fence| format!("{} (fence {fence})", name(&by_fence[fence].owner));
        let ahead = behind.iter().map(|&place| name(&waiters[place].waiter.owner));
        let conflict = some_of("blocked by", waits_for.iter().map(holder));
        table.push([
            "waits".into(),
            or_dash(None),
            or_dash(waiter.owner.clone()),
            span(waiter.waited_ms),
            or_dash(None),
            keys(&waiter.keys, &waiter.shared_keys),
            or_dash(conflict.or_else(|| some_of("behind", ahead))),
            or_dash(waiter.purpose.clone()),
        ]);
    }
    table.write(out)?;

    for Cycle { owners, fences, .. } in cycles {
        let fences = Vec::from_iter(fences.iter().map(Fence::to_string));
        let who = match &owners[..] {
            [owner] => format!("{owner} waits for its own claim"),
            _ => format!("{} wait for each other", sentence(owners)),
        };
        let plural = if fences.len() == 1 { "" } else { "s" };
        let line = printable(&format!("Deadlock: {who} (fence{plural} {}).", sentence(&fences)));
        writeln!(out, "{DEADLOCK}{line}{DEADLOCK:#}")?;
    }
    Ok(())
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}

fn name(owner: &Option<String>) -> String {
    owner.clone().unwrap_or_else(|| "an unnamed owner".into())
}

fn keys(keys: &[String], shared: &[String]) -> String {
    let shown = |key| if shared.contains(key) { format!("{key} (shared)") } else { key.clone() };
    Vec::from_iter(keys.iter().map(shown)).join(", ")
}

/// Such as "blocks ada, bob, eve and 2 more", unless there are no names.
fn some_of(relation: &str, names: impl ExactSizeIterator<Item = String>) -> Option<String> {
    let more = names.len().saturating_sub(NAMED);
    let names = names.take(NAMED).chain((more > 0).then(|| format!("{more} more")));
    let names = Vec::from_iter(names);
    (!names.is_empty()).then(|| format!("{relation} {}", sentence(&names)))
}

/// Such as "a, b and c".
fn sentence(words: &[String]) -> String {
    match words {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}
