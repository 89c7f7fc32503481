//! What `MPI_Alloc_mem` gives: memory that the host's other ranks can map, should it become a window.

use crate::settings::{self, Settings};
use ferry_ffi::MemoryPool;
use ferry_transport::api::Transport;
use ferry_transport::shm::{PRIVATE_FROM, pool};

pub struct SharedPool;

impl MemoryPool for SharedPool {
    /// A bad setting is reported by the first window.
    fn is_enabled() -> bool {
        let is_useful = |it: Settings| it.alloc_mem && it.transports.allowed.has(Transport::Shm);
        settings::priority() >= 0 && Settings::read().is_ok_and(is_useful)
    }

    fn allocate(bytes: usize, alignment: usize) -> Option<usize> {
        // As for an allocated window: private memory has its huge pages from the first touch.
        let is_alone = || std::env::var("OMPI_COMM_WORLD_LOCAL_SIZE").is_ok_and(|it| it == "1");
        (bytes < PRIVATE_FROM || !is_alone()).then(|| pool::allocate(bytes, alignment))?
    }

    fn free(address: usize) {
        pool::free(address);
    }

    fn live_blocks() -> Vec<usize> {
        pool::live_blocks()
    }
}
