//! Carries the clock along with the program's messages and collectives.
//!
//! Open MPI shows a component none of those. So as `MPI_Init` ends, the imports of the program and of
//! MPI's Fortran bindings are redirected to `calls`. That takes every rank of the job, or none.

mod calls;
mod collectives;
mod communicators;
mod messages;
mod requests;
mod stamps;

use ferry_cabi::thread_sanitizer;
use ferry_ffi::two_sided::CommHandle;
use ferry_ffi::{Comm, InsideMpi, Result, catch_panic};

/// Collective. The inner error says why it cannot.
pub fn start(world: &Comm, comm: CommHandle) -> Result<Result<(), &'static str>> {
    if world.all_gather(u8::from(calls::ALL.are_reachable()))?.contains(&0) {
        return Ok(Err("the program holds the address of one of MPI's functions"));
    }
    communicators::start();
    messages::start(comm);
    calls::ALL.redirect();
    Ok(Ok(()))
}

/// `MPI_Finalize` has been called.
pub fn finish() {
    collectives::finish_unawaited(None);
}

/// The hooks pass every call on from here.
pub fn stop() {
    communicators::stop();
    messages::stop();
}

pub fn on_library_loaded() {
    calls::ALL.on_library_loaded();
}

/// Runs ferry's own part of one of the program's calls.
fn own_part<T>(work: impl FnOnce(InsideMpi) -> T) -> T {
    let _ignored = thread_sanitizer::ignore();
    // SAFETY: the thread is in an MPI call of the program's.
    let work = || Ok(work(unsafe { InsideMpi::assume() }));
    // Other ranks would wait for ever for this one's clock.
    catch_panic(work).unwrap_or_else(|_| std::process::abort())
}
