//! Gives large shared blocks huge pages where `malloc`'s memory would have them.
//!
//! Linux ships with those turned off for shared memory, but makes them on request. That places every
//! page, so a thread asks for each only once the program has touched all of it. Where `malloc`'s memory
//! needs `MADV_HUGEPAGE`, the thread starts only when that is [heard of](advise).
//!
//! That thread never allocates: see [`Task`]. So it uses the standard library's locks.

use super::own_arenas;
use super::segment::huge_page_policy::{POLICY, size_for};
use super::segment::mapping::collapse;
use crate::helper::Task;
use crate::memory::find_resident;
use rustix::param::page_size;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Between two looks at the candidates. It doubles while nothing is touched, and past the longest the
/// thread sleeps until there is a new candidate.
const PAUSES: Range<Duration> = Duration::from_millis(20)..Duration::from_secs(600);
/// A pause also lasts this many times as long as the last look, which grows with the candidates.
const PAUSE_PER_LOOK: u32 = 50;
/// For a page that the kernel finds busy. One that a NIC has pinned stays so.
const TRIES: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unwanted,
    Untouched,
    Touched,
    Done,
}

/// A future huge page.
#[derive(Clone, Copy)]
struct Page {
    stage: Stage,
    tries: u8,
}

struct State {
    /// The pages of each block, by the address of the first.
    blocks: BTreeMap<usize, Vec<Page>>,
    /// `None` while the thread sleeps until it is woken.
    pause: Option<Duration>,
    /// It ends once it has been taken from here.
    thread: Option<Task>,
}

static STATE: Mutex<State> =
    Mutex::new(State { blocks: BTreeMap::new(), pause: None, thread: None });
/// A forked child has no thread, and may never get the lock.
static PROCESS: OnceLock<u32> = OnceLock::new();
static CHANGED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The huge pages that fit a block. None is made once this is dropped.
pub(crate) struct HugePages(usize);

impl HugePages {
    pub fn new(block: &Range<usize>) -> Option<Self> {
        let size = size_for(block.len())?;
        let start = block.start.next_multiple_of(size);
        let count = block.end.checked_sub(start)? / size;
        PROCESS.get_or_init(std::process::id);
        let candidate = Self(start);
        let stage = if candidate.awaits_advice() { Stage::Unwanted } else { Stage::Untouched };
        let mut state = lock();
        state.blocks.insert(start, vec![Page { stage, tries: 0 }; count]);
        if stage == Stage::Untouched {
            state.look_soon();
        }
        Some(candidate)
    }

    pub fn awaits_advice(&self) -> bool {
        POLICY.as_ref().is_some_and(|policy| !policy.is_for_all)
    }
}

impl State {
    fn look_soon(&mut self) {
        if self.thread.is_none() {
            self.thread = Task::new(c"ferry-huge", 128 << 10, Box::new(watch)).ok();
        }
        if self.pause.replace(PAUSES.start) != self.pause {
            CHANGED.notify_one();
        }
    }
}

/// The program has given `MADV_HUGEPAGE` to some addresses, or else `MADV_NOHUGEPAGE`.
pub fn advise(addresses: &Range<usize>, is_wanted: bool) {
    let is_own = own_arenas::hold(addresses.start) && PROCESS.get() == Some(&std::process::id());
    let Some(size) = is_own.then(|| size_for(usize::MAX)).flatten() else { return };
    let (mut state, mut has_changed) = (lock(), false);
    for (&start, pages) in state.blocks.range_mut(..addresses.end) {
        let first = addresses.start.saturating_sub(start).div_ceil(size);
        for page in pages.iter_mut().take((addresses.end - start) / size).skip(first) {
            (page.stage, has_changed) =
                (if is_wanted { Stage::Untouched } else { Stage::Unwanted }, true);
        }
    }
    if has_changed && is_wanted {
        state.look_soon();
    }
}

impl Drop for HugePages {
    fn drop(&mut self) {
        lock().blocks.remove(&self.0);
    }
}

/// Ends the thread. The next large block starts it again.
pub fn stop() {
    let thread = lock().thread.take();
    CHANGED.notify_all();
    drop(thread);
}

fn watch() {
    let (Some(policy), mut state) = (&*POLICY, lock()) else { return };
    while state.thread.as_ref().is_some_and(Task::is_current) {
        let pause = state.pause;
        let waited = CHANGED.wait_timeout(state, pause.unwrap_or(Duration::MAX));
        let outcome;
        (state, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(pause) = pause.filter(|_| outcome.timed_out()) {
            state.pause = Some(2 * pause).filter(|longer| PAUSES.contains(longer));
            drop(state);
            let least_pause = look(policy.size);
            state = lock();
            let is_open = |it: &Page| matches!(it.stage, Stage::Untouched | Stage::Touched);
            let is_waiting = state.blocks.values().flatten().any(is_open);
            state.pause = state.pause.filter(|_| is_waiting).map(|it| it.max(least_pause));
        }
    }
}

/// Returns the least pause that is to follow.
fn look(size: usize) -> Duration {
    let (began, mut has_touched) = (Instant::now(), false);
    for_each_page(size, Stage::Untouched, |addresses, page| {
        if is_touched(&addresses) {
            (page.stage, has_touched) = (Stage::Touched, true);
        }
    });
    let least_pause = began.elapsed() * PAUSE_PER_LOOK;
    for_each_page(size, Stage::Touched, |addresses, page| {
        let is_busy = collapse(&addresses).is_err_and(|why| why.kind() == ErrorKind::WouldBlock);
        page.tries = page.tries.saturating_add(1);
        page.stage = if is_busy && page.tries < TRIES { Stage::Touched } else { Stage::Done };
    });
    if has_touched {
        lock().pause = Some(PAUSES.start);
    }
    least_pause
}

/// Visits the pages at `stage`. The lock is held for one at a time, which keeps its block from being
/// freed.
fn for_each_page(size: usize, stage: Stage, mut visit: impl FnMut(Range<usize>, &mut Page)) {
    let mut next = 0;
    loop {
        let State { blocks, thread: Some(_), .. } = &mut *lock() else { return };
        let first = blocks.range(..=next).next_back().map_or(0, |(&start, _)| start);
        let found = blocks.range_mut(first..).find_map(|(&start, pages)| {
            let passed = next.saturating_sub(start).div_ceil(size);
            let mut rest = pages.iter_mut().enumerate().skip(passed);
            rest.find(|(_, page)| page.stage == stage).map(|(at, page)| (start + at * size, page))
        });
        let Some((start, page)) = found else { return };
        visit(start..start + size, page);
        next = start + size;
    }
}

/// The last small page is mostly touched last, and asking for one is much quicker.
fn is_touched(page: &Range<usize>) -> bool {
    const AT_ONCE: usize = 512;
    let are_resident = |start: usize| {
        let found = &mut [0; AT_ONCE][..AT_ONCE.min((page.end - start) / page_size())];
        find_resident(start, found) && found.iter().all(|entry| entry & 1 != 0)
    };
    are_resident(page.end - page_size())
        && page.clone().step_by(AT_ONCE * page_size()).all(are_resident)
}
