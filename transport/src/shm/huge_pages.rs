//! Gives large shared blocks huge pages where `malloc`'s memory would have them.
//!
//! Linux ships with those turned off for shared memory, but makes them on request. That places every
//! page, so a thread asks for each only once the program has touched all of it.
//!
//! That thread never allocates: see [`BareThread`]. So it uses the standard library's locks.

use super::huge_page_policy::{POLICY, Policy, size_for};
use super::mapping::{collapse, for_each_advised};
use crate::helper::BareThread;
use crate::memory::find_resident;
use rustix::param::page_size;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Between two looks at the candidates. It doubles while nothing is touched.
const PAUSES: Range<Duration> = Duration::from_millis(20)..Duration::from_millis(500);
/// The first pause where only some memory wants huge pages: finding out which takes milliseconds.
const PAUSE_BEFORE_ADVICE: Duration = Duration::from_millis(200);
/// A pause also lasts this many times as long as the last look, which grows with the candidates.
const PAUSE_PER_LOOK: u32 = 50;
/// For a page that the kernel finds busy. One that a NIC has pinned stays so.
const TRIES: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Untouched,
    Touched,
    Wanted,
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
    thread: Option<BareThread>,
}

static STATE: Mutex<State> =
    Mutex::new(State { blocks: BTreeMap::new(), pause: None, thread: None });
static CHANGED: Condvar = Condvar::new();

fn first_pause(policy: &Policy) -> Duration {
    if policy.is_for_all { PAUSES.start } else { PAUSE_BEFORE_ADVICE }
}

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The huge pages that fit a block. None is made once this is dropped.
pub(super) struct Candidate(usize);

impl Candidate {
    pub fn new(block: &Range<usize>) -> Option<Self> {
        let size = size_for(block.len())?;
        let start = block.start.next_multiple_of(size);
        let count = block.end.checked_sub(start)? / size;
        let mut state = lock();
        if state.thread.is_none() {
            state.thread = Some(BareThread::start(c"ferry-huge", watch).ok()?);
        }
        state.blocks.insert(start, vec![Page { stage: Stage::Untouched, tries: 0 }; count]);
        let pause = POLICY.as_ref().map(first_pause);
        if std::mem::replace(&mut state.pause, pause) != pause {
            CHANGED.notify_one();
        }
        Some(Self(start))
    }
}

impl Drop for Candidate {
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
    while state.thread.as_ref().is_some_and(BareThread::is_current) {
        let pause = state.pause;
        let waited = CHANGED.wait_timeout(state, pause.unwrap_or(Duration::MAX));
        let outcome;
        (state, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(pause) = pause.filter(|_| outcome.timed_out()) {
            state.pause = Some((2 * pause).min(PAUSES.end));
            drop(state);
            let least_pause = look(policy);
            state = lock();
            let is_waiting = state.blocks.values().flatten().any(|it| it.stage != Stage::Done);
            state.pause = state.pause.filter(|_| is_waiting).map(|it| it.max(least_pause));
        }
    }
}

/// Returns the least pause that is to follow.
fn look(policy: &Policy) -> Duration {
    const ALL: Range<usize> = 0..usize::MAX;
    let (began, size, mut has_touched) = (Instant::now(), policy.size, false);
    for_each_page(ALL, size, Stage::Untouched, |addresses, page| {
        if is_touched(&addresses) {
            page.stage = if policy.is_for_all { Stage::Wanted } else { Stage::Touched };
            has_touched = true;
        }
    });
    if has_touched && !policy.is_for_all {
        let want = |_, page: &mut Page| page.stage = Stage::Wanted;
        for_each_advised(|advised| for_each_page(advised, size, Stage::Touched, want));
        for_each_page(ALL, size, Stage::Touched, |_, page| page.stage = Stage::Done);
    }
    let least_pause = began.elapsed() * PAUSE_PER_LOOK;
    for_each_page(ALL, size, Stage::Wanted, |addresses, page| {
        let is_busy = collapse(&addresses).is_err_and(|why| why.kind() == ErrorKind::WouldBlock);
        page.tries += 1;
        page.stage = if is_busy && page.tries < TRIES { Stage::Wanted } else { Stage::Done };
    });
    if has_touched {
        lock().pause = Some(first_pause(policy));
    }
    least_pause
}

/// Visits the pages at `stage` that begin in `within`. The lock is held for one at a time, which
/// keeps its block from being freed.
fn for_each_page(
    mut within: Range<usize>,
    size: usize,
    stage: Stage,
    mut visit: impl FnMut(Range<usize>, &mut Page),
) {
    loop {
        let State { blocks, thread: Some(_), .. } = &mut *lock() else { return };
        let first = blocks.range(..=within.start).next_back().map_or(0, |(&start, _)| start);
        let found = blocks.range_mut(first..).find_map(|(&start, pages)| {
            let passed = within.start.saturating_sub(start).div_ceil(size);
            let mut rest = pages.iter_mut().enumerate().skip(passed);
            rest.find(|(_, page)| page.stage == stage).map(|(at, page)| (start + at * size, page))
        });
        let Some((start, page)) = found.filter(|(start, _)| *start < within.end) else { return };
        visit(start..start + size, page);
        within.start = start + size;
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
