//! Finds the program's races, with `osc_ferry_checks=races`.
//!
//! [`Checked`] wraps a window, so that the mode costs nothing when it is off. As an origin it holds each
//! operation back until the call that completes it (`ops`), and watches its buffers meanwhile (`buffer`).
//! It tells the target which bytes are in flight (`inbox`), and there they meet the other origins'
//! (`ledger`). Those that are complete are compared by a `clock`, which goes along with the window's own
//! calls and with messages and collectives (`two_sided`). The program's own loads and stores are left to
//! ThreadSanitizer (`replay`). Where it cannot be sure of a race, it keeps quiet.

mod calls;
mod clock;
mod hash;
mod inbox;
mod ledger;
mod limit;
mod memory;
mod note;
mod origin;
mod polling;
mod progress;
mod ranges;
mod replay;
mod report;
mod tsan;
mod two_sided;
mod windows;

use ferry_cabi::thread_sanitizer;
use ferry_ffi::{Comm, Created, Creation, Flavor, InsideMpi, Result, SharedPart, Win, error};
use ferry_osc::tool::{Tools, Window, job};
use ferry_stacks::Site;
use inbox::Inbox;
use memory::Memory;
use origin::Origin;
use origin::ops::Trigger;
use parking_lot::Mutex;
use progress::{Progress, in_call};
use report::summary;
use report::suppressions::Suppressions;
use rustc_hash::{FxHashMap, FxHashSet};
use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

/// Why the order of ranks is not followed, in the job or in some window.
static WHY_NO_ORDER: Mutex<Option<&str>> =
    Mutex::new(Some("not every rank of the job has called MPI_Init with osc_ferry_checks=races"));
static SUPPRESSIONS: OnceLock<Result<Suppressions, String>> = OnceLock::new();

pub struct Checked {
    /// Held while waiting for a target's answer, but never for a lock, a post or a barrier.
    origin: Mutex<Origin>,
    inbox: Arc<Inbox>,
    /// The sites that each rank knows.
    told: Mutex<FxHashSet<(usize, Site)>>,
    /// The ranks' own in `MPI_COMM_WORLD`, if their order is followed.
    members: Option<Arc<[u32]>>,
    /// Of the clock, when each rank was last sent it.
    versions: Mutex<FxHashMap<usize, u64>>,
    /// Held until an answer is in the clock, since a ledger tells this process nothing twice.
    asking: Mutex<()>,
    /// `clock::assumptions`, when the ledger last heard of them.
    assumptions: AtomicU64,
    suppressions: &'static Suppressions,
    window: Window,
}

/// MPI is starting, and has yet to connect its ranks.
pub fn open() {
    if Tools::of_this_process().contains(Tools::RACES) {
        tsan::open();
    }
}

/// `MPI_Init` is about to return, and every rank has the mode on. Collective.
pub fn start(world: &Comm) -> Result {
    let Some(comm) = job::comm() else { return Ok(()) };
    let why_not = two_sided::start(world, comm)?.err();
    *WHY_NO_ORDER.lock() = why_not;
    if why_not.is_none() {
        tsan::start();
        clock::start(world.rank, world.size);
    }
    Ok(())
}

/// `MPI_Finalize` has been called, after [`start`]. Collective.
pub fn finish(world: &Comm) -> Result {
    two_sided::finish();
    job::comm().map_or(Ok(()), |comm| summary::gather(world, comm, unchecked()))
}

/// To be called after each `dlopen`.
pub fn on_library_loaded() {
    two_sided::on_library_loaded();
    tsan::on_library_loaded();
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
    let members = windows::take_members();
    let is_followed = !creation.comm.all_gather(u8::from(members.is_some()))?.contains(&0);
    let members = members.filter(|_| is_followed);
    if !is_followed {
        let why = "a window has ranks of other jobs or of sessions, or ferry cannot see how the program calls MPI";
        WHY_NO_ORDER.lock().get_or_insert(why);
    }
    let inbox = Arc::new(Inbox::new(window.rank(), members.clone(), memory));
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
    if summary::start(window.settings().races_exit_code) {
        ferry_ffi::progress::register::<Progress>();
    }
    let (origin, told, versions, asking) = Default::default();
    let assumptions = clock::assumptions().into();
    let checked = Checked {
        origin,
        inbox,
        told,
        members,
        versions,
        asking,
        assumptions,
        suppressions,
        window,
    };
    Ok(creation.install(checked, address))
}

/// Every window has been freed.
pub fn finalize() {
    if summary::has_started() {
        ferry_ffi::progress::unregister::<Progress>();
    }
    summary::finish(unchecked());
    two_sided::stop();
    tsan::stop();
    clock::start(0, 0);
}

/// For the closing lines.
fn unchecked() -> Vec<String> {
    let why_no_order = *WHY_NO_ORDER.lock();
    let own = match tsan::why_off().or(why_no_order.filter(|_| thread_sanitizer::is_present())) {
        Some(why) => format!("the program's own loads, and some of its stores, since {why}"),
        None if tsan::is_on() => {
            "loads and stores in code that was built without -fsanitize=thread".into()
        }
        None => {
            "the program's own loads, and some of its stores; build it with -g -fsanitize=thread"
                .into()
        }
    };
    let apart = why_no_order
        .map(|why| format!("operations that this run's timing kept apart, since {why}"));
    let assumed = (clock::assumptions() > 0 && apart.is_none()).then(|| {
        "accesses on either side of calls that may order anything, such as collective file I/O, or \
         MPI_Win_sync on a shared window"
            .into()
    });
    let forgotten = tsan::is_on().then(|| {
        "accesses that the sanitizer has forgotten, or their places; raise history_size in TSAN_OPTIONS"
            .into()
    });
    [Some(own), forgotten, apart, assumed].into_iter().flatten().collect()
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
            self.call(mpi, || {
                self.advance(mpi, None, Trigger::Completion).unwrap_or_else(|error| error.print());
                _ = self.order_by(mpi, || self.window.meet(mpi));
            });
            self.window.serve_notes(mpi);
            self.replay_rest(mpi);
            self.inbox.progress.detach();
            self.report(mpi);
        }
        in_call(self, || self.window.free(mpi, win))
    }

    fn on_installed(&self, win: Win) {
        self.window.on_installed(win);
        // SAFETY: the window is in its module now. `free` and `drop` detach it.
        unsafe { self.inbox.progress.attach(self) };
        windows::add(&self.inbox.progress);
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
        windows::remove(&self.inbox.progress);
        // SAFETY: a window is dropped in `MPI_Win_free` or `MPI_Finalize`.
        let mpi = unsafe { InsideMpi::assume() };
        if mpi.is_finalizing() {
            self.window.serve_notes(mpi);
            self.replay_rest(mpi);
            self.report(mpi);
        }
    }
}
