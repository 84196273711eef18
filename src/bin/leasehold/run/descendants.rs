//! Ends all the processes below this one. They have no process group of their own to be found by.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

/// How long they have to tidy up. It is short, since somebody else may have the keys by now.
const GRACE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// Has a descendant whose parent dies become this process's child, so that it can still be found. Only
/// Linux offers that.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    Ok(())
}

/// Asks them to end, kills those that do not, and returns once they have gone. It gives up on one that
/// cannot be killed, such as another user's.
///
/// A parent is signalled before its children. Otherwise a shell could take its child's end as the time
/// to go on with its script, or to finish without tidying up.
pub fn end() {
    let mut family = Vec::new();
    let signal_all = |family: &[Pid], signal| {
        family.iter().for_each(|&pid| _ = kill_process(pid, signal));
    };
    refresh(&mut family);
    signal_all(&family, Signal::TERM);
    // One that is stopped has to run in order to end.
    signal_all(&family, Signal::CONT);
    let start = Instant::now();
    while !family.is_empty() && start.elapsed() < 2 * GRACE {
        sleep(LOOK_EVERY);
        refresh(&mut family);
        if start.elapsed() >= GRACE {
            signal_all(&family, Signal::KILL);
        }
    }
    signal_all(&family, Signal::KILL);
}

/// Drops the members that have gone, and adds the children of this process and of the other members.
/// Each comes after its parent.
fn refresh(family: &mut Vec<Pid>) {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    let (processes, this) = (processes().unwrap_or_default(), getpid());
    family.retain(|member| processes.iter().any(|(pid, _)| pid == member));
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for (pid, parent) in &processes {
            if (*parent == this || family.contains(parent)) && !family.contains(pid) {
                family.push(*pid);
                has_grown = true;
            }
        }
    }
}

fn parse(pid: &str) -> Option<Pid> {
    Pid::from_raw(pid.parse().ok()?)
}

/// Each process, with its parent.
#[cfg(target_os = "linux")]
fn processes() -> io::Result<Vec<(Pid, Pid)>> {
    let with_parent = |entry: io::Result<std::fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid = parse(entry.file_name().to_str()?)?;
        // It starts "PID (NAME) STATE PARENT", and a name can have any bytes.
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Some((pid, parse(stat.rsplit_once(") ")?.1.split(' ').nth(1)?)?))
    };
    Ok(std::fs::read_dir("/proc")?.filter_map(with_parent).collect())
}

#[cfg(not(target_os = "linux"))]
fn processes() -> io::Result<Vec<(Pid, Pid)>> {
    let mut ps = std::process::Command::new("/bin/ps");
    let ps = ps.args(["-A", "-o", "pid=", "-o", "ppid="]).stdout(std::process::Stdio::piped());
    let ps = ps.spawn()?;
    let (own, listing) = (Pid::from_child(&ps), ps.wait_with_output()?.stdout);
    let with_parent = |line: &str| {
        let mut numbers = line.split_whitespace().map(parse);
        Some((numbers.next()??, numbers.next()??)).filter(|&(pid, _)| pid != own)
    };
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(with_parent).collect())
}
