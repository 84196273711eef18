//! The size limit, and who goes first.

use leasehold::Clock;
use proptest::prelude::*;

use super::support::seeded;
use super::*;

#[test]
fn one_large_entry_evicts_hundreds_of_small_ones() {
    let it = Fixture::new(room_for(600));
    (0..600).for_each(|key| it.disk.insert(key.to_string(), 0).wait().unwrap());
    it.disk.insert("large", noise(2200)).wait().unwrap();
    it.assert_counted_exactly();
    let evictions = it.disk.stats().wait().unwrap().evictions;
    assert!((257..600).contains(&evictions), "{evictions}");
    assert_eq!(
        (it.get(&(evictions - 1).to_string()), it.get(&evictions.to_string())),
        (None, Some(0))
    );
}

#[test]
fn a_smaller_limit_applies_from_the_next_store() {
    let it = Fixture::new(None);
    (0..9).for_each(|key| it.disk.insert([key], 0).wait().unwrap());
    open(&it.folder, room_for(3)).insert("new", 0).wait().unwrap();
    assert_eq!(it.files("entries").len(), 3);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn it_is_exactly_least_recently_used_even_on_a_frozen_clock(
        steps in prop::collection::vec((0..20u8, 0..7u8, 0..10u8), 0..80),
    ) {
        let folder = TempDir::new().unwrap();
        let builder = DiskCache::builder(folder.path()).max_bytes(room_for(4));
        let it = Fixture { disk: builder.clock(Clock::manual()).open().wait().unwrap(), folder };
        // Keys and values, the least recently used first.
        let mut model: Vec<(u8, u8)> = Vec::new();
        for (action, key, value) in steps {
            let old = model.iter().position(|entry| entry.0 == key).map(|at| model.remove(at));
            match action {
                0 => {
                    it.disk.clear().wait().unwrap();
                    model.clear();
                }
                1..3 => prop_assert_eq!(it.disk.remove([key]).wait().unwrap(), old.is_some()),
                3..10 => {
                    prop_assert_eq!(it.disk.get([key]).wait().unwrap(), old.map(|old| old.1));
                    model.extend(old);
                }
                _ => {
                    it.disk.insert([key], value).wait().unwrap();
                    model.push((key, value));
                    model.drain(..model.len().saturating_sub(4));
                }
            }
            prop_assert_eq!(it.files("entries").len(), model.len());
        }
        it.assert_counted_exactly();
    }
}
