//! A hash table for predefined handles, which name one thing for good. Entries are only ever added,
//! so a search takes no lock: one multiplication and, as a rule, one comparison.

use std::sync::OnceLock;

/// One or two addresses.
pub type HandleKey = (usize, usize);

/// `SLOTS` must be a power of two, and well above the number of keys.
pub struct HandleMap<T, const SLOTS: usize>([OnceLock<(HandleKey, T)>; SLOTS]);

impl<T: Copy, const SLOTS: usize> HandleMap<T, SLOTS> {
    pub const fn empty() -> Self {
        Self([const { OnceLock::new() }; SLOTS])
    }

    #[inline(always)]
    fn slots(&self, key: HandleKey) -> impl Iterator<Item = &OnceLock<(HandleKey, T)>> {
        let mixed = (key.0 ^ key.1 << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (usize::BITS - SLOTS.ilog2())..usize::MAX).map(|slot| &self.0[slot % SLOTS])
    }

    #[inline(always)]
    pub fn get(&self, key: HandleKey) -> Option<&T> {
        self.slots(key).map_while(OnceLock::get).find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    /// Keeps the first value that a key was given.
    pub fn insert(&self, key: HandleKey, value: T) -> &T {
        let mut entries = self.slots(key).map(|slot| slot.get_or_init(|| (key, value)));
        &entries.find(|entry| entry.0 == key).expect("the search is endless").1
    }
}
