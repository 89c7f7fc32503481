//! The host's progress engine.

use crate::error::contained;
use crate::host::host;
use std::ffi::c_int;

/// Work that every thread waiting inside MPI does in its turn.
pub trait Poller {
    /// Whether this turn can be passed over. Every message that the program waits for is delayed
    /// by this, so it must be a few loads. It may not panic.
    fn is_idle() -> bool;

    /// Returns how many things happened.
    fn poll() -> usize;
}

/// Gives point-to-point traffic and every registered [`Poller`] one turn.
pub fn run_once() {
    // SAFETY: any thread inside an MPI call may drive progress, and ferry's own threads never do.
    unsafe { (host().symbols.opal_progress)() }
}

/// Whether [`run_once`] yields when nothing happens, as it does with more ranks than cores.
#[inline]
pub fn yields_when_idle() -> bool {
    // SAFETY: it is a static of the host's, written only while MPI starts.
    unsafe { *host().symbols.opal_progress_yield_when_idle }
}

pub fn register<P: Poller>() {
    // SAFETY: the callback stays loaded: the library is linked with `-z nodelete`.
    unsafe { (host().symbols.opal_progress_register)(callback::<P>) };
}

/// Another thread may still be in the callback afterwards, or about to enter it.
pub fn unregister<P: Poller>() {
    // SAFETY: the host only compares the address.
    unsafe { (host().symbols.opal_progress_unregister)(callback::<P>) };
}

extern "C" fn callback<P: Poller>() -> c_int {
    if P::is_idle() { 0 } else { poll::<P>() }
}

#[inline(never)]
extern "C" fn poll<P: Poller>() -> c_int {
    // Half-applied operations cannot be reported to anyone, and going on would hang their origin.
    contained(|| Ok(P::poll() as c_int)).unwrap_or_else(|_| std::process::abort())
}
