//! Anonymous memory that other processes can map.
//!
//! Segments are System V ones, marked for removal as soon as they are mapped. Linux lets others
//! attach such a segment by number and destroys it with its last mapping. So it needs no file, no
//! descriptor and no room in `/dev/shm`, and unlike `/proc/<pid>/fd` no right to trace its owner.

use crate::{Error, ProcessId, Result};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::io;
use std::ops::Range;
use std::ptr;

/// The first bytes of a segment.
#[repr(C)]
struct Label {
    owner: ProcessId,
    length: usize,
}

#[derive(Debug)]
pub struct Segment {
    id: i32,
    base: usize,
    length: usize,
}

impl Segment {
    /// The bytes before [`Self::usable`].
    pub const RESERVED: usize = 128;

    /// Zeroed memory. Pages cost nothing until they are touched.
    pub fn create(owner: ProcessId, length: usize) -> Result<Self> {
        let refused = |source| Error::NoSharedMemory { bytes: length, source };
        let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
        // SAFETY: the call takes no pointer.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, length, flags) };
        if id < 0 {
            return Err(refused(io::Error::last_os_error()));
        }
        let mapped = Self::map(id);
        // SAFETY: IPC_RMID ignores its buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        let mut segment = mapped.map_err(refused)?;
        segment.length = length;
        // SAFETY: the mapping is at least a page long, and nobody else knows it yet.
        unsafe { (segment.base as *mut Label).write(Label { owner, length }) };
        Ok(segment)
    }

    pub fn attach(owner: ProcessId, id: i32) -> Result<Self> {
        let mut segment = Self::map(id).map_err(Error::Attach)?;
        // SAFETY: the mapping is at least a page long, and any bytes make a label.
        let label = unsafe { (segment.base as *const Label).read() };
        if label.owner != owner {
            return Err(Error::Attach(io::Error::other("it is in another IPC namespace")));
        }
        segment.length = label.length;
        // A core dump would fault in every page of every peer. Failing to prevent that is harmless.
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(segment.base as _, segment.length, libc::MADV_DONTDUMP) };
        Ok(segment)
    }

    fn map(id: i32) -> io::Result<Self> {
        // SAFETY: the kernel chooses an unused address.
        match unsafe { libc::shmat(id, ptr::null(), 0) } as isize {
            -1 => Err(io::Error::last_os_error()),
            base => Ok(Self { id, base: base as usize, length: 0 }),
        }
    }

    /// Unique on the host for as long as anyone maps the segment.
    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn usable(&self) -> Range<usize> {
        self.base + Self::RESERVED..self.base + self.length
    }
}

/// Whether the process that created a segment has certainly ended. The kernel gives its number as it
/// is in this process's namespace, and none if it has none there.
pub fn creator_has_ended(id: i32) -> bool {
    // SAFETY: zeros are a valid `shmid_ds`, and the call writes only that.
    let creator = unsafe {
        let mut status: libc::shmid_ds = std::mem::zeroed();
        libc::shmctl(id, libc::IPC_STAT, &mut status);
        status.shm_cpid
    };
    Pid::from_raw(creator).is_some_and(|creator| test_kill_process(creator) == Err(Errno::SRCH))
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: whatever points into the mapping keeps the segment alive.
        unsafe { libc::shmdt(self.base as _) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_mapping_shares_the_bytes() {
        let first = Segment::create(7, 8192).unwrap();
        let second = Segment::attach(7, first.id()).unwrap();
        assert_eq!(second.usable().len(), 8192 - Segment::RESERVED);
        // SAFETY: both addresses are inside live mappings.
        unsafe {
            (first.usable().start as *mut u64).write_volatile(42);
            assert_eq!((second.usable().start as *const u64).read_volatile(), 42);
        }
    }

    #[test]
    fn the_segment_of_another_owner_is_refused() {
        let segment = Segment::create(7, 4096).unwrap();
        let error = Segment::attach(8, segment.id()).unwrap_err();
        assert!(error.to_string().contains("IPC namespace"), "{error}");
    }

    #[test]
    fn it_goes_with_its_last_mapping() {
        let id = Segment::create(7, 4096).unwrap().id();
        assert!(Segment::attach(7, id).is_err());
    }
}
