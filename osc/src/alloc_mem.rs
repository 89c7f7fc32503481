//! What `MPI_Alloc_mem` gives: memory that the host's other ranks can map, should it become a window,
//! and that is registered only once, should it become a buffer.

use crate::settings::{self, Settings};
use ferry_ffi::MemoryPool;
use ferry_transport::api::Transport;
use ferry_transport::registration::{KnownMemory, SHORT};
use ferry_transport::shm::{PRIVATE_FROM, pool};
use parking_lot::Mutex;
use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct SharedPool;

/// Whether other ranks may map the blocks. Relaxed: set while MPI starts.
static MAY_SHARE: AtomicBool = AtomicBool::new(false);
/// The blocks that are long enough to be registered, by address.
static LONG_BLOCKS: Mutex<BTreeMap<usize, LongBlock>> = Mutex::new(BTreeMap::new());

struct LongBlock {
    known: Option<KnownMemory>,
    /// If it is ordinary memory. Left to Open MPI, that would be freed unseen.
    private: Option<Layout>,
}

impl MemoryPool for SharedPool {
    /// A bad setting is reported by the first window.
    fn is_enabled() -> bool {
        let settings = Settings::read().ok().filter(|it| it.alloc_mem && settings::priority() >= 0);
        let allowed = settings.map(|it| it.transports.allowed).unwrap_or_default();
        MAY_SHARE.store(allowed.has(Transport::Shm), Relaxed);
        allowed.iter().any(|it| it == Transport::Shm || it.has_rma())
    }

    fn allocate(bytes: usize, alignment: usize) -> Option<usize> {
        // As for an allocated window: private memory has its huge pages from the first touch.
        let is_alone = || std::env::var("OMPI_COMM_WORLD_LOCAL_SIZE").is_ok_and(|it| it == "1");
        let is_shared = MAY_SHARE.load(Relaxed) && (bytes < PRIVATE_FROM || !is_alone());
        let shared = is_shared.then(|| pool::allocate(bytes, alignment)).flatten();
        if bytes <= SHORT {
            return shared;
        }
        let private = Layout::from_size_align(bytes, alignment).ok().filter(|_| shared.is_none());
        // SAFETY: the layout has a size.
        let address = shared.or_else(|| Some(unsafe { alloc::alloc(private?) } as usize));
        let address = address.filter(|&address| address != 0)?;
        // SAFETY: `free` drops it first.
        let known = unsafe { KnownMemory::new(address, bytes) };
        LONG_BLOCKS.lock().insert(address, LongBlock { known, private });
        Some(address)
    }

    fn free(address: usize) {
        let block = LONG_BLOCKS.lock().remove(&address);
        let private = block.and_then(|LongBlock { known, private }| {
            drop(known);
            private
        });
        match private {
            // SAFETY: it was allocated with that layout.
            Some(layout) => unsafe { alloc::dealloc(address as *mut u8, layout) },
            None => pool::free(address),
        }
    }

    fn live_blocks() -> Vec<usize> {
        let mut blocks = pool::live_blocks();
        blocks.extend(
            LONG_BLOCKS.lock().iter().filter_map(|(&address, it)| it.private.and(Some(address))),
        );
        blocks
    }
}
