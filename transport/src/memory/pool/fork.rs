//! Gives a forked child a private copy of the pool, as it would have of `malloc`'s memory.
//!
//! Linux cannot copy shared memory on write. So the child copies the pages that exist, and the thread
//! that forked waits for that. `posix_spawn` runs none of this, nor does `system` since glibc 2.29.

use super::Pool;
use crate::memory::find_resident;
use crate::memory::segment::Segment;
use crate::memory::segment::mapping::{Pages, status};
use rustix::param::page_size;
use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::MutexGuard;
use std::time::Duration;

/// Copied at once, which bounds the address space that the child needs.
const PAGES_IN_PIECE: usize = 1024;

/// A segment that a child has attached until it has its copy, or dies. Unlike a pipe it takes no
/// descriptor, of which there may be none at the `fork`.
pub struct Marker {
    id: i32,
    mapping: Pages,
}

impl Marker {
    pub fn new() -> io::Result<Self> {
        let (segment, mapping) = Segment::new(page_size(), page_size(), None)?;
        let marker = Self { id: segment.id, mapping };
        marker.pass_to_children(false);
        Ok(marker)
    }

    /// A child that runs no handlers would never detach it.
    #[expect(
        clippy::disallowed_methods,
        reason = "the hooks on libc's calls may be locked for the fork"
    )]
    fn pass_to_children(&self, passes: bool) {
        let advice = if passes { libc::MADV_DOFORK } else { libc::MADV_DONTFORK };
        // SAFETY: the advice changes no contents.
        unsafe {
            libc::syscall(libc::SYS_madvise, self.mapping.range().start, page_size(), advice)
        };
    }
}

type Fork = (MutexGuard<'static, Pool>, Vec<Range<usize>>);

thread_local! {
    /// With the arenas to copy. It has no destructor, so that exit handlers can fork too.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// To be called once. Returns whether it has succeeded.
pub fn copy_pool_into_children() -> bool {
    // SAFETY: the handlers stay loaded: the library is linked with `-z nodelete`.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) == 0 }
}

extern "C" fn before() {
    FORK.set(super::lock().map(|pool| {
        let arenas = if pool.is_copy { Vec::new() } else { pool.heap.used_arenas() };
        pool.marker.as_ref().inspect(|marker| marker.pass_to_children(true));
        ManuallyDrop::new((pool, arenas))
    }));
}

extern "C" fn in_parent() {
    let Some((pool, _)) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    let Some(marker) = &pool.marker else { return };
    marker.pass_to_children(false);
    while status(marker.id).is_ok_and(|it| it.shm_nattch > 1) {
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[expect(clippy::disallowed_methods, reason = "as for `replace_by_copy`")]
extern "C" fn in_child() {
    let Some((mut pool, arenas)) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    pool.is_copy = true;
    for arena in arenas {
        let piece = PAGES_IN_PIECE * page_size();
        arena.clone().step_by(piece).for_each(|start| unshare(start..arena.end.min(start + piece)));
    }
    if let Some(marker) = pool.marker.take().map(ManuallyDrop::new) {
        // SAFETY: nothing points into it, and it is never dropped.
        unsafe { libc::syscall(libc::SYS_munmap, marker.mapping.range().start, page_size()) };
    }
}

/// Halves what cannot be copied, such as pages that libibverbs has kept from the child.
fn unshare(pages: Range<usize>) {
    // SAFETY: the pages are the pool's, and the child has no other thread.
    if !unsafe { replace_by_copy(&pages) } && pages.len() > page_size() {
        let middle = pages.start + (pages.len() / 2).next_multiple_of(page_size());
        unshare(pages.start..middle);
        unshare(middle..pages.end);
    }
}

/// # Safety
/// No other thread may use the pages.
#[expect(
    clippy::disallowed_methods,
    reason = "the hooks on libc's calls take locks, which a thread that the child lacks may hold"
)]
unsafe fn replace_by_copy(pages: &Range<usize>) -> bool {
    let (start, length, page) = (pages.start, pages.len(), page_size());
    let found = &mut [0; PAGES_IN_PIECE][..length / page];
    // Reading a page that does not exist would make it, but one in swap looks the same.
    if has_swapped() || !find_resident(start, found) || has_swapped() {
        found.fill(1);
    }
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: every page is readable once `mprotect` has succeeded, and the copy is as long. It then
    // takes their place with the same contents.
    unsafe {
        if libc::syscall(libc::SYS_mprotect, start, length, access) != 0 {
            return false;
        }
        let copy = libc::syscall(libc::SYS_mmap, 0_usize, length, access, flags, -1, 0_usize);
        if copy == -1 {
            return false;
        }
        for offset in (0..length).step_by(page).filter(|offset| found[offset / page] & 1 != 0) {
            std::ptr::copy(
                (start + offset) as *const u8,
                (copy as usize + offset) as *mut u8,
                page,
            );
        }
        let how = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let is_moved = libc::syscall(libc::SYS_mremap, copy, length, length, how, start) != -1;
        if !is_moved {
            libc::syscall(libc::SYS_munmap, copy, length);
        }
        is_moved
    }
}

/// Whether any System V segment may have a page in swap.
fn has_swapped() -> bool {
    const SHM_INFO: libc::c_int = 14;
    /// The place of `shm_swp` among the words of `struct shm_info`.
    const SWAPPED: usize = 3;
    let mut info = [0_usize; size_of::<libc::shmid_ds>() / size_of::<usize>()];
    // SAFETY: the call writes a `shm_info`, which is shorter.
    unsafe { libc::shmctl(0, SHM_INFO, info.as_mut_ptr().cast()) < 0 || info[SWAPPED] > 0 }
}
