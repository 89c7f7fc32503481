//! How much memory this host can give, and which pages it has given.
//!
//! Linux hands out address space freely and kills later, so a request that cannot be met has to be
//! recognised beforehand.

use procfs::{Current, Meminfo};
pub use rustix::param::page_size;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Sets the lowest bit of an entry of `found` if that page, counted from `start`, is in memory.
pub fn find_resident(start: usize, found: &mut [u8]) -> bool {
    // SAFETY: the call writes a byte for each page, and touches none of them.
    unsafe { libc::mincore(start as _, found.len() * page_size(), found.as_mut_ptr()) == 0 }
}

/// Whether loads from these addresses are known not to fault. Before Linux 5.14, none are.
pub fn is_readable(bytes: Range<usize>) -> bool {
    let start = bytes.start / page_size() * page_size();
    // SAFETY: the call only maps pages as a load would, and fails where that would raise a signal.
    unsafe { libc::madvise(start as _, bytes.end - start, libc::MADV_POPULATE_READ) == 0 }
}

/// The most memory, with swap, that a process can hold. What the system does not reveal counts as
/// unlimited.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Limits {
    host: u64,
    group: u64,
    /// Tells apart the control groups that set limits.
    group_inode: u64,
}

impl Limits {
    pub fn of_this_process() -> Self {
        let (memory, swap) =
            Meminfo::current().map_or((u64::MAX, 0), |host| (host.mem_total, host.swap_total));
        let (group, group_inode) = control_group_limit().unwrap_or((u64::MAX, 0));
        Self { host: memory + swap, group: group.saturating_add(swap), group_inode }
    }

    pub fn host(&self) -> u64 {
        self.host
    }

    /// What processes on one host can hold together.
    pub fn combined(processes: impl Iterator<Item = Self>) -> u64 {
        let (mut host, mut groups) = (u64::MAX, Vec::new());
        for limits in processes {
            host = host.min(limits.host);
            groups.push((limits.group_inode, limits.group));
        }
        groups.sort_unstable();
        groups.dedup();
        host.min(groups.iter().fold(0, |sum, &(_, limit)| limit.saturating_add(sum)))
    }
}

/// The bytes that are free now, or can be reclaimed or swapped out.
pub fn available() -> u64 {
    let host = Meminfo::current().ok();
    host.and_then(|host| Some(host.mem_available? + host.swap_free)).unwrap_or(u64::MAX)
}

/// Whether the kernel charges memory when it is reserved, and refuses what it could not provide.
pub fn is_commit_strict() -> bool {
    std::fs::read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.trim() == "2")
}

fn control_group_limit() -> Option<(u64, u64)> {
    let groups = procfs::process::Process::myself().and_then(|process| process.cgroups()).ok()?;
    let limits = groups.into_iter().filter_map(|group| {
        if group.controllers.iter().any(|controller| controller == "memory") {
            tightest_limit(
                "/sys/fs/cgroup/memory".as_ref(),
                &group.pathname,
                "memory.limit_in_bytes",
            )
        } else if group.hierarchy == 0 {
            tightest_limit("/sys/fs/cgroup".as_ref(), &group.pathname, "memory.max")
        } else {
            None
        }
    });
    limits.min()
}

/// The limit, and the inode of the group that sets it. Batch systems put one on the whole job, some
/// levels above the task's own group, and older groups have lower inodes.
fn tightest_limit(mount: &Path, group: &str, file: &str) -> Option<(u64, u64)> {
    let read = |group| {
        let group = mount.join(group);
        let limit = std::fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()?;
        Some((limit, group.metadata().ok()?.ino()))
    };
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_an_enclosing_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (group, limit) in
            [("job", "4096\n"), ("job/step", "8192\n"), ("job/step/task", "max\n")]
        {
            std::fs::create_dir(mount.path().join(group)).unwrap();
            std::fs::write(mount.path().join(group).join("memory.max"), limit).unwrap();
        }
        assert_eq!(tightest_limit(mount.path(), "/job/step/task", "memory.max").unwrap().0, 4096);
        assert_eq!(tightest_limit(mount.path(), "/other", "memory.max"), None);
    }

    #[test]
    fn a_shared_limit_counts_once_and_the_host_caps_all() {
        let combined = |groups: &[u64]| {
            Limits::combined(groups.iter().map(|&group_inode| Limits {
                host: 25,
                group: 10,
                group_inode,
            }))
        };
        assert_eq!([combined(&[1, 1]), combined(&[1, 2, 1]), combined(&[1, 2, 3])], [10, 20, 25]);
    }
}
