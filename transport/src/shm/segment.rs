//! Anonymous memory that other processes can map.
//!
//! Segments are System V ones, marked for removal as soon as they are mapped. Linux lets others
//! attach such a segment by number and destroys it with its last mapping. So it needs no file, no
//! descriptor and no room in `/dev/shm`, and unlike `/proc/<pid>/fd` no right to trace its owner.

use super::mapping::{Mapping, status};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::ptr;

/// Makes a segment of `length` zeros, and maps the first `mapped`. Pages cost nothing until they
/// are touched. Its number is unique on the host for as long as anyone maps a part of it.
pub fn create(length: usize, mapped: usize) -> io::Result<(i32, Mapping)> {
    let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
    // SAFETY: the call takes no pointer.
    let id = unsafe { libc::shmget(libc::IPC_PRIVATE, length, flags) };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    let mapping = Mapping::of_segment(id, 0..mapped);
    // SAFETY: IPC_RMID ignores its buffer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
    Ok((id, mapping?))
}

/// Whether the process that created a segment has certainly ended. The kernel gives its number as it
/// is in this process's namespace, and none if it has none there.
pub fn creator_has_ended(id: i32) -> bool {
    let creator = status(id).ok().and_then(|status| Pid::from_raw(status.shm_cpid));
    creator.is_some_and(|creator| test_kill_process(creator) == Err(Errno::SRCH))
}

/// Tells apart the sets of processes that can attach each other's segments. Zero without `/proc`.
pub fn ipc_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/ipc").map_or(0, |it| it.ino())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::param::page_size;

    #[test]
    fn a_mapping_of_a_part_shares_those_bytes() {
        let page = page_size();
        let (id, first) = create(4 * page, 3 * page).unwrap();
        let second = Mapping::of_segment(id, page..2 * page).unwrap();
        assert_eq!((first.range().len(), second.range().len()), (3 * page, page));
        // SAFETY: both addresses are inside live mappings.
        unsafe {
            ((first.range().start + page) as *mut u64).write_volatile(42);
            assert_eq!((second.range().start as *const u64).read_volatile(), 42);
        }
        assert!(Mapping::of_segment(id, page..5 * page).is_err());
    }

    #[test]
    fn it_goes_with_its_last_mapping() {
        let (id, mapping) = create(2 * page_size(), page_size()).unwrap();
        assert!(status(id).is_ok());
        drop(mapping);
        assert!(status(id).is_err());
    }
}
