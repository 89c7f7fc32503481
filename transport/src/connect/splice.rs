//! Sends pages without copying them. The kernel reads them whenever it likes until the peer has them.
//!
//! An ordinary send clears a new page and fills it, which takes most of a long transfer's time.

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};
use socket2::Socket;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;

/// The pipe that the pages pass through: its ends for reading and writing. It is empty between calls.
#[derive(Default)]
pub struct Splicer(Mutex<Option<(OwnedFd, OwnedFd)>>);

impl Splicer {
    /// Sends copies of the `heads`, and then the body. Returns how many bytes the socket has taken. Whatever has
    /// stopped it, an ordinary send meets or gets round.
    pub fn send(&self, socket: &Socket, heads: &[IoSlice], mut body: &[u8]) -> usize {
        let Some(mut pipe) = self.0.try_lock() else { return 0 };
        let new = || pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok();
        let Some((from, to)) = pipe.take().or_else(new) else { return 0 };
        let (head_bytes, mut sent, mut in_pipe) = (heads.iter().map(|it| it.len()).sum(), 0, 0);
        without_sigpipe(|| {
            while !body.is_empty() {
                // First, so that nothing is sent of a message whose body cannot be read.
                let pages = libc::iovec { iov_base: body.as_ptr() as _, iov_len: body.len() };
                // SAFETY: it is the end for writing, so the bytes are only read.
                in_pipe = unsafe {
                    libc::vmsplice(to.as_raw_fd(), &raw const pages, 1, libc::SPLICE_F_NONBLOCK)
                }
                .try_into()
                .ok()?;
                if sent < head_bytes {
                    sent = socket.send_vectored_with_flags(heads, libc::MSG_MORE).ok()?;
                    (sent == head_bytes).then_some(())?;
                }
                let more =
                    if in_pipe < body.len() { SpliceFlags::MORE } else { SpliceFlags::empty() };
                let taken =
                    splice(&from, None, socket, None, in_pipe, more | SpliceFlags::NONBLOCK)
                        .ok()?;
                (sent, in_pipe, body) = (sent + taken, in_pipe - taken, &body[taken..]);
                (in_pipe == 0).then_some(())?;
            }
            Some(())
        });
        *pipe = (in_pipe == 0).then_some((from, to));
        sent
    }
}

/// `splice` has no flag against that signal.
fn without_sigpipe(work: impl FnOnce() -> Option<()>) {
    // SAFETY: zeros are an empty set and no time, and the thread's mask ends as it began.
    unsafe {
        let (mut pipe, mut before, no_time) = std::mem::zeroed();
        libc::sigaddset(&raw mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const pipe, &raw mut before);
        if work().is_none() {
            libc::sigtimedwait(&raw const pipe, null_mut(), &raw const no_time);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, null_mut());
    }
}
