//! When `MPI_Alloc_mem` gives memory that the host's other ranks can map.
//!
//! Only a created or dynamic window gains by that, and pages that the program has touched cannot be
//! moved later. So it depends on whether the program can make such a window.

use crate::redirect::{self, is_open_mpi, mpi_call};
use crate::runtime::presence;
use crate::settings::{self, Settings};
use ferry_cabi::Library;
use ferry_cabi::loader::{self, Object, Search};
use ferry_cabi::stack::on_own_stack;
use ferry_ffi::{MemoryPool, modex};
use ferry_transport::memory::pool;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct SharedPool;

/// Relaxed: it only chooses a kind of memory.
static MAKES_WINDOWS: AtomicBool = AtomicBool::new(false);

/// For a created or dynamic window, which an interpreter may make without importing the call.
pub fn note_window() {
    MAKES_WINDOWS.store(true, Relaxed);
}

fn makes_windows() -> bool {
    static SEARCH: Search = Search::new();
    if !MAKES_WINDOWS.load(Relaxed) {
        SEARCH.go_on(|object| _ = MAKES_WINDOWS.fetch_or(calls_win_create(object), Relaxed));
    }
    MAKES_WINDOWS.load(Relaxed)
}

fn calls_win_create(object: &Object) -> bool {
    // A library that imports `PMPI_Win_create` is a profiler, which only passes the call on.
    let is_executable = object.path().as_os_str().is_empty();
    let names = object.imports().map(|it| it.name);
    let names = names.filter(|name| is_executable || !matches!(name, [b'P' | b'p', ..]));
    !is_open_mpi(object.path()) && names.filter_map(mpi_call).any(is_win_create)
}

/// With the suffixes of large counts, of `mpi_f08` and of Fortran compilers.
fn is_win_create(call: &[u8]) -> bool {
    let call = call.to_ascii_lowercase();
    call.strip_prefix(b"win_create").is_some_and(|rest| {
        let known = ["", "dynamic", "c", "f08", "f08ts"].map(str::as_bytes);
        rest.split(|&it| it == b'_').all(|word| known.contains(&word))
    })
}

/// A sanitizer or a tool of valgrind's, which sees the ends only of `malloc`'s blocks.
fn is_malloc_checked() -> bool {
    ferry_cabi::find(&Library::this(), "__sanitizer_get_allocated_size").is_some()
        || loader::paths_of("vgpreload_").len() > loader::paths_of("vgpreload_core").len()
}

impl MemoryPool for SharedPool {
    /// A bad setting is reported by the first window.
    fn is_enabled() -> bool {
        let settings = Settings::read().ok().filter(|it| it.alloc_mem && settings::priority() >= 0);
        settings.is_some_and(|it| it.transports.allowed.has_local())
    }

    fn is_wanted() -> bool {
        static CAN_SHARE: LazyLock<bool> = LazyLock::new(|| {
            let has_peers = || !modex::local_peers().is_empty() && !presence::is_ipc_divided();
            let is_needless =
                || Settings::read().is_ok_and(|it| it.transports.maps_private_memory());
            on_own_stack(|| !is_malloc_checked() && has_peers() && !is_needless())
        });
        makes_windows() && *CAN_SHARE
    }

    fn allocate(bytes: usize, alignment: usize) -> Option<usize> {
        on_own_stack(|| {
            pool::allocate(bytes, alignment).inspect(|_| redirect::stand_in_for_malloc())
        })
    }

    unsafe fn free(address: usize) -> bool {
        // SAFETY: the program has finished with the block.
        unsafe { pool::free(address) }
    }

    fn live_blocks() -> Vec<usize> {
        pool::live_blocks()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_are_known_in_every_language() {
        let is_one = |name: &str| mpi_call(name.as_bytes()).is_some_and(is_win_create);
        let calls = "MPI_Win_create PMPI_Win_create_dynamic MPI_Win_create_c mpi_win_create_ \
            MPI_WIN_CREATE mpi_win_create_dynamic__ mpi_win_create_f08_ mpi_win_create_f08ts_";
        assert!(calls.split(' ').all(is_one));
        let others = "MPI_Win_create_keyval mpi_win_create_errhandler_f08_ MPI_Win_allocate mpi";
        assert!(!others.split(' ').any(is_one));
    }
}
