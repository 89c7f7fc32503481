//! Copies between the private memory of two processes, by the kernel.

use crate::api::LEAST_SINGLE_COPY;
use libc::{c_ulong, iovec, pid_t};
use std::io;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

type Call =
    unsafe extern "C" fn(pid_t, *const iovec, c_ulong, *const iovec, c_ulong, c_ulong) -> isize;

/// What a short message and its reply take, and how many bytes add a nanosecond to that.
const ROUND_TRIP: Duration = Duration::from_nanos(400);
const BYTES_PER_NANOSECOND: usize = 5;

static PAYS_FROM: OnceLock<usize> = OnceLock::new();

/// Times a short copy, once. That takes from 0.4 to several microseconds, as the processor, the kernel
/// and the hypervisor have it.
pub fn calibrate(mut copy: impl FnMut()) {
    PAYS_FROM.get_or_init(|| {
        let times = (0..8).map(|_| {
            let began = Instant::now();
            copy();
            began.elapsed()
        });
        let excess = times.min().unwrap_or_default().saturating_sub(ROUND_TRIP).as_nanos() as usize;
        (excess * BYTES_PER_NANOSECOND).max(LEAST_SINGLE_COPY)
    });
}

/// See `SingleCopy::pays_from`.
pub fn pays_from() -> usize {
    PAYS_FROM.get().map_or(usize::MAX, |&bytes| bytes)
}

/// Repeats `process_vm_readv` or `process_vm_writev` until all is copied: one call moves a little
/// under 2 GiB at most.
///
/// # Safety
/// The side that `call` writes must be memory that may be written.
pub unsafe fn transfer(
    call: Call,
    pid: i64,
    remote: usize,
    local: usize,
    bytes: usize,
) -> io::Result<()> {
    let mut done = 0;
    while done < bytes {
        let rest = |start: usize| iovec { iov_base: (start + done) as _, iov_len: bytes - done };
        // SAFETY: the kernel checks both ranges, and the caller vouches for the one it writes.
        match unsafe { call(pid as pid_t, &rest(local), 1, &rest(remote), 1, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            copied => done += copied as usize,
        }
    }
    Ok(())
}
