//! Whether shared memory is still where ferry has mapped it. A program may map other pages over it,
//! as allocators do, and peers would then be left on the old ones.
//!
//! Each question is about pages that run up to an anchor: a page that the program has not been given.

use procfs::process::{MemoryMap, Process};
use rustix::param::page_size;
use std::io;
use std::ops::Range;

/// Whether the pages are certainly one mapping, in one quick system call. Advice or another protection
/// for some of them also splits a mapping.
#[expect(clippy::disallowed_methods, reason = "no mapping changes, so no cache is to hear of it")]
pub fn is_one_mapping(pages: &Range<usize>) -> bool {
    // SAFETY: the call takes no pointer.
    let in_main_stack = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
    let too_long = in_main_stack.saturating_sub(pages.start).next_multiple_of(page_size());
    // The kernel refuses to grow several mappings before it looks for room or counts locked pages.
    too_long > pages.len()
        // SAFETY: the mapping may not move, and cannot grow through the stack, so the call fails.
        && unsafe { libc::syscall(libc::SYS_mremap, pages.start, pages.len(), too_long, 0) } == -1
        && matches!(io::Error::last_os_error().raw_os_error(), Some(libc::ENOMEM | libc::EAGAIN))
}

/// Whether all of `pages` are mapped from the same memory as the byte at `anchor`, and in line with it.
pub fn are_mapped_like(pages: &Range<usize>, anchor: usize) -> bool {
    let Ok(maps) = Process::myself().and_then(|process| process.maps()) else { return false };
    let range = |map: &MemoryMap| map.address.0 as usize..map.address.1 as usize;
    let source =
        |it: &MemoryMap| (it.perms, it.dev, it.inode, it.address.0.wrapping_sub(it.offset));
    let wanted = maps.iter().find(|map| range(map).contains(&anchor)).map(source);
    let alike = maps.iter().filter(|map| Some(source(map)) == wanted).map(range);
    let overlap =
        |it: Range<usize>| it.end.min(pages.end).saturating_sub(it.start.max(pages.start));
    alike.map(overlap).sum::<usize>() == pages.len()
}
