//! Finds the program's races, with `osc_ferry_checks=races`.
//!
//! [`Checked`] wraps a window, so that the mode costs nothing when it is off. As an origin it holds each
//! operation back until the call that completes it (`ops`), and watches its buffers meanwhile (`buffer`).
//! It tells the target which bytes are in flight (`inbox`), and there they meet the other origins'
//! (`ledger`). Where it cannot be sure of a race, it keeps quiet.

mod calls;
mod inbox;
mod ledger;
mod limit;
mod memory;
mod note;
mod origin;
mod progress;
mod report;

use ferry_ffi::{Created, Creation, Flavor, InsideMpi, Result, SharedPart, Win, error};
use ferry_osc::tool::{Run, Window};
use ferry_stacks::Site;
use inbox::Inbox;
use memory::Memory;
use origin::Origin;
use origin::ops::Trigger;
use parking_lot::Mutex;
use progress::{Progress, in_call};
use rangemap::RangeSet;
use report::suppressions::Suppressions;
use rustc_hash::FxHashSet;
use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// `osc_ferry_races_exit_code`, once a window has been checked since MPI started.
static EXIT_CODE: Mutex<Option<u8>> = Mutex::new(None);
static SUPPRESSIONS: OnceLock<Result<Suppressions, String>> = OnceLock::new();

pub struct Checked {
    /// Held while waiting for a target's answer, but never for a lock, a post or a barrier.
    origin: Mutex<Origin>,
    inbox: Arc<Inbox>,
    /// The sites that each rank knows.
    told: Mutex<FxHashSet<(usize, Site)>>,
    suppressions: &'static Suppressions,
    window: Window,
}

/// Hands the window to Open MPI, inside whatever watches it. Collective.
pub fn install(creation: &Creation, window: Window, address: usize) -> Result<Created> {
    if !window.finds_races {
        return Ok(creation.install(window, address));
    }
    limit::set(window.settings().races_memory);
    let memory = match creation.flavor {
        Flavor::Create => Memory::new(creation.base, creation.size),
        Flavor::Dynamic => Memory::new(0, 0),
        Flavor::Allocate | Flavor::Shared => Memory::new(address, creation.size),
    };
    let inbox = Arc::new(Inbox::new(window.rank(), memory));
    window.listen(inbox.clone());
    let suppressions =
        SUPPRESSIONS.get_or_init(|| Suppressions::read(&window.settings().races_suppressions));
    let suppressions =
        suppressions.as_ref().map_err(|why| error!(Arg, "osc_ferry_races_suppressions: {why}"));
    let suppressions = suppressions.inspect_err(|error| error.print());
    // No note may come before every rank listens, and none may end the job before that is printed.
    let failures = creation.comm.all_gather(u8::from(suppressions.is_err()))?;
    let suppressions = suppressions?;
    if let Some(rank) = failures.iter().position(|&it| it != 0) {
        return Err(error!(Arg, "rank {rank} cannot use osc_ferry_races_suppressions"));
    }
    if EXIT_CODE.lock().replace(window.settings().races_exit_code).is_none() {
        ferry_ffi::progress::register::<Progress>();
    }
    let (origin, told) = Default::default();
    Ok(creation.install(Checked { origin, inbox, told, suppressions, window }, address))
}

/// Every window has been freed.
pub fn finalize() {
    if let Some(exit_code) = EXIT_CODE.lock().take() {
        ferry_ffi::progress::unregister::<Progress>();
        report::summary::finish(exit_code);
    }
}

impl ferry_ffi::Window for Checked {
    fn shared_query(&self, rank: i32) -> Result<SharedPart> {
        self.window.shared_query(rank)
    }

    unsafe fn attach(&self, mpi: InsideMpi, base: usize, size: usize) -> Result {
        // SAFETY: the user keeps the memory until it is detached.
        unsafe { self.window.attach(mpi, base, size) }
            .map(|()| self.inbox.memory.lock().attach(base, size))
    }

    fn detach(&self, mpi: InsideMpi, base: usize) -> Result {
        self.call(mpi, || {
            // The notes so far are about attached memory.
            self.window.serve_notes(mpi);
            self.window.detach(mpi, base)?;
            self.inbox.memory.lock().detach(base);
            // The program may fill the memory anew, and attach it again.
            self.forget_snapshot();
            Ok(())
        })
    }

    fn free(&self, mpi: InsideMpi, win: Win) -> Result {
        if self.window.may_fence(mpi) {
            // A fence's epoch may still be open. The window's own barrier reports a lost rank.
            let completed = in_call(self, || self.advance(mpi, None, Trigger::Completion));
            completed.unwrap_or_else(|error| error.print());
            _ = self.window.meet_to_free(mpi);
            self.window.serve_notes(mpi);
            self.inbox.progress.detach();
            self.report(mpi);
        }
        in_call(self, || self.window.free(mpi, win))
    }

    fn on_installed(&self, win: Win) {
        self.window.on_installed(win);
        // SAFETY: the window is in its module now. `free` and `drop` detach it.
        unsafe { self.inbox.progress.attach(self) };
    }

    fn innermost(&self) -> &dyn Any {
        self.window.innermost()
    }

    /// Every call must be seen.
    fn has_shortcuts(&self) -> bool {
        false
    }

    fn is_verbose(&self) -> bool {
        self.window.is_verbose()
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        self.inbox.progress.detach();
        // SAFETY: a window is dropped in `MPI_Win_free` or `MPI_Finalize`.
        let mpi = unsafe { InsideMpi::assume() };
        if mpi.is_finalizing() {
            self.window.serve_notes(mpi);
            self.report(mpi);
        }
    }
}

/// The first bytes that the two share.
fn overlap(set: &RangeSet<usize>, range: &Range<usize>) -> Option<Range<usize>> {
    set.overlapping(range).next().map(|it| it.start.max(range.start)..it.end.min(range.end))
}

/// Where the bytes of a packed copy lie in its runs, as far as they lie together.
fn locate(runs: &[Run], mut packed: Range<usize>) -> Range<usize> {
    for block in runs.iter().copied().flat_map(Run::blocks) {
        if packed.start < block.len() {
            return block.start + packed.start..block.end.min(block.start + packed.end);
        }
        packed = packed.start - block.len()..packed.end - block.len();
    }
    unreachable!("a copy is as long as its runs")
}
