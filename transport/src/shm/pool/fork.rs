//! Gives a forked child a private copy of the pool, as it would have of `malloc`'s memory.
//!
//! Linux cannot copy shared memory on write. So the child copies the pages that exist, and the thread
//! that forked waits for that. `system` and `posix_spawn` run none of this.

use super::{IS_CHILD, Pool};
use crate::memory::find_resident;
use parking_lot::MutexGuard;
use rustix::param::page_size;
use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Copied at once, which bounds the address space that the child needs.
const PAGES_IN_PIECE: usize = 4096;

struct Fork {
    pool: MutexGuard<'static, Pool>,
    arenas: Vec<Range<usize>>,
    /// The child closes its writer once it has its copy, or dies.
    pipe: Option<(PipeReader, PipeWriter)>,
}

thread_local! {
    static FORK: Cell<Option<Fork>> = const { Cell::new(None) };
}

/// To be called once. Returns whether it has succeeded.
pub fn copy_pool_into_children() -> bool {
    // SAFETY: the handlers stay loaded: the library is linked with `-z nodelete`.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) == 0 }
}

extern "C" fn before() {
    let fork = super::existing().map(|pool| {
        let arenas = pool.heap.used_arenas();
        let pipe = (!arenas.is_empty()).then(io::pipe).and_then(Result::ok);
        Fork { pool, arenas, pipe }
    });
    _ = FORK.try_with(|cell| cell.set(fork));
}

extern "C" fn in_parent() {
    if let Ok(Some(Fork { pool: _pool, pipe: Some((mut reader, writer)), .. })) =
        FORK.try_with(Cell::take)
    {
        drop(writer);
        _ = io::copy(&mut reader, &mut io::sink());
    }
}

extern "C" fn in_child() {
    IS_CHILD.store(true, Relaxed);
    let Ok(Some(Fork { pool, arenas, pipe: _pipe })) = FORK.try_with(Cell::take) else { return };
    // Unlocking could wake a thread that the child does not have.
    std::mem::forget(pool);
    for arena in arenas {
        let piece = PAGES_IN_PIECE * page_size();
        arena.clone().step_by(piece).for_each(|start| unshare(start..arena.end.min(start + piece)));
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
