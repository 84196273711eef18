//! Runs a test in a process of its own, which the kernel ends if it takes too much.

use std::fs;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::{Child, child_role};

pub const MIB: usize = 1 << 20;

/// What a test may take once its input is ready.
pub struct Cap {
    pub memory: usize,
    /// Several times what a debug build needs. Other processes' load does not count towards it.
    pub cpu_seconds: u64,
}

impl Cap {
    pub const SMALL: Self = Self { memory: 64 * MIB, cpu_seconds: 20 };
}

/// Runs `test` on what `prepare` gives.
pub fn capped<T>(cap: Cap, prepare: impl FnOnce() -> T, test: impl FnOnce(T)) {
    let Some(role) = child_role() else {
        let mut child = Child::spawn(["capped"]);
        assert_eq!(child.hear(), "capped");
        return child.join();
    };
    let input = prepare();
    let limits = [
        (Resource::Core, 0),
        (Resource::Cpu, cap.cpu_seconds),
        (Resource::Data, (data_in_use() + cap.memory) as u64),
    ];
    for (resource, most) in limits {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
    }
    role.say("capped");
    test(input);
}

/// The bytes that count towards `RLIMIT_DATA`.
fn data_in_use() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_once("VmData:").unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<usize>().unwrap() << 10
}

#[test]
fn the_cap_on_memory_is_in_force() {
    let can_have = |bytes| Vec::<u8>::new().try_reserve(bytes).is_ok();
    capped(Cap::SMALL, || (), |()| assert_eq!([32 * MIB, 96 * MIB].map(can_have), [true, false]));
}
