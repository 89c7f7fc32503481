//! What `MPI_Alloc_mem` gives: memory that the host's other ranks can map, should it become a window,
//! and that is registered only once, should it become a buffer.

use crate::settings::{self, Settings};
use ferry_ffi::MemoryPool;
use ferry_transport::api::Transport;
use ferry_transport::registration::KnownMemory;
use ferry_transport::shm::{PRIVATE_FROM, pool};
use parking_lot::Mutex;
use std::collections::BTreeMap;

pub struct SharedPool;

/// The blocks that are long enough to be registered, by address.
static LONG_BLOCKS: Mutex<BTreeMap<usize, KnownMemory>> = Mutex::new(BTreeMap::new());

impl MemoryPool for SharedPool {
    /// A bad setting is reported by the first window.
    fn is_enabled() -> bool {
        let settings = Settings::read().ok().filter(|it| it.alloc_mem && settings::priority() >= 0);
        settings.is_some_and(|it| it.transports.allowed.has(Transport::Shm))
    }

    fn allocate(bytes: usize, alignment: usize) -> Option<usize> {
        // As for an allocated window: private memory has its huge pages from the first touch.
        let is_alone = || std::env::var("OMPI_COMM_WORLD_LOCAL_SIZE").is_ok_and(|it| it == "1");
        (bytes < PRIVATE_FROM || !is_alone()).then_some(())?;
        let address = pool::allocate(bytes, alignment)?;
        // SAFETY: the block is shared memory, and `free` drops this first.
        if let Some(known) = unsafe { KnownMemory::new(address, bytes) } {
            LONG_BLOCKS.lock().insert(address, known);
        }
        Some(address)
    }

    fn free(address: usize) {
        let known = LONG_BLOCKS.lock().remove(&address);
        drop(known);
        pool::free(address);
    }

    fn live_blocks() -> Vec<usize> {
        pool::live_blocks()
    }
}
