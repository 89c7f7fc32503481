//! Another rank's side of a [`RegionTable`](super::region_table::RegionTable): range checks without a
//! message, and the addresses of the regions that this rank can map.

use super::Control;
use super::region_table::{Region, Slot};
use crate::memory::layout::{Run, Runs};
use ferry_transport::memory::{ArenaLocation, Location};
use ferry_transport::shm;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// How often a search starts again because the owner has changed the table meanwhile.
const TRIES: usize = 64;

pub struct RegionReader {
    control: Control,
    peer: Arc<shm::Peer>,
    /// Where the owner has them, and their address here.
    slots: Option<(Location, usize)>,
    /// The region of the last access, where the next mostly is too, and the version that had it.
    last: (Region, u64),
    /// What turns an address in that region into one here, once that is known.
    last_shift: Option<usize>,
    arenas: FxHashMap<ArenaLocation, MappedArena>,
}

struct MappedArena {
    /// `None` if this process has no room for it.
    address: Option<usize>,
    /// In the region that was last used there, as the owner has it.
    witness: usize,
}

impl RegionReader {
    /// # Safety
    /// The block must be the peer's, and stay mapped while this is used.
    pub unsafe fn new(control: Control, peer: Arc<shm::Peer>) -> Self {
        let (slots, last, last_shift, arenas) = Default::default();
        Self { control, peer, slots, last, last_shift, arenas }
    }

    /// Whether all of `span` is certainly attached.
    #[inline(always)]
    pub fn holds(&mut self, span: &Range<usize>) -> bool {
        self.walk(span, |_| Some(())).is_some()
    }

    /// What to add to the owner's addresses to get this process's, if all the runs are attached, in
    /// one arena that can be mapped. It holds until the next call. `span` encloses them.
    #[inline(always)]
    pub fn shift<R: Runs>(
        &mut self,
        span: &Range<usize>,
        runs: impl FnOnce() -> R,
    ) -> Option<usize> {
        if self.is_last(span.start) && span.end <= self.last.0.end && self.last_shift.is_some() {
            return self.last_shift;
        }
        self.search_shift(span, runs())
    }

    #[inline(never)]
    fn search_shift(&mut self, span: &Range<usize>, runs: impl Runs) -> Option<usize> {
        let mut first = None;
        let mut agrees = |this: &mut Self| {
            let Region { start, location, .. } = this.last.0;
            let place = (location.arena, start.wrapping_sub(location.offset));
            (location.is_shared() && *first.get_or_insert(place) == place).then_some(())
        };
        // The gaps between the blocks need not be attached.
        self.walk(span, &mut agrees).or_else(|| {
            runs.flat_map(Run::blocks).try_for_each(|block| self.walk(&block, &mut agrees))
        })?;
        let Region { start, location, .. } = self.last.0;
        self.last_shift =
            Some((self.map(location.arena, start)? + location.offset).wrapping_sub(start));
        self.last_shift
    }

    /// Makes each region of `span` the last one in turn, for `visit`. `None` if a byte has none.
    #[inline(always)]
    fn walk(
        &mut self,
        span: &Range<usize>,
        mut visit: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let mut address = span.start;
        while address < span.end {
            if !self.is_last(address) {
                (self.last, self.last_shift) = (self.find(address)?, None);
            }
            visit(self)?;
            address = self.last.0.end;
        }
        Some(())
    }

    #[inline(always)]
    fn is_last(&self, address: usize) -> bool {
        let (Region { start, end, .. }, version) = self.last;
        (start..end).contains(&address) && self.control.regions.version() == version
    }

    #[inline(never)]
    fn find(&mut self, address: usize) -> Option<(Region, u64)> {
        let control = self.control;
        for _ in 0..TRIES {
            let version = control.regions.version();
            let found = control.regions.find(version, address, |directory| {
                let first = self.map_slots(directory.slots)? as *const Slot;
                // SAFETY: the directory is whole, so its arena has that many, and it stays mapped
                // until the next search. Any bytes make a slot.
                Some(unsafe { std::slice::from_raw_parts(first, directory.capacity as usize) })
            });
            if found.is_some() || control.regions.version() == version & !1 {
                return found.map(|region| (region, version));
            }
            std::hint::spin_loop();
        }
        None
    }

    fn map_slots(&mut self, location: Location) -> Option<usize> {
        if self.slots.is_none_or(|(mapped, _)| mapped != location) {
            let address = self.peer.heap().try_map(location);
            let old = std::mem::replace(&mut self.slots, address.map(|it| (location, it)));
            self.unmap(old.map(|(_, address)| address));
        }
        self.slots.map(|(_, address)| address)
    }

    /// The address of the arena here.
    fn map(&mut self, arena: ArenaLocation, witness: usize) -> Option<usize> {
        if let Some(mapped) = self.arenas.get_mut(&arena) {
            mapped.witness = witness;
            return mapped.address;
        }
        // A program that attaches new memory all the time would otherwise fill the address space.
        for (old, mapped) in std::mem::take(&mut self.arenas) {
            match self.find(mapped.witness).is_some_and(|(it, _)| it.location.arena == old) {
                true => _ = self.arenas.insert(old, mapped),
                false => self.unmap(mapped.address),
            }
        }
        let address = self.peer.heap().try_map(Location { arena, offset: 0 });
        self.arenas.insert(arena, MappedArena { address, witness });
        address
    }

    fn unmap(&self, address: Option<usize>) {
        // SAFETY: each address has been mapped once, and the caller has just forgotten it.
        address.inspect(|&address| unsafe { self.peer.heap().unmap(address, 0) });
    }
}

impl Drop for RegionReader {
    fn drop(&mut self) {
        self.unmap(self.slots.map(|(_, address)| address));
        self.arenas.values().for_each(|mapped| self.unmap(mapped.address));
    }
}
