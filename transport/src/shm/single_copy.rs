//! Copies between the private memory of two processes, by the kernel.

use libc::{c_ulong, iovec, pid_t};
use std::io;

type Call =
    unsafe extern "C" fn(pid_t, *const iovec, c_ulong, *const iovec, c_ulong, c_ulong) -> isize;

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
