//! Threads that work for a process while its own threads are busy elsewhere.

use crate::{Error, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let run = move || {
        ask_for_short_turns();
        // Peers would wait for ever on a helper that had died quietly.
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    // A thread inherits its creator's mask, so there is no moment at which it lacks this one.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let mask = mask.map_err(Error::system("block signals"))?;
    let thread = Builder::new().name(name.into()).spawn(run);
    mask.thread_set_mask().map_err(Error::system("unblock signals"))?;
    thread.map_err(Error::system("start a helper thread"))
}

/// Since Linux 6.12 a waking thread with a shorter slice preempts the one that is computing on its
/// core, where it would otherwise wait for milliseconds. Older kernels ignore the request.
fn ask_for_short_turns() {
    const SLICE: Duration = Duration::from_micros(100);
    // SAFETY: zeros are a valid `sched_attr`, and both calls stay within its stated size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes) as u32;
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
