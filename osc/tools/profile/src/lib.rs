//! Tells the user which lines wait, for whom, and what to do about it, with `osc_ferry_profile`.
//!
//! [`Profiled`] wraps a window, and times each call that takes no shortcut. Each process keeps bounded sums of
//! those (`record`). When MPI finalizes, the first rank gathers them (`summary`), finds the holders of the
//! locks that were waited for (`holders`), and prints the `report`.

mod advice;
mod barriers;
mod calls;
mod cause;
mod clock;
mod counts;
mod holders;
mod record;
mod report;
mod requests;
mod sample;
mod summary;
mod table;
mod timeline;
mod traffic;
mod window;

pub use counts::{count, counters};
pub use requests::on_library_loaded;

use ferry_ffi::{Comm, Created, Creation, InsideMpi, Result, say, world_rank};
use ferry_osc::tool::job::{self, Topic};
use ferry_osc::tool::{ProfileSettings, Window};
use parking_lot::Mutex;
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use summary::Summary;
use window::Profiled;

/// From `MPI_Init` until `MPI_Finalize`, if every rank has the profile on. The first has any timeline's file.
static JOB: Mutex<Option<Option<File>>> = Mutex::new(None);

/// Since MPI started. Relaxed: the program orders its windows before it finalizes.
static HAS_WINDOWS: AtomicBool = AtomicBool::new(false);

/// MPI is starting.
pub fn open() {
    if ProfileSettings::read().is_ok_and(|it| it.is_on) {
        record::start(None);
    }
}

/// `MPI_Init` is about to return, and every rank has the profile on. Collective.
pub fn start(world: &Comm) -> Result {
    let Some(comm) = job::comm() else { return Ok(()) };
    let path = ProfileSettings::read().unwrap_or_default().timeline.filter(|_| world.rank == 0);
    let file = path.as_deref().map(timeline::open).transpose().inspect_err(|why| say!("{why}"));
    let [has_failed, has_timeline] =
        world.all_gather([file.is_err(), path.is_some()].map(u8::from))?[0];
    if has_failed != 0 {
        // SAFETY: it only ends the process. Exit handlers might call MPI.
        unsafe { libc::_exit(1) }
    }
    clock::synchronise(comm, world.rank, world.size);
    record::start((has_timeline != 0).then_some(world.size));
    if has_timeline != 0 {
        traffic::start(world.size);
    }
    *JOB.lock() = Some(file.unwrap_or_default());
    Ok(())
}

/// The time at which a call that creates a window has begun, if that matters.
pub fn begin_creation() -> Option<u64> {
    HAS_WINDOWS.store(true, Relaxed);
    record::is_on().then(clock::now)
}

/// Hands the window to Open MPI, inside the profile.
pub fn install(creation: &Creation, window: Window, address: usize, began: u64) -> Created {
    requests::redirect();
    let comm = job::comm().filter(|_| JOB.lock().is_some());
    creation.install(Profiled::new(creation, window, comm, began), address)
}

/// `MPI_Finalize` has been called. Collective.
pub fn finish(world: &Comm) {
    let Some((comm, file)) = job::comm().zip(JOB.lock().take()) else { return };
    // SAFETY: this thread is in `MPI_Finalize`.
    let mpi = unsafe { InsideMpi::assume() };
    let (ended, tag) = (clock::now(), Topic::Job.tag("summary"));
    window::close_all(mpi);
    let own = Summary::take(world.rank as u32, ended).unwrap_or_default();
    if world.rank != 0 {
        return comm.send_bytes(&postcard::to_allocvec(&own).unwrap_or_default(), 0, tag);
    }
    let receive = |rank| postcard::from_bytes(&comm.receive_bytes(rank, tag)).unwrap_or_default();
    let mut all = Vec::from_iter([own].into_iter().chain((1..world.size as u32).map(receive)));
    holders::find(&mut all);
    // `osc_ferry_stats` may be set for all of a user's programs.
    if all.iter().any(|it| !it.waits.is_empty())
        || !ProfileSettings::read().is_ok_and(|it| it.stats)
    {
        say!("{}", report::write(&all));
    }
    if let Some(Err(cause)) = file.map(|file| timeline::write(file, &all)) {
        say!("the timeline cannot be written: {cause}");
    }
}

/// Every window has been freed.
pub fn finalize() {
    // No report of the whole job has taken it.
    let own = Summary::take(world_rank().unwrap_or(0), clock::now());
    if let Some(own) = own.filter(|it| !it.waits.is_empty()) {
        let why = "without osc_ferry_profile on every rank and MPI_Init, each reports by itself";
        say!("{}\n  {why}", report::write(&[own]));
    }
    if HAS_WINDOWS.swap(false, Relaxed) && ProfileSettings::read().is_ok_and(|it| it.stats) {
        counts::print_own();
    }
}
