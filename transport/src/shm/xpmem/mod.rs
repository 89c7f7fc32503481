//! XPMEM: a kernel module by which a process maps any memory of another.

mod attachments;
mod faults;

pub use attachments::Attachments;

use crate::api::Key;
use ferry_cabi::{Library, find, loader, symbols};
use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const LIBRARY: &str = "libxpmem.so.0";
const READ_WRITE: c_int = 2;
const PERMIT_MODE: c_int = 1;

/// `struct xpmem_addr`.
#[repr(C)]
struct Place {
    permit: i64,
    offset: usize,
}

symbols! {
    Calls {
        xpmem_version() -> c_int;
        xpmem_make(usize, usize, c_int, usize) -> i64;
        xpmem_remove(i64) -> c_int;
        xpmem_get(i64, c_int, c_int, usize) -> i64;
        xpmem_release(i64) -> c_int;
        xpmem_attach(Place, usize, *mut c_void) -> isize;
        xpmem_detach(usize) -> c_int;
    }
}

/// The error tells the user why this process has no XPMEM.
fn calls() -> Result<&'static Calls, &'static str> {
    static CALLS: LazyLock<Result<Calls, String>> = LazyLock::new(|| {
        if !loader::paths_of("vgpreload_core").is_empty() {
            return Err("valgrind does not know its mappings".into());
        }
        // SAFETY: the library has no initialiser, and is never unloaded.
        let library =
            unsafe { Library::new(LIBRARY) }.map_err(|_| format!("{LIBRARY} cannot be loaded"))?;
        let library = &*Box::leak(Box::new(library));
        let calls = Calls::resolve(|name| find(library, name))
            .map_err(|name| format!("{LIBRARY} lacks {name}"))?;
        // SAFETY: it only opens the device.
        match unsafe { (calls.xpmem_version)() } {
            -1 => Err(format!("cannot open /dev/xpmem: {}", io::Error::last_os_error())),
            _ => Ok(calls),
        }
    });
    CALLS.as_ref().map_err(String::as_str)
}

pub fn is_available() -> bool {
    calls().is_ok()
}

/// All of this process's address space, for the processes of its user. It pins nothing until they touch it.
pub struct Segment {
    calls: &'static Calls,
    pub id: i64,
    /// Relaxed: it only has to differ each time.
    exports: AtomicU64,
}

impl Segment {
    pub fn new() -> Result<Self, String> {
        let calls = calls()?;
        // SAFETY: the call takes no pointer to follow.
        match unsafe { (calls.xpmem_make)(0, usize::MAX, PERMIT_MODE, 0o600) } {
            ..=0 => Err(format!("xpmem_make failed: {}", io::Error::last_os_error())),
            id => Ok(Self { calls, id, exports: AtomicU64::new(0) }),
        }
    }

    /// No two keys are equal, since the same addresses may hold another kind of memory the next time. The zero
    /// is where a [`Location`](crate::memory::Location) has a length.
    pub fn export(&self, bytes: Range<usize>) -> Key {
        Key([bytes.start as u64, bytes.end as u64, 0, self.exports.fetch_add(1, Relaxed)])
    }
}

/// The owner's addresses, if the key is from [`Segment::export`].
pub fn bytes_of(Key([start, end, length, _]): Key) -> Option<Range<usize>> {
    (length == 0 && start < end).then_some(start as usize..end as usize)
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the id is this process's. No window is left, so no peer accesses its attachments.
        unsafe { (self.calls.xpmem_remove)(self.id) };
    }
}
