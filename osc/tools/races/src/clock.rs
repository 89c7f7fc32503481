//! This process's vector clock: how far each rank of `MPI_COMM_WORLD` is known to have come.
//!
//! A rank ticks whenever it completes operations, or lets another rank hear from it. An operation precedes
//! another if the second's origin has heard of the tick that completed the first.
//!
//! The second half of the clock counts each rank's assumptions. A rank makes one after a call that may have
//! ordered it in a way that ferry cannot follow. Whoever hears of that forgets all that is complete.

use crate::tsan::fibers;
use parking_lot::Mutex;

/// A place in a clock, and its value.
pub type Entry = (u32, u64);

/// A tick has this many values, and a rank's own entry is the last. The others let a flag stand for some
/// of the operations that one flush completes. See `Access::completed_at`.
pub const STEP: u64 = 4;

/// It has no entries unless order is followed.
struct Clock {
    rank: usize,
    values: Vec<u64>,
    /// The version at which each has last changed. This rank's own ticks do not count.
    changes: Vec<u64>,
    version: u64,
    /// The version at which it last heard of an assumption.
    assumed_at: u64,
}

static CLOCK: Mutex<Clock> = Mutex::new(Clock::new(0, Vec::new(), Vec::new()));

impl Clock {
    const fn new(rank: usize, values: Vec<u64>, changes: Vec<u64>) -> Self {
        Self { rank, values, changes, version: 0, assumed_at: 0 }
    }

    fn raise(&mut self, place: usize, value: u64) {
        if place != self.rank && self.values.get(place).is_some_and(|&it| it < value) {
            self.version += 1;
            (self.values[place], self.changes[place]) = (value, self.version);
            if place >= self.values.len() / 2 {
                self.assumed_at = self.version;
            }
        }
    }
}

/// With no ranks, it stops.
pub fn start(rank: usize, ranks: usize) {
    *CLOCK.lock() = Clock::new(rank, vec![0; 2 * ranks], vec![0; 2 * ranks]);
    tick();
}

pub fn own_rank() -> u32 {
    CLOCK.lock().rank as u32
}

pub fn now() -> u64 {
    let clock = CLOCK.lock();
    clock.values.get(clock.rank).copied().unwrap_or(0)
}

pub fn tick() {
    advance(fibers::Pace::Seldom);
}

/// For the calls that programs make in tight loops.
pub fn tick_often() {
    advance(fibers::Pace::Often);
}

fn advance(pace: fibers::Pace) {
    let Clock { rank, values, .. } = &mut *CLOCK.lock();
    if let Some(own) = values.get_mut(*rank) {
        *own = (*own + 1) | (STEP - 1);
        fibers::note_tick(*own / STEP, pace);
    }
}

pub fn merge(entries: impl IntoIterator<Item = Entry>) {
    let mut clock = CLOCK.lock();
    entries.into_iter().for_each(|(place, value)| clock.raise(place as usize, value));
}

pub fn assume_order() {
    let mut clock = CLOCK.lock();
    let place = clock.values.len() / 2 + clock.rank;
    let count = clock.values.get(place).copied().unwrap_or(0);
    clock.raise(place, count + 1);
}

/// Without entries, it assumes that this rank has heard from all.
pub fn merge_or_assume(entries: Option<impl IntoIterator<Item = Entry>>) {
    entries.map_or_else(assume_order, merge);
}

/// It grows whenever this rank makes an assumption or hears of one.
pub fn assumptions() -> u64 {
    CLOCK.lock().assumed_at
}

pub fn known_of(rank: u32) -> u64 {
    CLOCK.lock().values.get(rank as usize).copied().unwrap_or(0)
}

/// Of [`values`].
pub fn length() -> usize {
    CLOCK.lock().values.len()
}

pub fn values() -> Vec<u64> {
    CLOCK.lock().values.clone()
}

/// What has changed since `version`, which becomes the present one. [`now`] goes with it.
pub fn changes_since(version: &mut u64) -> Vec<Entry> {
    let clock = CLOCK.lock();
    let since = std::mem::replace(version, clock.version);
    let changes = if since == clock.version { &[][..] } else { &clock.changes };
    entries(&clock.values).zip(changes).filter(|it| *it.1 > since).map(|it| it.0).collect()
}

pub fn entries(values: &[u64]) -> impl Iterator<Item = Entry> {
    (0..).zip(values.iter().copied())
}
