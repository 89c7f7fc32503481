//! The remote keys of one rank's part of a window: those that it grants, and those that it has been
//! granted.
//!
//! Memory is registered when a key to it is first asked for, so a window that only takes messages
//! pins nothing. That takes long, so a thread of its own does it, and the rank asks again. The owner
//! remembers who has asked, and revokes the key before it lets it die: using a dead key would break
//! the connection.

mod cache;

pub use cache::RemoteKeyCache;

use crate::primitives::Task;
use ferry_transport::api::{Access, ProcessId, Registration, RemoteAddress, RemoteKey, RmaDomain};
use ferry_transport::registration::{self, CHUNK, Chunker};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The chunk of `region` that holds `offset`. No aligned word lies in two.
fn chunk_at(base: usize, region: Range<usize>, offset: usize) -> Range<usize> {
    let skew = (base + region.start) % size_of::<u64>();
    let first = (offset - region.start + skew) / CHUNK * CHUNK;
    region.start + first.saturating_sub(skew)..region.end.min(region.start + first + CHUNK - skew)
}

/// The answer to a request for a key. Zeros say that nothing is there.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct KeyGrant {
    /// The window offsets that it covers.
    start: usize,
    pub end: usize,
    key: RemoteKey,
    /// How far its first byte is past a multiple of eight.
    skew: u32,
    /// Zero if the memory cannot be registered. It then takes only messages, from everyone.
    has_key: u16,
    /// Whether the memory is still being registered. The rest is zeros then.
    is_pending: u16,
}

impl KeyGrant {
    fn new(base: usize, span: &Range<usize>, registration: Option<&Registration>) -> Self {
        let (key, skew) = (registration.map(|it| it.remote_key), (base + span.start) as u32 % 8);
        Self {
            start: span.start,
            end: span.end,
            key: key.unwrap_or_default(),
            skew,
            has_key: key.is_some().into(),
            is_pending: 0,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.is_pending != 0
    }

    /// Where the byte at one of its offsets is.
    pub fn locate(&self, offset: usize) -> Option<RemoteAddress> {
        (self.has_key != 0 && (self.start..self.end).contains(&offset))
            .then(|| RemoteAddress { key: self.key, offset: offset - self.start })
    }

    /// The same for a word, if it is aligned.
    pub fn locate_word(&self, offset: usize) -> Option<RemoteAddress> {
        self.locate(offset).filter(|word| (word.offset + self.skew as usize) % 8 == 0)
    }
}

/// The process's, once its network has started with one.
pub type SharedDomain = Arc<OnceLock<Box<dyn RmaDomain>>>;

/// One chunk, and the ranks that have asked for its key.
pub struct GrantedChunk {
    /// Its offsets. Those of no other chunk overlap them.
    pub span: Range<usize>,
    /// It sets the registration, and so goes first.
    task: Option<Task>,
    registration: Arc<OnceLock<Option<Registration>>>,
    pub holders: BTreeSet<usize>,
}

#[derive(Default)]
pub struct WindowKeys {
    domain: SharedDomain,
    granted: Mutex<BTreeMap<usize, GrantedChunk>>,
    chunker: Mutex<Chunker>,
    /// Revoked chunks of which a part is still attached, where an operation may be under way.
    retired: Mutex<Vec<GrantedChunk>>,
    caches: Mutex<FxHashMap<ProcessId, Arc<Mutex<RemoteKeyCache>>>>,
    /// The window's lock, if NICs work it.
    pub lock_word: Mutex<Option<Registration>>,
}

impl WindowKeys {
    pub fn new(domain: SharedDomain) -> Self {
        Self { domain, ..Self::default() }
    }

    /// Grants `rank` the key to `offset` in `region`. Offsets count from the address `base`.
    ///
    /// # Safety
    /// That memory must be exposed until [`Self::revoke`] or [`Self::clear`].
    pub(super) unsafe fn grant(
        &self,
        rank: usize,
        base: usize,
        region: Range<usize>,
        offset: usize,
    ) -> KeyGrant {
        let mut granted = self.granted.lock();
        // Overlapping regions come and go, so the chunks that are out may not fit today's `region`.
        let before = granted.range(..=offset).next_back().map_or(0..0, |(_, it)| it.span.clone());
        let after = granted.range(offset + 1..).next().map_or(usize::MAX, |(&start, _)| start);
        let start = if offset < before.end {
            before.start
        } else {
            let chunk = chunk_at(base, region, offset);
            // SAFETY: passed on.
            let chunk = unsafe {
                self.register(base, chunk.start.max(before.end)..chunk.end.min(after), offset)
            };
            granted.entry(chunk.span.start).or_insert(chunk).span.start
        };
        let chunk = granted.get_mut(&start).expect("it was found or added");
        let Some(registration) = chunk.registration.get() else {
            return KeyGrant { is_pending: 1, ..KeyGrant::default() };
        };
        chunk.task = None;
        chunk.holders.insert(rank);
        KeyGrant::new(base, &chunk.span, registration.as_ref())
    }

    /// Starts to register the offsets `span`, or a part round `offset` if all would fault in much.
    ///
    /// # Safety
    /// As for [`Self::grant`].
    unsafe fn register(&self, base: usize, span: Range<usize>, offset: usize) -> GrantedChunk {
        let (domain, holders) = (self.domain.clone(), BTreeSet::new());
        if domain.get().is_none() {
            return GrantedChunk { span, task: None, registration: Arc::new(None.into()), holders };
        }
        let needed = base + offset..base + offset + 1;
        let chunk = self.chunker.lock().narrow(base + span.start..base + span.end, &needed);
        let (span, registration) =
            (chunk.start - base..chunk.end - base, Arc::<OnceLock<_>>::default());
        let outcome = registration.clone();
        let work = move || {
            // SAFETY: passed on, since dropping the chunk waits for the task.
            _ = outcome.set(domain.get().and_then(|domain| unsafe { pin(&**domain, &chunk) }));
        };
        GrantedChunk { span, task: Some(Task::start(c"ferry-pin", work)), registration, holders }
    }

    pub(super) fn grant_lock(&self) -> KeyGrant {
        KeyGrant::new(0, &(0..size_of::<u64>()), self.lock_word.lock().as_ref())
    }

    /// Stops granting the keys to any of those bytes. Each dies when it is dropped.
    pub fn revoke(&self, bytes: &Range<usize>) -> Vec<GrantedChunk> {
        let mut granted = self.granted.lock();
        let overlapping =
            granted.range(..bytes.end).rev().take_while(|(_, it)| it.span.end > bytes.start);
        let starts: Vec<_> = overlapping.map(|(&start, _)| start).collect();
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

    pub fn cache_of(&self, owner: ProcessId) -> Arc<Mutex<RemoteKeyCache>> {
        self.caches.lock().entry(owner).or_default().clone()
    }

    pub fn forget(&self, owner: ProcessId, start: usize) {
        self.caches.lock().get(&owner).inspect(|cache| cache.lock().forget(start));
    }
}

/// # Safety
/// The memory must be exposed for as long as the result lives.
unsafe fn pin(domain: &dyn RmaDomain, bytes: &Range<usize>) -> Option<Registration> {
    // SAFETY: passed on.
    let pin = || unsafe { domain.register(bytes.start, bytes.len(), Access::Remote) };
    // Buffers can be copied at little cost, so their registrations give way.
    let pinned = pin().or_else(|error| {
        if error.is_locked_memory() && registration::release_all() { pin() } else { Err(error) }
    });
    let warn = |error: &_| {
        ferry_ffi::say_once!("{error}; such memory takes messages instead, which is slower")
    };
    pinned.inspect_err(warn).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_never_overlap_and_are_revoked_with_any_of_their_bytes() {
        let keys = WindowKeys::default();
        // SAFETY: without a domain nothing is registered.
        let grant = |region, offset| unsafe { keys.grant(0, 0, region, offset) };
        let grants = [grant(40..60, 50), grant(0..100, 45), grant(0..100, 10), grant(0..100, 60)];
        assert_eq!(grants.map(|grant| grant.start..grant.end), [40..60, 40..60, 0..40, 60..100]);
        let revoked = keys.revoke(&(59..61));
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
