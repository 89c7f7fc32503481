//! The keys that this rank grants to other hosts, for its part of a window.
//!
//! Memory is registered when a key to it is first asked for, so a window that only takes messages
//! pins nothing. That takes long, so a thread of its own does it, and the rank asks again. The owner
//! remembers who has asked, and revokes the key before it lets it die: using a dead key would break
//! the connection.

use crate::primitives::Task;
use ferry_ffi::say_once;
use ferry_transport::api::{Key, ProcessId, Provider, Registration};
use ferry_transport::memory::registration::{CHUNK, Chunker};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The chunk of `region` that holds `offset`. No aligned word lies in two.
fn chunk_at(base: usize, region: Range<usize>, offset: usize) -> Range<usize> {
    let skew = (base + region.start) % size_of::<u64>();
    let first = (offset - region.start + skew) / CHUNK * CHUNK;
    region.start + first.saturating_sub(skew)..region.end.min(region.start + first + CHUNK - skew)
}

/// The answer to a request for a key. Zeros say that nothing is there.
#[derive(Default, Serialize, Deserialize)]
pub struct Grant {
    /// Whether the memory is still being registered. The rest means nothing then.
    pub is_pending: bool,
    /// The window offsets that it covers.
    pub offsets: Range<usize>,
    /// Without one, the memory takes only messages, from everyone.
    pub key: Key,
    /// How far offset zero is past a multiple of eight.
    pub skew: usize,
}

/// One chunk, and the ranks that have asked for its key.
pub struct GrantedChunk {
    /// Its offsets. Those of no other chunk overlap them.
    pub span: Range<usize>,
    /// It sets the registration, and so goes first.
    task: Option<Task>,
    registration: Arc<OnceLock<Registration>>,
    pub holders: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Exports {
    granted: Mutex<BTreeMap<usize, GrantedChunk>>,
    chunker: Mutex<Chunker>,
    /// Revoked chunks of which a part is still attached, where an operation may be under way.
    retired: Mutex<Vec<GrantedChunk>>,
    /// The first offsets of the keys that each process has taken back from this one, until its origin looks.
    pub(super) taken_back: Mutex<FxHashMap<ProcessId, Vec<usize>>>,
    /// The window's lock, if NICs work it.
    pub lock_word: Mutex<Option<Registration>>,
}

impl Exports {
    /// Grants `rank` the key to `offset` in `region`. Offsets count from the address `base`.
    ///
    /// # Safety
    /// That memory must be exposed until [`Self::revoke`] or [`Self::clear`].
    pub(super) unsafe fn grant(
        &self,
        provider: &Arc<dyn Provider>,
        rank: usize,
        base: usize,
        region: Range<usize>,
        offset: usize,
    ) -> Grant {
        let mut granted = self.granted.lock();
        // Overlapping regions come and go, so the chunks that are out may not fit today's `region`.
        let before = granted.range(..=offset).next_back().map_or(0..0, |(_, it)| it.span.clone());
        let after = granted.range(offset + 1..).next().map_or(usize::MAX, |(&start, _)| start);
        let start = if offset < before.end {
            before.start
        } else {
            let chunk = chunk_at(base, region, offset);
            let gap = base + chunk.start.max(before.end)..base + chunk.end.min(after);
            // Only a part round the offset, if all would fault in much.
            let bytes = self.chunker.lock().narrow(gap, &(base + offset..base + offset + 1));
            let (span, registration) =
                (bytes.start - base..bytes.end - base, Arc::<OnceLock<_>>::default());
            let (provider, outcome) = (provider.clone(), registration.clone());
            let export = move || {
                // SAFETY: the memory is exposed until the chunk is dropped, which waits for this task.
                let exported = unsafe { provider.export(bytes.clone(), true) };
                let warn = |error: &_| {
                    say_once!("{error}; such memory takes messages instead, which is slower")
                };
                _ = outcome
                    .set(exported.inspect_err(warn).unwrap_or(Registration::of_key(Key::NONE)));
            };
            let (task, holders) = (Some(Task::start(c"ferry-pin", export)), BTreeSet::new());
            let start = span.start;
            granted.insert(start, GrantedChunk { span, task, registration, holders });
            start
        };
        let chunk = granted.get_mut(&start).expect("it was found or added");
        let Some(&Registration { key, .. }) = chunk.registration.get() else {
            return Grant { is_pending: true, ..Grant::default() };
        };
        chunk.task = None;
        chunk.holders.insert(rank);
        Grant { is_pending: false, offsets: chunk.span.clone(), key, skew: base % size_of::<u64>() }
    }

    /// Stops granting the keys to any of those bytes, but for the chunks that `stay`. Each dies when it is dropped.
    pub fn revoke(
        &self,
        bytes: &Range<usize>,
        stay: impl Fn(&Range<usize>) -> bool,
    ) -> Vec<GrantedChunk> {
        let mut granted = self.granted.lock();
        let overlapping =
            granted.range(..bytes.end).rev().take_while(|(_, it)| it.span.end > bytes.start);
        let starts: Vec<_> =
            overlapping.filter(|(_, it)| !stay(&it.span)).map(|(&start, _)| start).collect();
        starts.iter().filter_map(|start| granted.remove(start)).collect()
    }

    /// Kills these and earlier revoked keys, except while they cover a byte that `is_attached`.
    pub fn retire(&self, revoked: Vec<GrantedChunk>, is_attached: impl Fn(&Range<usize>) -> bool) {
        let mut retired = self.retired.lock();
        retired.extend(revoked);
        retired.retain(|granted| is_attached(&granted.span));
    }

    /// Kills every key.
    pub fn clear(&self) {
        self.granted.lock().clear();
        self.retired.lock().clear();
        *self.lock_word.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_never_overlap_and_are_revoked_with_any_of_their_bytes() {
        let keys = Exports::default();
        let provider = crate::simulation::idle_provider();
        // SAFETY: nothing uses the keys.
        let grant = |region, offset| unsafe { keys.grant(&provider, 0, 0, region, offset) };
        let grants = [grant(40..60, 50), grant(0..100, 45), grant(0..100, 10), grant(0..100, 60)];
        assert_eq!(grants.map(|grant| grant.offsets), [40..60, 40..60, 0..40, 60..100]);
        let revoked = keys.revoke(&(39..61), |span| span.start == 0);
        assert_eq!(Vec::from_iter(revoked.iter().map(|granted| granted.span.start)), [60, 40]);
        keys.retire(revoked, |span| span.contains(&99));
        assert_eq!((keys.granted.lock().len(), keys.retired.lock().len()), (1, 1));
    }

    #[test]
    fn chunks_tile_a_region_and_part_between_words() {
        let region = 1000..1000 + 2 * CHUNK;
        let chunks = [1000, 1000 + CHUNK, region.end - 1]
            .map(|offset| chunk_at(4099, region.clone(), offset));
        assert_eq!(
            chunks,
            [1000..997 + CHUNK, 997 + CHUNK..997 + 2 * CHUNK, 997 + 2 * CHUNK..region.end]
        );
        assert_eq!(chunk_at(0, 8..100, 99), 8..100);
    }
}
