//! A short memory of the keys that were evicted before their second use.

/// Hashes in a table without chaining: a newer one overwrites whichever is in its place.
///
/// That forgets at about the pace of a queue of the same length, for four bytes a key and one
/// memory access. A false match only gives an entry a longer stay.
#[derive(Default)]
pub(super) struct Ghosts(Box<[u32]>);

impl Ghosts {
    /// Remembers `hash`, among about as many as there are `entries`.
    pub(super) fn add(&mut self, hash: u32, entries: usize) {
        let wanted = entries.max(8);
        if !(wanted / 2..=wanted * 2).contains(&self.0.len()) {
            self.0 = vec![0; wanted].into();
        }
        let place = self.place(hash);
        self.0[place] = hash;
    }

    /// Forgets `hash`, and says whether it was remembered.
    pub(super) fn take(&mut self, hash: u32) -> bool {
        let place = self.place(hash);
        self.0.get_mut(place).filter(|ghost| **ghost == hash).map(|ghost| *ghost = 0).is_some()
    }

    fn place(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.0.len() as u64) >> 32) as usize
    }
}
