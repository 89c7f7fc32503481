//! The sanitizer's fibers that make operations' accesses.
//!
//! A new fiber follows all that its maker has done, so they are made as MPI starts, and used again. A fiber
//! never forgets, so that can only hide a race, and never makes one up.

use super::{Marker, Runtime, acquire, address, is_on, release};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// Each takes GCC 12's runtime 50 ms to make.
const FOR_TARGETS: usize = 6;
const FOR_BUFFERS: usize = 8;
/// Of the ticks of each pace, and of the operations on buffers.
const REMEMBERED: usize = 2048;
/// The switch itself orders nothing.
const NO_SYNC: u32 = 1;

static ADDRESSES: [Marker; 3 * REMEMBERED] = [const { Marker::new(0) }; 3 * REMEMBERED];
static TICKED: Marker = Marker::new(0);
/// All operations that this process knows to be complete.
static COMPLETED: Marker = Marker::new(0);

/// Ticks of one pace do not push the other's out.
#[derive(Clone, Copy)]
pub enum Pace {
    Seldom,
    Often,
}

/// One access, which the sanitizer's reports will give as made by the instruction at `tag`.
pub struct Access<'a> {
    pub blocks: &'a [Range<usize>],
    pub writes: bool,
    pub tag: usize,
}

struct Fibers {
    runtime: &'static Runtime,
    /// It gathers all threads' ticks.
    of_clock: usize,
    /// Each with the last tick that it follows.
    for_targets: [(usize, u64); FOR_TARGETS],
    for_buffers: [usize; FOR_BUFFERS],
    operations: usize,
    /// The address that stands for each tick that is remembered.
    ticks: BTreeMap<u64, usize>,
    by_pace: [VecDeque<u64>; 2],
}

static FIBERS: Mutex<Option<Fibers>> = Mutex::new(None);

fn with_fibers<T>(work: impl FnOnce(&mut Fibers) -> T) -> Option<T> {
    is_on().then(|| FIBERS.lock().as_mut().map(work))?
}

pub(super) fn start(runtime: &'static Runtime) {
    // SAFETY: it takes no flags.
    let new = |_| unsafe { (runtime.__tsan_create_fiber)(0) };
    let (operations, ticks, by_pace) = Default::default();
    let (for_targets, for_buffers) =
        (std::array::from_fn(|it| (new(it), 0)), std::array::from_fn(new));
    *FIBERS.lock() = Some(Fibers {
        runtime,
        of_clock: new(0),
        for_targets,
        for_buffers,
        operations,
        ticks,
        by_pace,
    });
}

/// The sanitizer would wait a second for them as the program ends.
pub(super) fn stop() {
    if let Some(Fibers { runtime, of_clock, for_targets, for_buffers, .. }) = FIBERS.lock().take() {
        for fiber in for_targets.map(|it| it.0).into_iter().chain(for_buffers).chain([of_clock]) {
            // SAFETY: no thread is on it, since that takes the lock.
            unsafe { (runtime.__tsan_destroy_fiber)(fiber) };
        }
    }
}

/// This thread's accesses so far precede that tick.
pub fn note_tick(tick: u64, pace: Pace) {
    with_fibers(|fibers| {
        let recent = &mut fibers.by_pace[pace as usize];
        let oldest =
            (recent.len() == REMEMBERED).then(|| fibers.ticks.remove(&recent.pop_front()?));
        let at = oldest
            .flatten()
            .unwrap_or_else(|| address(&ADDRESSES[pace as usize * REMEMBERED + recent.len()]));
        recent.push_back(tick);
        fibers.ticks.insert(tick, at);
        release(address(&TICKED));
        fibers.run(fibers.of_clock, NO_SYNC, || (acquire(address(&TICKED)), release(at)));
    });
}

/// Makes an access that has followed that tick, and is now complete. Returns whether it has followed no more.
pub fn access_target(tick: u64, access: &Access) -> bool {
    let make = |fibers: &mut Fibers| {
        let (&start, &at) = fibers.ticks.range(tick..).next()?;
        // The latest that is early enough, or else the earliest.
        let fit = |known: u64| (known > start, known.abs_diff(start));
        let (fiber, known) = fibers.for_targets.iter_mut().min_by_key(|it| fit(it.1))?;
        *known = start.max(*known);
        let (fiber, known) = (*fiber, *known);
        fibers.run(fiber, NO_SYNC, || {
            acquire(at);
            // Or the sanitizer would spend its time on races between operations.
            fibers
                .for_targets
                .iter()
                .filter(|it| it.1 <= known)
                .for_each(|it| acquire(address(it)));
            fibers.access(access);
            fibers
                .for_targets
                .iter()
                .filter(|it| it.0 == fiber)
                .for_each(|it| release(address(it)));
            release(address(&COMPLETED));
        });
        Some(known == tick)
    };
    with_fibers(make).flatten().unwrap_or(false)
}

/// An operation's accesses to its buffers, until [`InFlight::complete`].
pub struct InFlight(usize);

/// Makes accesses that follow what this thread has done.
pub fn access_buffers(accesses: &[Access]) -> Option<InFlight> {
    with_fibers(|fibers| {
        fibers.operations += 1;
        let at = address(&ADDRESSES[2 * REMEMBERED + fibers.operations % REMEMBERED]);
        fibers.run(fibers.for_buffers[fibers.operations % FOR_BUFFERS], 0, || {
            accesses.iter().for_each(|it| fibers.access(it));
            release(at);
        });
        InFlight(at)
    })
}

impl InFlight {
    pub fn complete(self) {
        acquire(self.0);
        release(address(&COMPLETED));
    }
}

/// Another thread's call may have completed what this one's would have.
pub fn acquire_completed() {
    if is_on() {
        acquire(address(&COMPLETED));
    }
}

impl Fibers {
    /// `work` must not call the C library, whose accesses would count as the fiber's.
    fn run<T>(&self, fiber: usize, flags: u32, work: impl FnOnce() -> T) {
        // SAFETY: the lock keeps other threads off the fiber. No stack changes, only the sanitizer's record.
        unsafe {
            let thread = (self.runtime.__tsan_get_current_fiber)();
            (self.runtime.__tsan_switch_to_fiber)(fiber, flags);
            work();
            (self.runtime.__tsan_switch_to_fiber)(thread, NO_SYNC);
        }
    }

    fn access(&self, &Access { blocks, writes, tag }: &Access) {
        let Runtime { __tsan_read_range_pc: read, __tsan_write_range_pc: write, .. } =
            *self.runtime;
        for block in blocks {
            // SAFETY: it touches only the sanitizer's record of the bytes, which are or were the program's.
            unsafe { (if writes { write } else { read })(block.start, block.len(), tag) };
        }
    }
}
