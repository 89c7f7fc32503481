//! The arenas of one peer that this process maps.

use super::reserve::Reserve;
use crate::api::Mapping;
use crate::memory::location::{ArenaLocation, ArenaMapping, Location};
use crate::memory::segment;
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct PeerHeap {
    reserve: Arc<Reserve>,
    /// If not, the number of a System V segment would name another one here.
    shares_ipc_namespace: bool,
    /// In the order of their last imports.
    arenas: Mutex<Vec<MappedArena>>,
}

struct MappedArena {
    location: ArenaLocation,
    start: usize,
    mapping: Mapping,
    reserve: Arc<Reserve>,
}

impl PeerHeap {
    pub fn new(reserve: Arc<Reserve>, shares_ipc_namespace: bool) -> Self {
        Self { reserve, shares_ipc_namespace, arenas: Mutex::default() }
    }

    /// The address here of a byte that the peer has located.
    pub fn map(&self, location: Location, is_needed: bool) -> io::Result<(usize, Mapping)> {
        let (Location { arena: location, offset }, mut arenas) = (location, self.arenas.lock());
        let arena = match arenas.iter().rposition(|it| it.location == location) {
            Some(index) => arenas.remove(index),
            None if !is_needed && !self.reserve.can_spare(location.length) => {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            None if !(self.shares_ipc_namespace || segment::is_file(location.segment)) => {
                return Err(io::Error::other("it is in another IPC namespace"));
            }
            None => {
                let pages = segment::map(location.segment, location.part())?;
                pages.exclude_from_dumps();
                self.reserve.mapped_bytes.fetch_add(location.length, Relaxed);
                let (start, reserve) = (pages.range().start, self.reserve.clone());
                let mapping = Mapping::new(Box::new(ArenaMapping::new(location, pages)));
                MappedArena { location, start, mapping, reserve }
            }
        };
        let mapped = (arena.start + offset, arena.mapping.clone());
        arenas.push(arena);
        Ok(mapped)
    }

    /// Unmaps arenas without users, but for the latest that fit the peer's share of the reserve.
    pub fn trim(&self, keeps_reserve: bool) {
        let (mut arenas, mut room) =
            (self.arenas.lock(), if keeps_reserve { self.reserve.share() } else { 0 });
        for index in (0..arenas.len()).rev() {
            match room.checked_sub(arenas[index].location.length) {
                _ if Arc::strong_count(&arenas[index].mapping) > 1 => {}
                Some(rest) => room = rest,
                None => _ = arenas.remove(index),
            }
        }
    }
}

impl Drop for MappedArena {
    fn drop(&mut self) {
        self.reserve.unmappings.fetch_add(1, Relaxed);
        self.reserve.mapped_bytes.fetch_sub(self.location.length, Relaxed);
    }
}
