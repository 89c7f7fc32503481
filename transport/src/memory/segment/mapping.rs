//! Every change that ferry makes to its address space.
//!
//! All go through libc, which UCX and Open MPI patch. Their registration caches would otherwise keep
//! a NIC reading and writing pages that the process no longer has.

use super::huge_page_policy;
use crate::memory::find_resident;
use rustix::param::page_size;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{io, ptr};

/// Whole pages, which are unmapped when this is dropped.
#[derive(Debug)]
pub struct Pages(Range<usize>);

impl Pages {
    /// Zeros that no other process can map. `length` must be whole pages.
    pub fn private(length: usize) -> io::Result<Self> {
        Self::anonymous(length, libc::PROT_READ | libc::PROT_WRITE)
    }

    fn anonymous(length: usize, access: libc::c_int) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses an unused address.
        Self::new(unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) }, length)
    }

    /// The whole pages `part` of a System V segment. The whole segment is mapped for a moment, since
    /// `shmat` takes no range.
    pub fn of_system_v(id: i32, part: Range<usize>) -> io::Result<Self> {
        let length = status(id)?.shm_segsz.next_multiple_of(page_size());
        if part.is_empty() || part.end > length {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let aligned =
            huge_page_policy::size_for(part.len()).and_then(|it| Self::aligned(id, length, it));
        let (mut whole, start) = match aligned {
            Some(aligned) => aligned,
            None => {
                // SAFETY: the kernel chooses an unused address.
                let start = unsafe { libc::shmat(id, ptr::null(), 0) };
                (Self::new(start, length)?, start as usize)
            }
        };
        whole.shrink_to(start + part.start..start + part.end)?;
        Ok(whole)
    }

    /// The whole pages `part` of a file.
    pub fn of_file(file: &File, part: Range<usize>) -> io::Result<Self> {
        let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel chooses an unused address.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), part.len(), access, libc::MAP_SHARED, file, part.start as _)
        };
        Self::new(start, part.len())
    }

    /// A mapping that holds the segment, and the address of that. A huge page must lie at a multiple
    /// of its size both in the segment and here.
    fn aligned(id: i32, length: usize, alignment: usize) -> Option<(Self, usize)> {
        let room = Self::anonymous(length + alignment, libc::PROT_NONE).ok()?;
        let start = room.0.start.next_multiple_of(alignment);
        // SAFETY: it replaces only a part of `room`, which nothing uses.
        let attached = unsafe { libc::shmat(id, start as _, libc::SHM_REMAP) };
        (attached as usize == start).then_some((room, start))
    }

    fn new(start: *mut libc::c_void, length: usize) -> io::Result<Self> {
        match start {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(Self(start as usize..start as usize + length)),
        }
    }

    fn shrink_to(&mut self, kept: Range<usize>) -> io::Result<()> {
        // SAFETY: nothing points into a mapping that has not been handed out yet.
        unsafe {
            unmap(self.0.start..kept.start)?;
            self.0.start = kept.start;
            unmap(kept.end..self.0.end)?;
            self.0.end = kept.end;
        }
        Ok(())
    }

    pub fn range(&self) -> &Range<usize> {
        &self.0
    }

    /// Puts its pages in the place of those at `start`.
    ///
    /// # Safety
    /// Nothing may use the pages that it replaces.
    #[expect(clippy::disallowed_methods, reason = "older hooks on mremap drop its fifth argument")]
    pub unsafe fn move_to(self, start: usize) -> io::Result<()> {
        let (length, how) = (self.0.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: nothing uses the pages that it replaces. The advice is what the registration caches hear.
        unsafe {
            advise(&(start..start + length), libc::MADV_DONTNEED);
            if libc::syscall(libc::SYS_mremap, self.0.start, length, length, how, start) == -1 {
                return Err(io::Error::last_os_error());
            }
        }
        std::mem::forget(self);
        Ok(())
    }

    /// A core dump would fault in every page of every peer. Failing to prevent that is harmless.
    pub fn exclude_from_dumps(&self) {
        // SAFETY: the advice changes no contents.
        unsafe { advise(&self.0, libc::MADV_DONTDUMP) };
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // It fails only if the kernel cannot split a mapping, and then the addresses stay in use.
        // SAFETY: whatever points into the mapping keeps it alive.
        let _ = unsafe { unmap(self.0.clone()) };
    }
}

/// Of a System V segment.
pub fn status(id: i32) -> io::Result<libc::shmid_ds> {
    // SAFETY: zeros are a valid `shmid_ds`, and the call writes only that.
    unsafe {
        let mut status: libc::shmid_ds = std::mem::zeroed();
        match libc::shmctl(id, libc::IPC_STAT, &mut status) {
            0 => Ok(status),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// # Safety
/// Nothing may use the pages afterwards.
unsafe fn unmap(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: nothing uses the pages afterwards.
    match pages.is_empty() || unsafe { libc::munmap(pages.start as _, pages.len()) } == 0 {
        true => Ok(()),
        false => Err(io::Error::last_os_error()),
    }
}

/// # Safety
/// The pages must be mapped, and nothing may rely on contents that the advice discards.
pub unsafe fn advise(pages: &Range<usize>, advice: libc::c_int) -> bool {
    // SAFETY: the pages are mapped, and may lose what the advice discards.
    unsafe { libc::madvise(pages.start as _, pages.len(), advice) == 0 }
}

/// # Safety
/// Nothing may use the pages in a way that `access` forbids.
pub unsafe fn protect(pages: &Range<usize>, access: libc::c_int) -> bool {
    // SAFETY: nothing uses them in a way that it forbids.
    unsafe { libc::mprotect(pages.start as _, pages.len(), access) == 0 }
}

/// Gives whole pages of a segment back to the kernel. They read as zeros afterwards, everywhere.
///
/// # Safety
/// The pages must be mapped, and in no use.
pub unsafe fn free_pages(pages: &Range<usize>) {
    // SAFETY: the pages are mapped, and in no use.
    unsafe {
        let remove = || advise(pages, libc::MADV_REMOVE);
        // The kernel refuses pages that the program has locked.
        let is_freed = remove() || (libc::munlock(pages.start as _, pages.len()) == 0 && remove());
        if !is_freed {
            (pages.start as *mut u8).write_bytes(0, pages.len());
        }
    }
}

/// Tells this process's registration caches that another process frees the pages of these bytes.
///
/// # Safety
/// They must be mapped from a segment.
pub unsafe fn announce_freed(bytes: Range<usize>) {
    // SAFETY: on shared memory this advice changes no contents.
    unsafe { advise(&(bytes.start / page_size() * page_size()..bytes.end), libc::MADV_DONTNEED) };
}

/// Whether `mlockall` has asked for that.
pub fn are_new_pages_locked() -> bool {
    let mut found = [0];
    let probe = Pages::private(page_size());
    probe.is_ok_and(|page| find_resident(page.0.start, &mut found)) && found[0] & 1 != 0
}

/// Has the kernel move the pages into a huge one. It leaves pages alone that a NIC has pinned.
pub fn collapse(pages: &Range<usize>) -> io::Result<()> {
    // SAFETY: the advice changes no contents, and fails where nothing is mapped.
    let is_done = unsafe { advise(pages, libc::MADV_COLLAPSE) };
    if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
}
