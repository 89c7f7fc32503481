//! What this process holds.

use procfs::ProcResult;
use procfs::process::Process;

/// Such as `descriptors=20 threads=4 ...`. Memory is in KiB.
pub fn describe() -> ProcResult<String> {
    let process = Process::myself()?;
    let (descriptors, mappings, status) = (process.fd_count()?, process.maps()?, process.status()?);
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    Ok(format!(
        "descriptors={descriptors} threads={} mappings={} heap={} resident={}",
        status.threads,
        mappings.len(),
        (heap.uordblks + heap.hblkhd) / 1024,
        status.vmrss.unwrap_or_default()
    ))
}
