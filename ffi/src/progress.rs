//! Open MPI's progress engine.

use crate::error::catch_panic;
use crate::library::{InsideMpi, ompi};
use ferry_cabi::thread_sanitizer;
use std::ffi::c_int;

/// Work that every thread waiting inside MPI does in its turn.
pub trait Poller {
    /// Whether this turn can be passed over. Every message that the program waits for is delayed
    /// by this, so it must be a few loads. It may not panic.
    fn is_idle(mpi: InsideMpi) -> bool;

    /// Returns how many things happened.
    fn poll(mpi: InsideMpi) -> usize;
}

/// Gives point-to-point traffic and every registered [`Poller`] one turn.
pub fn run_once(_: InsideMpi) {
    // SAFETY: any thread inside an MPI call may drive progress.
    unsafe { (ompi().symbols.opal_progress)() }
}

/// Whether [`run_once`] yields when nothing happens, as it does with more ranks than cores.
pub fn yields_when_idle() -> bool {
    // SAFETY: it is one of Open MPI's statics, written only while MPI starts.
    unsafe { *ompi().symbols.opal_progress_yield_when_idle }
}

pub fn register<P: Poller>() {
    // SAFETY: the callback stays loaded: the library is linked with `-z nodelete`.
    unsafe { (ompi().symbols.opal_progress_register)(callback::<P>) };
}

/// Another thread may still be in the callback afterwards, or about to enter it.
pub fn unregister<P: Poller>() {
    // SAFETY: Open MPI only compares the address.
    unsafe { (ompi().symbols.opal_progress_unregister)(callback::<P>) };
}

extern "C" fn callback<P: Poller>() -> c_int {
    // SAFETY: Open MPI runs its progress engine only on threads inside MPI.
    let mpi = unsafe { InsideMpi::assume() };
    if P::is_idle(mpi) { 0 } else { poll::<P>(mpi) }
}

#[inline(never)]
#[expect(improper_ctypes_definitions, reason = "the ABI only allows a tail call from C's callback")]
extern "C" fn poll<P: Poller>(mpi: InsideMpi) -> c_int {
    let _ignored = thread_sanitizer::ignore();
    // Half-applied operations cannot be reported to anyone, and going on would hang their origin.
    catch_panic(|| Ok(P::poll(mpi) as c_int)).unwrap_or_else(|_| std::process::abort())
}
