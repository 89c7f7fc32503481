//! Copies between the private memory of two processes, by the kernel.

use super::mailbox::ShmAddress;
use crate::api::{Direction, LEAST_SINGLE_COPY, ProcessId};
use libc::iovec;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// What a short message and its reply take, and how many bytes add a nanosecond to that.
const ROUND_TRIP: Duration = Duration::from_nanos(400);
const BYTES_PER_NANOSECOND: usize = 5;

/// Finds out whether the kernel lets this process copy to and from a peer's private memory, and from
/// which length that pays. A copy takes from 0.4 to several microseconds, as the processor, the kernel and
/// the hypervisor have it, so it is timed once.
pub fn probe(peer: &ShmAddress) -> io::Result<usize> {
    static PAYS_FROM: OnceLock<usize> = OnceLock::new();
    let mut owner: ProcessId = 0;
    let local = &raw mut owner as usize;
    // SAFETY: a get fills the variable. A mailbox begins with its owner's id, which a put writes over itself.
    let run = |way| unsafe { copy(peer.pid, way, peer.mailbox_address, local..local + 8) };
    run(Direction::Get)?;
    if owner != peer.id {
        return Err(io::Error::other("the peer is in another PID namespace"));
    }
    run(Direction::Put)?;
    Ok(*PAYS_FROM.get_or_init(|| {
        let times = (0..8).map(|_| (Instant::now(), run(Direction::Get)).0.elapsed());
        let excess = times.min().unwrap_or_default().saturating_sub(ROUND_TRIP).as_nanos() as usize;
        (excess * BYTES_PER_NANOSECOND).max(LEAST_SINGLE_COPY)
    }))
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
