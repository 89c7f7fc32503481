//! Anonymous memory that other processes can map.
//!
//! A segment is a System V one, marked for removal as soon as it is mapped. Linux lets others attach
//! it by number and destroys it with its last mapping. So it needs no file, no descriptor and no room
//! in `/dev/shm`, and unlike `/proc/<pid>/fd` no right to trace its owner.
//!
//! Where those cannot be had or shared, it is a [file](super::file), and its number is negative.

pub mod file;
pub mod huge_page_policy;
pub mod mapping;

use file::Files;
use mapping::{Pages, status};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::{io, ptr};

/// Peers can map it for at least as long as this lives, and its first mapping.
pub struct Segment {
    /// Unique among the processes that can map it, for as long as any does.
    pub id: i32,
}

impl Segment {
    /// Makes `length` zeros, and maps the first `mapped`. Pages cost nothing until they are touched.
    pub fn new(length: usize, mapped: usize, files: Option<Files>) -> io::Result<(Self, Pages)> {
        let created = match files {
            Some(files) if files.are_preferred => file::create(length, mapped, files),
            _ => create_system_v(length, mapped).or_else(|error| match files {
                // A file would need the same memory and address space.
                Some(files) if error.kind() != io::ErrorKind::OutOfMemory => {
                    file::create(length, mapped, files)
                        .map_err(|it| io::Error::new(it.kind(), format!("{error}, and {it}")))
                }
                _ => Err(error),
            }),
        };
        created.map(|(id, mapping)| (Self { id }, mapping))
    }

    /// Maps a part that has no pages yet.
    pub fn map_unused(&self, part: Range<usize>) -> io::Result<Pages> {
        if is_file(self.id) {
            file::check_room(part.len())?;
        }
        map(self.id, part)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if is_file(self.id) {
            file::remove(self.id);
        }
    }
}

pub fn is_file(id: i32) -> bool {
    id < 0
}

/// The whole pages `part` of any process's segment.
pub fn map(id: i32, part: Range<usize>) -> io::Result<Pages> {
    if is_file(id) { file::map(id, part) } else { Pages::of_system_v(id, part) }
}

fn create_system_v(length: usize, mapped: usize) -> io::Result<(i32, Pages)> {
    let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
    // SAFETY: the call takes no pointer.
    let id = unsafe { libc::shmget(libc::IPC_PRIVATE, length, flags) };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    let mapping = Pages::of_system_v(id, 0..mapped);
    // SAFETY: IPC_RMID ignores its buffer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
    Ok((id, mapping?))
}

/// Whether the process that created a segment has certainly ended. The kernel gives its number as it
/// is in this process's namespace, and none if it has none there.
pub fn creator_has_ended(id: i32) -> bool {
    if is_file(id) {
        return file::creator_has_ended(id);
    }
    let creator = status(id).ok().and_then(|status| Pid::from_raw(status.shm_cpid));
    creator.is_some_and(|creator| test_kill_process(creator) == Err(Errno::SRCH))
}

/// Tells apart the sets of processes that can attach each other's System V segments. Zero without
/// `/proc`.
pub fn ipc_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/ipc").map_or(0, |it| it.ino())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::param::page_size;

    const KINDS: [Option<Files>; 2] =
        [None, Some(Files { are_preferred: true, on_create: |_| {} })];

    #[test]
    fn a_mapping_of_a_part_shares_those_bytes() {
        for files in KINDS {
            let page = page_size();
            let (segment, first) = Segment::new(4 * page, 3 * page, files).unwrap();
            let second = map(segment.id, page..2 * page).unwrap();
            assert_eq!((first.range().len(), second.range().len()), (3 * page, page));
            // SAFETY: both addresses are inside live mappings.
            unsafe {
                ((first.range().start + page) as *mut u64).write_volatile(42);
                assert_eq!((second.range().start as *const u64).read_volatile(), 42);
            }
            assert!(map(segment.id, page..5 * page).is_err());
        }
    }

    #[test]
    fn it_goes_with_its_owner_and_its_last_mapping() {
        for files in KINDS {
            let (segment, mapping) = Segment::new(2 * page_size(), page_size(), files).unwrap();
            let id = segment.id;
            assert!(map(id, 0..page_size()).is_ok() && !creator_has_ended(id));
            drop((segment, mapping));
            assert!(map(id, 0..page_size()).is_err());
        }
    }
}
