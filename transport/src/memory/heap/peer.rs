//! The arenas of one peer that this process maps.

use super::reserve::Reserve;
use crate::memory::location::{ArenaMapping, Location};
use crate::memory::segment;
use crate::memory::segment::mapping::announce_freed;
use crate::{Error, Result};
use parking_lot::Mutex;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::sync::Arc;

pub struct PeerHeap {
    reserve: Arc<Reserve>,
    /// If not, the number of a System V segment would name another one here.
    shares_ipc_namespace: bool,
    /// Those without users are in the order in which they lost them.
    arenas: Mutex<Vec<MappedArena>>,
}

struct MappedArena {
    mapping: ArenaMapping,
    users: usize,
}

impl PeerHeap {
    pub(crate) fn new(reserve: Arc<Reserve>, shares_ipc_namespace: bool) -> Self {
        Self { reserve, shares_ipc_namespace, arenas: Mutex::default() }
    }

    /// The address here of a byte that the peer has located, which is valid until [`Self::unmap`].
    pub fn map(&self, location @ Location { arena, offset }: Location) -> Result<usize> {
        if !location.is_shared() {
            // The peer took itself to be alone. As a lack of memory, this has it try again.
            return Err(Error::Attach(io::Error::new(io::ErrorKind::OutOfMemory, "it is private")));
        }
        let mut arenas = self.arenas.lock();
        if let Some(mapped) = arenas.iter_mut().rfind(|mapped| mapped.mapping.location == arena) {
            mapped.users += 1;
            return Ok(mapped.mapping.range().start + offset);
        }
        if !(self.shares_ipc_namespace || segment::is_file(arena.segment)) {
            return Err(Error::Attach(io::Error::other("it is in another IPC namespace")));
        }
        let mapping = segment::map(arena.segment, arena.part()).map_err(Error::Attach)?;
        mapping.exclude_from_dumps();
        self.reserve.count_mapping(arena.length);
        let address = mapping.range().start + offset;
        arenas.push(MappedArena { mapping: ArenaMapping::new(arena, mapping), users: 1 });
        Ok(address)
    }

    /// The same for memory that the caller has another way to. Under `ulimit -v` the program may
    /// need the address space for itself, so such arenas get a sixteenth of it at most.
    pub fn try_map(&self, location: Location) -> Option<usize> {
        let is_mapped =
            || self.arenas.lock().iter().any(|it| it.mapping.location == location.arena);
        let is_affordable = || {
            let limit = getrlimit(Resource::As).current;
            limit.is_none_or(|limit| {
                self.reserve.mapped_bytes() + location.arena.length <= limit as usize / 16
            })
        };
        (location.is_shared() && (is_mapped() || is_affordable()))
            .then(|| self.map(location).ok())?
    }

    /// Undoes one [`Self::map`]. `exposed` counts the bytes there whose pages the peer may free, if
    /// the program may know the address, and so may have had it registered with a NIC.
    ///
    /// # Safety
    /// `address` must be from that call, and nothing may use it afterwards.
    pub unsafe fn unmap(&self, address: usize, exposed: usize) {
        if exposed > 0 {
            // SAFETY: the bytes are mapped, and so is the whole of their first page.
            unsafe { announce_freed(&(address - address % page_size()..address + exposed)) };
        }
        let mut arenas = self.arenas.lock();
        let index = arenas.iter().rposition(|mapped| mapped.mapping.range().contains(&address));
        let index = index.expect("the block is mapped");
        arenas[index].users -= 1;
        if arenas[index].users == 0 {
            let share = self.reserve.share();
            // One that the reserve could never hold must not push the others out.
            match arenas[index].mapping.range().len() > share {
                true => arenas[..=index].rotate_right(1),
                false => arenas[index..].rotate_left(1),
            }
            self.keep_unused(&mut arenas, share);
        }
    }

    pub(crate) fn drop_reserve(&self) {
        self.keep_unused(&mut self.arenas.lock(), 0);
    }

    /// Unmaps arenas without users, the first first, until at most `bytes` of them are left.
    fn keep_unused(&self, arenas: &mut Vec<MappedArena>, bytes: usize) {
        let unused = |it: &MappedArena| if it.users == 0 { it.mapping.range().len() } else { 0 };
        let mut total: usize = arenas.iter().map(unused).sum();
        arenas.retain(|mapped| {
            let goes = total > bytes && mapped.users == 0;
            if goes {
                total -= unused(mapped);
                self.reserve.count_unmapping(unused(mapped));
            }
            !goes
        });
    }
}

impl Drop for PeerHeap {
    fn drop(&mut self) {
        let arenas = self.arenas.get_mut().iter();
        self.reserve.forget_mappings(arenas.map(|it| it.mapping.range().len()).sum());
    }
}
