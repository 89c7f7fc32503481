//! Copies between the private memory of two processes, by the kernel.

use super::mailbox::ShmAddress;
use crate::api::{Direction, ProcessId};
use libc::iovec;
use std::io;
use std::ops::Range;

/// Finds out whether the kernel lets this process copy to and from a peer's private memory.
pub fn probe(peer: &ShmAddress) -> io::Result<()> {
    let mut owner: ProcessId = 0;
    let local = &raw mut owner as usize;
    // SAFETY: a get fills the variable. A mailbox begins with its owner's id, which a put writes over itself.
    let run = |way| unsafe { copy(peer.pid, way, peer.mailbox_address, local..local + 8) };
    run(Direction::Get)?;
    if owner != peer.id {
        return Err(io::Error::other("the peer is in another PID namespace"));
    }
    run(Direction::Put)
}

/// Repeats `process_vm_readv` or `process_vm_writev` until all is copied: one call moves a little
/// under 2 GiB at most.
///
/// # Safety
/// The side that it writes must be memory that may be written.
pub unsafe fn copy(pid: i32, way: Direction, remote: usize, local: Range<usize>) -> io::Result<()> {
    let call = if way == Direction::Put { libc::process_vm_writev } else { libc::process_vm_readv };
    let mut done = 0;
    while done < local.len() {
        let rest = |at: usize| iovec { iov_base: (at + done) as _, iov_len: local.len() - done };
        // SAFETY: the kernel checks both ranges, and the caller vouches for the one it writes.
        match unsafe { call(pid, &rest(local.start), 1, &rest(remote), 1, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            copied => done += copied as usize,
        }
    }
    Ok(())
}
