//! The arenas of one peer that this process maps.

use super::arena::SMALL;
use super::heap::Location;
use super::mapping::{Mapping, announce_freed};
use super::reserve::Reserve;
use crate::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;

pub struct PeerHeap {
    reserve: Arc<Reserve>,
    /// Those without users are in the order in which they lost them.
    arenas: Mutex<Vec<MappedArena>>,
}

struct MappedArena {
    serial: u32,
    mapping: Mapping,
    users: usize,
}

impl PeerHeap {
    pub(super) fn new(reserve: Arc<Reserve>) -> Self {
        Self { reserve, arenas: Mutex::default() }
    }

    /// The address here of one of the peer's blocks, which is valid until [`Self::unmap`].
    pub fn map(&self, Location { arena, offset }: Location) -> Result<usize> {
        if arena.length == 0 {
            // The peer took itself to be alone. As a lack of memory, this has it try again.
            return Err(Error::Attach(io::Error::new(io::ErrorKind::OutOfMemory, "it is private")));
        }
        let mut arenas = self.arenas.lock();
        if let Some(mapped) = arenas.iter_mut().rfind(|mapped| mapped.serial == arena.serial) {
            mapped.users += 1;
            return Ok(mapped.mapping.range().start + offset);
        }
        let mapping = Mapping::of_segment(arena.segment, arena.part()).map_err(Error::Attach)?;
        mapping.exclude_from_dumps();
        let address = mapping.range().start + offset;
        arenas.push(MappedArena { serial: arena.serial, mapping, users: 1 });
        Ok(address)
    }

    /// Undoes one [`Self::map`]. `exposed` is the block's size if the program may know the address,
    /// and so may have had it registered with a NIC, and zero if not.
    ///
    /// # Safety
    /// `address` must be from that call, and nothing may use it afterwards.
    pub unsafe fn unmap(&self, address: usize, exposed: usize) {
        if exposed > SMALL {
            // SAFETY: the block is mapped, and one of that size begins at a page.
            unsafe { announce_freed(&(address..address + exposed)) };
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

    pub(super) fn drop_reserve(&self) {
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
                self.reserve.count_unmapping();
            }
            !goes
        });
    }
}
