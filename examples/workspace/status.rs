//! The `status` command: who holds and who waits.

use std::io::{self, Write};

use leasehold::Database;

use crate::printable;

pub async fn run(db: Database) -> anyhow::Result<()> {
    let locks = db.locks();
    let mut rows = vec![["STATE", "FENCE", "AGENT", "TIME", "PATHS", "PURPOSE"].map(String::from)];
    rows.extend(locks.holders().await?.into_iter().map(|holder| {
        [
            "holds".into(),
            holder.fence.to_string(),
            label(holder.owner),
            format!("{} left", seconds(holder.expires_in_ms)),
            paths(&holder.keys, &holder.shared_keys),
            label(holder.purpose),
        ]
    }));
    rows.extend(locks.waiters().await?.into_iter().map(|waiter| {
        [
            "waits".into(),
            label(None),
            label(waiter.owner),
            format!("{} so far", seconds(waiter.waited_ms)),
            paths(&waiter.keys, &waiter.shared_keys),
            label(waiter.purpose),
        ]
    }));
    Ok(print_table(&rows)?)
}

fn label(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}

fn seconds(millis: u64) -> String {
    format!("{}.{} s", millis / 1000, millis % 1000 / 100)
}

fn paths(keys: &[String], shared: &[String]) -> String {
    let path = |key| if shared.contains(key) { format!("{key} (shared)") } else { key.clone() };
    keys.iter().map(path).collect::<Vec<_>>().join(", ")
}

/// Prints one line for each row, whatever its cells hold.
pub fn print_table<const N: usize>(rows: &[[String; N]]) -> io::Result<()> {
    /// A longer cell pushes the rest of its own row along, and leaves the other rows narrow.
    const WIDEST: usize = 60;

    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST)
    });
    for row in rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(io::stdout(), "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}
