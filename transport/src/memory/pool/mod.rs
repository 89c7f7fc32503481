//! A stand-in for `malloc` whose blocks the other processes of the host can map.
//!
//! It has a heap of its own, since its blocks outlive every node. Short blocks are the slots of a slab.
//! No bookkeeping lies in the shared memory, so a page is first touched by the program.

pub mod fork;

use super::heap::arena::SMALL;
use super::heap::{Block, Fit, Heap, Purpose};
use super::location::{self, Location};
use super::segment::mapping::{advise, free_pages, protect};
use super::{Limits, is_commit_strict, own_arenas};
use crate::memory::registration::{self, KnownMemory};
use rustix::param::page_size;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

const LEAST_SLAB: usize = 64 << 10;
const LEAST_SLOTS: usize = 8;
/// As much as glibc's, whose blocks forgive an overrun of up to this much.
const LEAST_ALIGNMENT: usize = 16;
const SLACK: usize = 8;
/// A freed block keeps its pages if it is as short as glibc's would have to be: up to the first of
/// these, or up to the longest that has been freed before, within the second.
const KEEPS_PAGES: [usize; 2] = [128 << 10, 32 << 20];

/// Made by the first allocation. `None` if this process can have no pool. The lock is the standard
/// library's, which a forked child can release.
static POOL: OnceLock<Option<Mutex<Pool>>> = OnceLock::new();

struct Pool {
    heap: Arc<Heap>,
    /// By address.
    slabs: BTreeMap<usize, Slab>,
    /// The slot length and the address of each slab that has a free slot.
    with_room: BTreeSet<(usize, usize)>,
    keeps_pages_up_to: usize,
    /// `malloc` decides whether to promise more.
    longest: usize,
    /// While there may be blocks.
    marker: Option<fork::Marker>,
    /// Whether this process is a forked child, whose blocks are no longer shared.
    is_copy: bool,
}

/// A long block is a slab of one slot.
struct Slab {
    /// It goes before the block.
    known: Option<KnownMemory>,
    block: Block,
    slot: usize,
    slots: usize,
    free: Vec<u16>,
}

/// `None` before the first allocation.
fn lock() -> Option<MutexGuard<'static, Pool>> {
    Some(POOL.get()?.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The same, and `None` in a forked child.
fn existing() -> Option<MutexGuard<'static, Pool>> {
    lock().filter(|pool| !pool.is_copy)
}

/// `None` if the caller has to use ordinary memory.
pub fn allocate(bytes: usize, alignment: usize) -> Option<usize> {
    POOL.get_or_init(|| {
        // Segments are sparse, and would be charged in full.
        (!is_commit_strict() && fork::copy_pool_into_children())
            .then(|| Pool::new(Limits::of_this_process().host() as usize).into())
    });
    let mut pool = existing()?;
    pool.allocate(bytes, alignment).or_else(|| {
        pool.drop_reserve();
        None
    })
}

/// Returns false for an address that is not from [`allocate`]. A forked child keeps its copy.
///
/// # Safety
/// A block of the pool must be freed once, and not be used afterwards.
pub unsafe fn free(address: usize) -> bool {
    let Some(mut pool) = own_arenas::hold(address).then(lock).flatten() else { return false };
    pool.is_copy || pool.free(address).is_some()
}

/// `None` for an address that is not from [`allocate`].
pub fn usable_size(address: usize) -> Option<usize> {
    own_arenas::hold(address).then(lock)??.slab_at(address).map(|slab| slab.slot)
}

/// Frees pages of a block, so that they read as zeros here and in the peers. With an `access`, they
/// become as if mapped anew. Returns false if that is left to the kernel.
///
/// # Safety
/// Nothing may rely on their contents.
pub unsafe fn discard(bytes: &Range<usize>, access: Option<libc::c_int>) -> bool {
    let Some(pool) = own_arenas::hold(bytes.start).then(existing).flatten() else { return false };
    let is_in_block = |slab: &Slab| bytes.end <= slab.block.range().end;
    if bytes.start % page_size() != 0
        || bytes.is_empty()
        || !pool.slab_at(bytes.start).is_some_and(is_in_block)
    {
        return false;
    }
    let pages = bytes.start..bytes.end.next_multiple_of(page_size());
    registration::release_all();
    // SAFETY: the pages lie in a block of the pool, and nothing relies on their contents.
    unsafe {
        match access {
            Some(access) => {
                let is_usual = protect(&pages, libc::PROT_READ | libc::PROT_WRITE)
                    && Location::of_intact(pages.clone()).is_shared();
                (is_usual || location::restore(&pages).is_ok()) && {
                    free_pages(&pages);
                    protect(&pages, access)
                }
            }
            None => {
                Location::of_intact(pages.clone()).is_shared() && advise(&pages, libc::MADV_REMOVE)
            }
        }
    }
}

/// Unmaps all that holds no block.
pub fn drop_reserve() {
    if let Some(mut pool) = existing() {
        pool.drop_reserve();
    }
}

/// The addresses that have not been freed.
pub fn live_blocks() -> Vec<usize> {
    existing().map_or(Vec::new(), |pool| pool.slabs.values().flat_map(Slab::taken).collect())
}

impl Pool {
    fn new(longest: usize) -> Self {
        let (heap, slabs, with_room, marker, is_copy) = Default::default();
        Self { heap, slabs, with_room, marker, is_copy, keeps_pages_up_to: KEEPS_PAGES[0], longest }
    }

    fn allocate(&mut self, bytes: usize, alignment: usize) -> Option<usize> {
        (bytes <= self.longest && alignment.is_power_of_two()).then_some(())?;
        if bytes > SMALL || alignment > page_size() {
            return self.add_slab(bytes, 1, alignment).map(Slab::take);
        }
        // Eight lengths to each doubling.
        let step = ((bytes + SLACK).next_power_of_two() / 16).max(LEAST_ALIGNMENT).max(alignment);
        let slot = (bytes + SLACK).next_multiple_of(step);
        let lowest = self.slabs_with_room(slot).next();
        let slab = match lowest {
            Some(start) => self.slabs.get_mut(&start)?,
            None => self.add_slab(slot, (LEAST_SLAB / slot).max(LEAST_SLOTS), 1)?,
        };
        let (address, key) = (slab.take(), (slot, slab.block.address()));
        if slab.free.is_empty() {
            slab.free = Vec::new();
            self.with_room.remove(&key);
        }
        Some(address)
    }

    fn slab_at(&self, address: usize) -> Option<&Slab> {
        let (start, slab) = self.slabs.range(..=address).next_back()?;
        (address - start < slab.slot * slab.slots).then_some(slab)
    }

    /// Lowest first, which lets the higher ones run empty.
    fn slabs_with_room(&self, slot: usize) -> impl Iterator<Item = usize> + use<'_> {
        self.with_room.range((slot, 0)..=(slot, usize::MAX)).map(|&(_, start)| start)
    }

    fn add_slab(&mut self, slot: usize, slots: usize, alignment: usize) -> Option<&mut Slab> {
        if self.marker.is_none() {
            self.marker = Some(fork::Marker::new().ok()?);
        }
        let purpose = Purpose::UninitialisedData;
        let block = self.heap.allocate(slot * slots, alignment, purpose, Fit::Roomy).ok()?;
        let (start, free) = (block.address(), (0..slots as u16).rev().collect());
        self.with_room.extend((slots > 1).then_some((slot, start)));
        // SAFETY: the slab drops it before the block.
        let known = unsafe { KnownMemory::new(start, slot) };
        Some(self.slabs.entry(start).or_insert(Slab { known, block, slot, slots, free }))
    }

    fn free(&mut self, address: usize) -> Option<()> {
        let (&start, slab) = self.slabs.range_mut(..=address).next_back()?;
        let Slab { slot, slots, .. } = *slab;
        if slots == 1 {
            return self.slabs.remove(&address).map(|slab| self.free_long(slab));
        }
        (address - start < slot * slots).then_some(())?;
        slab.free.push(((address - start) as u32 / slot as u32) as u16);
        match slab.free.len() {
            1 => _ = self.with_room.insert((slot, start)),
            // The last one stays, for a program that allocates and frees one block over and over.
            free if free == slots && self.slabs_with_room(slot).nth(1).is_some() => {
                self.with_room.remove(&(slot, start));
                self.slabs.remove(&start);
            }
            _ => {}
        }
        Some(())
    }

    fn free_long(&mut self, Slab { known, block, .. }: Slab) {
        drop(known);
        if block.range().len() > self.keeps_pages_up_to {
            if block.range().len() <= KEEPS_PAGES[1] {
                self.keeps_pages_up_to = block.range().len();
            }
            block.free_with_pages();
        }
    }

    fn drop_reserve(&mut self) {
        let Self { slabs, with_room, .. } = self;
        with_room.retain(|(_, start)| {
            slabs[start].free.len() < slabs[start].slots || slabs.remove(start).is_none()
        });
        self.heap.drop_reserve();
        self.marker.take_if(|_| self.slabs.is_empty());
    }
}

impl Slab {
    fn take(&mut self) -> usize {
        self.block.address() + self.slot * usize::from(self.free.pop().expect("it has room"))
    }

    fn taken(&self) -> impl Iterator<Item = usize> {
        let free = BTreeSet::from_iter(self.free.iter().map(|&index| usize::from(index)));
        let taken = (0..self.slots).filter(move |index| !free.contains(index));
        taken.map(|index| self.block.address() + index * self.slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::find_resident;
    use proptest::prelude::*;

    fn is_resident(address: usize) -> bool {
        let mut found = [0];
        find_resident(address, &mut found) && found[0] & 1 != 0
    }

    #[test]
    fn a_long_block_keeps_its_pages_only_once_one_as_long_has_been_freed() {
        let mut pool = Pool::new(usize::MAX);
        for (bytes, stays) in [
            (100 << 10, true),
            (5 << 20, false),
            (5 << 20, true),
            (40 << 20, false),
            (40 << 20, false),
        ] {
            let address = pool.allocate(bytes, 8).unwrap();
            // SAFETY: the block is longer than that.
            unsafe { (address as *mut u8).write_volatile(1) };
            pool.free(address);
            assert_eq!(is_resident(address), stays, "{bytes} bytes");
        }
    }

    #[test]
    fn what_malloc_must_decide_is_declined() {
        let mut pool = Pool::new(1 << 30);
        for (bytes, alignment) in [(2 << 30, 8), (usize::MAX, 8), (8, 24), (8, 0), (8, 1 << 62)] {
            assert_eq!(pool.allocate(bytes, alignment), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn blocks_are_shared_aligned_and_apart_and_leave_nothing(
            steps in prop::collection::vec((0..18_u32, any::<usize>(), 0..15_u32, 1..30_usize), 1..200)
        ) {
            let (mut pool, mut live) = (Pool::new(usize::MAX), BTreeMap::new());
            for (scale, random, alignment, count) in steps {
                for _ in 0..count {
                    if let Some(&address) = live.keys().nth(random % live.len().max(1)).filter(|_| random % 3 == 0) {
                        live.remove(&address);
                        prop_assert!(pool.free(address).is_some());
                        continue;
                    }
                    let bytes = 1 + random % (1 << scale);
                    let address = pool.allocate(bytes, 1 << alignment).unwrap();
                    prop_assert!(address.is_multiple_of(16 << alignment.saturating_sub(4)));
                    prop_assert!(Location::of(address..address + bytes + SLACK).is_shared());
                    let before = live.range(..address + bytes + SLACK).next_back();
                    prop_assert!(before.is_none_or(|(_, &end)| end <= address));
                    live.insert(address, address + bytes + SLACK);
                }
            }
            prop_assert!(pool.slabs.values().flat_map(Slab::taken).eq(live.keys().copied()));
            live.keys().for_each(|&address| _ = pool.free(address));
            pool.drop_reserve();
            prop_assert!(pool.slabs.is_empty() && pool.heap.used_arenas().is_empty());
        }
    }
}
