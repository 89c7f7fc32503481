//! Makes ferry's shared memory answer to the C library's calls as `malloc`'s does.
//!
//! Linux tells nobody of those calls, and a plugin cannot define them for a program that is already
//! linked. So the program's imports are redirected, once it has been given memory that needs it. Every
//! call on other memory is passed on after a look at a short table, with no lock.

use ferry_cabi::loader::{Object, Search, is_named};
use ferry_transport::memory::{huge_pages, pool};
use libc::{c_int, c_void, off_t};
use std::path::Path;

static FOR_ADVICE: Search = Search::new();
static FOR_POOL: Search = Search::new();

/// For memory that gets huge pages only if the program asks for them.
pub fn listen_to_advice() {
    FOR_ADVICE.go_on(|object| redirect(object, &[(b"madvise", madvise as _)]));
}

/// For blocks from `MPI_Alloc_mem`.
pub fn stand_in_for_malloc() {
    FOR_POOL.go_on(|object| {
        redirect(
            object,
            &[(b"madvise", madvise as _), (b"mmap", mmap as _), (b"mmap64", mmap64 as _)],
        );
        // Other libraries may be bound to an allocator of their own.
        if object.imports().any(|it| mpi_call(it.name).is_some()) {
            let calls: [(&[u8], _); 3] = [
                (b"free", free as _),
                (b"realloc", realloc as _),
                (b"malloc_usable_size", malloc_usable_size as _),
            ];
            redirect(object, &calls);
        }
    });
}

pub fn on_library_loaded() {
    FOR_ADVICE.has_begun().then(listen_to_advice);
    FOR_POOL.has_begun().then(stand_in_for_malloc);
}

/// What follows `MPI_` or `PMPI_` in the name of a call, in any language's letter case.
pub fn mpi_call(name: &[u8]) -> Option<&[u8]> {
    let name = name.strip_prefix(b"P").or(name.strip_prefix(b"p")).unwrap_or(name);
    name.split_at_checked(4).filter(|it| it.0.eq_ignore_ascii_case(b"MPI_")).map(|it| it.1)
}

pub fn is_open_mpi(library: &Path) -> bool {
    let names = ["libmpi.", "libmpi_", "libopen_mpi.", "libopen-", "liboshmem.", "libmca_", "mca_"];
    names.iter().any(|name| is_named(library, name))
}

fn redirect(object: &Object, calls: &[(&[u8], *const ())]) {
    if object.is_ferry() || is_open_mpi(object.path()) {
        return;
    }
    for import in object.imports() {
        if let Some((_, function)) = calls.iter().find(|(name, _)| *name == import.name) {
            // SAFETY: a search visits relocated objects. Each function below is like its namesake, and
            // the library is linked with `-z nodelete`.
            unsafe { object.redirect(&import, function.addr()) };
        }
    }
}

unsafe extern "C" fn madvise(start: *mut c_void, bytes: usize, advice: c_int) -> c_int {
    let range = start.addr()..start.addr().saturating_add(bytes);
    // SAFETY: the program gives up those contents, or makes the call that it meant to.
    unsafe {
        if matches!(advice, libc::MADV_DONTNEED | libc::MADV_FREE) && pool::discard(&range, None) {
            return 0;
        }
        if matches!(advice, libc::MADV_HUGEPAGE | libc::MADV_NOHUGEPAGE) {
            huge_pages::advise(&range, advice == libc::MADV_HUGEPAGE);
        }
        libc::madvise(start, bytes, advice)
    }
}

/// Each calls its own namesake, since a tool may define one by the other.
macro_rules! mmap {
    ($($name:ident),*) => {$(
        unsafe extern "C" fn $name(
            start: *mut c_void, bytes: usize, access: c_int, flags: c_int, file: c_int, offset: off_t,
        ) -> *mut c_void {
            const FRESH: c_int = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let range = start.addr()..start.addr().saturating_add(bytes);
            let is_fresh = flags & !(libc::MAP_NORESERVE | libc::MAP_POPULATE) == FRESH;
            // SAFETY: as for `madvise`.
            unsafe {
                if is_fresh && pool::discard(&range, Some(access)) {
                    return start;
                }
                libc::$name(start, bytes, access, flags, file, offset)
            }
        }
    )*};
}

mmap!(mmap, mmap64);

unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: it is the program's own call.
    unsafe { (!pool::free(block.addr())).then(|| libc::free(block)) };
}

unsafe extern "C" fn realloc(block: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: it is the program's own call, or both blocks hold what is copied.
    unsafe {
        let Some(old) = pool::usable_size(block.addr()) else { return libc::realloc(block, bytes) };
        if (1..=old).contains(&bytes) {
            return block;
        }
        let new = if bytes == 0 { std::ptr::null_mut() } else { libc::malloc(bytes) };
        if !new.is_null() {
            new.copy_from_nonoverlapping(block, old);
        }
        if !new.is_null() || bytes == 0 {
            pool::free(block.addr());
        }
        new
    }
}

unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    // SAFETY: it is the program's own call.
    pool::usable_size(block.addr()).unwrap_or_else(|| unsafe { libc::malloc_usable_size(block) })
}
