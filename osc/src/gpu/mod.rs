//! Memory on a GPU, which only its runtime may touch.
//!
//! ferry links no runtime. It uses those that the program has loaded, and copies through host memory.

mod capture;
mod copy;
mod cuda;
mod hip;
mod libraries;
mod runtime;

pub use copy::{apply, has_device_buffer, may_hold, transfer};
pub use libraries::{is_loaded, on_library_loaded, watch};
pub use runtime::PIECE;

use libraries::with_runtimes;
use runtime::Allocation;

fn locate(address: usize) -> Option<Allocation> {
    is_loaded().then(|| {
        with_runtimes(|all| all.iter().find_map(|runtime| Allocation::of(runtime, address)))
    })?
}

/// Whether the address is in device memory or managed memory. Pinned memory is the host's.
#[inline]
pub fn holds(address: usize) -> bool {
    is_loaded() && locate(address).is_some()
}

/// "cuda" or "rocm", if [`holds`].
pub fn kind_of(address: usize) -> Option<&'static str> {
    locate(address).map(|it| it.runtime.kind())
}
