//! What this process remembers of its calls.

use crate::cause::{Cause, Lock, Sums};
use crate::clock;
use crate::table::{Key, Longest, Table};
use ferry_stacks::Site;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

/// Of a rank's longest waits for locks, and of its longest holds of each kind.
const INTERVALS: usize = 64;
/// Of a timeline, for all ranks together and for one.
const TIMELINE_INTERVALS: [usize; 2] = [1 << 19, 1 << 15];

/// A window, which intervals outlive.
pub struct Subject {
    /// The same on all its ranks, and different for all but long-freed others.
    pub number: u64,
    pub created_at: Site,
    /// Once it is closed.
    pub name: OnceLock<String>,
}

/// By its name, or else by where it was created.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Title {
    Name(String),
    CreatedAt(Site),
    Several,
}

/// A call, or the time for which a lock was held.
#[derive(Clone)]
pub struct Interval {
    pub site: Site,
    pub subject: Arc<Subject>,
    pub cause: Cause,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    /// When the rank that was waited for did its part.
    pub caused_at: u64,
}

/// Of one window.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line(pub Site, pub Cause);

/// Of the windows that are closed.
#[derive(PartialEq, Eq, Hash)]
pub struct TitledLine(pub Line, pub Title);

/// What advice goes by.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Host {
    pub is_oversubscribed: bool,
    pub why_device_is_idle: Option<String>,
}

pub struct Record {
    pub began: u64,
    pub host: Host,
    pub waits: Table<TitledLine>,
    pub holds: Table<TitledLine>,
    pub lock_waits: Longest<Interval>,
    /// The shared ones, which may last as long as their windows, and the exclusive ones.
    pub long_holds: [Longest<Interval>; 2],
    /// Only for a timeline.
    pub other_calls: Longest<Interval>,
}

static RECORD: Mutex<Option<Record>> = Mutex::new(None);
/// In all calls. Relaxed: it is read once they have ended.
pub static TIME: AtomicU64 = AtomicU64::new(0);

/// With a timeline, it needs the number of ranks.
pub fn start(timeline: Option<usize>) {
    let [of_all, of_one] = TIMELINE_INTERVALS;
    let calls = timeline.map_or(0, |ranks| (of_all / ranks).clamp(INTERVALS, of_one));
    let locks = || Longest::new(calls.max(INTERVALS));
    let (host, waits, holds) = Default::default();
    let (began, lock_waits, long_holds, other_calls) =
        (clock::now(), locks(), [locks(), locks()], Longest::new(calls));
    *RECORD.lock() =
        Some(Record { began, host, waits, holds, lock_waits, long_holds, other_calls });
}

pub fn is_on() -> bool {
    RECORD.lock().is_some()
}

pub fn get() -> Option<MappedMutexGuard<'static, Record>> {
    MutexGuard::try_map(RECORD.lock(), Option::as_mut).ok()
}

pub fn take() -> Option<Record> {
    RECORD.lock().take()
}

/// From 1, in the order of their first calls.
pub fn thread() -> u32 {
    // Relaxed: it only gives out numbers.
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}

impl Subject {
    pub fn title(&self) -> Title {
        let name = self.name.get().filter(|it| !it.is_empty());
        name.map_or(Title::CreatedAt(self.created_at), |it| Title::Name(it.clone()))
    }
}

impl Record {
    pub fn add_call(&mut self, length: u64, cause: Cause, call: impl FnOnce() -> Interval) {
        match cause {
            Cause::Lock(_) => self.lock_waits.add(length, call),
            _ => self.other_calls.add(length, call),
        }
    }

    pub fn add_hold(&mut self, length: u64, lock: Lock, hold: impl FnOnce() -> Interval) {
        self.long_holds[usize::from(lock.is_exclusive)].add(length, hold);
    }

    pub fn add_window(&mut self, title: &Title, [waits, holds]: [Vec<(Line, Sums)>; 2]) {
        for (lines, table) in [(waits, &mut self.waits), (holds, &mut self.holds)] {
            lines
                .into_iter()
                .for_each(|(line, sums)| table.add(TitledLine(line, title.clone()), sums));
        }
    }
}

impl Key for Line {
    fn vague(self) -> Self {
        Self(self.0, self.1.vague())
    }
}

impl Key for TitledLine {
    fn vague(self) -> Self {
        Self(self.0.vague(), Title::Several)
    }
}
