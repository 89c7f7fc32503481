//! Takes the sanitizer's reports about fibers, and leaves it the others.
//!
//! It asks its `OnReport` whether to print each. A program may define that function, but a plugin comes too
//! late, so its two instructions are overwritten with a jump.

use super::symbols::Symbols;
use super::{ReportCalls, Runtime};
use ferry_cabi::loader::Code;
use ferry_osc::tool::is_open_mpi;
use parking_lot::Mutex;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::null;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;

const ON_REPORT: &str = "_ZN6__tsan8OnReportEPKNS_10ReportDescEb";
/// Of sites whose operations are told apart.
const MOST_TAGS: usize = 1 << 16;
/// Between two of the program's calls.
const MOST_FINDINGS: usize = 256;
const DEEPEST: usize = 24;

/// One side of a race.
#[derive(Clone, Copy, Default)]
pub struct Side {
    address: usize,
    size: usize,
    pub writes: bool,
    pub is_atomic: bool,
    /// Return addresses, and then zeros.
    pub stack: [usize; DEEPEST],
}

/// Their addresses stand for instructions. They are never touched, and so take no memory.
static TAGS: [AtomicU8; MOST_TAGS] = [const { AtomicU8::new(0) }; MOST_TAGS];
static CALLS: OnceLock<ReportCalls> = OnceLock::new();
/// It has all its room from the start, since a report may not allocate.
static FINDINGS: Mutex<Vec<[Side; 2]>> = Mutex::new(Vec::new());

/// For `fibers::Access`.
pub fn tag_of(number: usize) -> Option<usize> {
    TAGS.get(number).map(super::address)
}

impl Side {
    /// The number of its tag, if a fiber has made it.
    pub fn operation(&self) -> Option<usize> {
        self.stack[0].checked_sub(tag_of(0)?).filter(|&it| it < MOST_TAGS)
    }

    pub fn bytes(&self) -> Range<usize> {
        self.address..self.address + self.size.max(1)
    }
}

pub fn take_finding() -> Option<[Side; 2]> {
    FINDINGS.lock().pop()
}

pub(super) fn start(runtime: &Runtime) -> Result<(), &'static str> {
    if !cfg!(target_arch = "x86_64") {
        return Err("ferry reads ThreadSanitizer's reports only on x86-64");
    }
    if CALLS.get().is_some() {
        // With sessions, MPI may start again.
        return Ok(());
    }
    let intercept = || {
        let symbols = Symbols::read(runtime)?;
        let calls = ReportCalls::resolve(|name| symbols.find(name)).ok()?;
        CALLS.get_or_init(|| calls);
        FINDINGS.lock().reserve(MOST_FINDINGS);
        // SAFETY: `on_report` has that function's signature, and no report is made while MPI starts.
        unsafe { symbols.overwrite(ON_REPORT, (on_report as *const ()).addr()) }
    };
    intercept().ok_or("ferry cannot read this ThreadSanitizer's reports; is the program stripped?")
}

/// Returns whether the sanitizer is to keep quiet. It holds its locks, so nothing here may allocate.
extern "C" fn on_report(report: *const c_void, is_suppressed: bool) -> bool {
    let Some(calls) = CALLS.get() else { return is_suppressed };
    // SAFETY: the sanitizer keeps its report until this returns.
    let report = unsafe { Report::read(calls, report) };
    if report.kind == c"lock-order-inversion" {
        return is_suppressed || report.has_only_locks_of_open_mpi();
    }
    let sides = [0, 1].map(|index| report.side(index));
    if sides.iter().all(|it| it.operation().is_none()) {
        return is_suppressed;
    }
    let mut findings = FINDINGS.lock();
    if report.kind == c"data-race" && findings.len() < MOST_FINDINGS {
        findings.push(sides);
    }
    true
}

/// One of the sanitizer's.
struct Report<'a> {
    calls: &'a ReportCalls,
    handle: *const c_void,
    kind: &'a CStr,
    /// How many it has of each.
    stacks: usize,
    accesses: usize,
}

impl<'a> Report<'a> {
    /// # Safety
    /// The handle must be a report's, for as long as the result lives.
    unsafe fn read(calls: &'a ReportCalls, handle: *const c_void) -> Self {
        let (mut kind, [mut stacks, mut accesses, mut unused]) = (null(), [0; 3]);
        let (get, unused) = (calls.__tsan_get_report_data, &raw mut unused);
        // SAFETY: every output has the room that is given, and the kind is a constant string.
        let kind = unsafe {
            get(
                handle,
                &mut kind,
                unused,
                &mut stacks,
                &mut accesses,
                unused,
                unused,
                unused,
                unused,
                &mut 0,
                1,
            );
            CStr::from_ptr(kind)
        };
        Self { calls, handle, kind, stacks: stacks as usize, accesses: accesses as usize }
    }

    /// It is empty if the report has fewer accesses.
    fn side(&self, index: usize) -> Side {
        let (mut side, [mut size, mut writes, mut is_atomic]) = (Side::default(), [0; 3]);
        if index < self.accesses {
            let (get, stack) = (self.calls.__tsan_get_report_mop, side.stack.as_mut_ptr());
            // SAFETY: the report has that access, and every output has the room that is given.
            unsafe {
                get(
                    self.handle,
                    index,
                    &mut 0,
                    &mut side.address,
                    &mut size,
                    &mut writes,
                    &mut is_atomic,
                    stack,
                    DEEPEST,
                )
            };
        }
        Side { size: size as usize, writes: writes != 0, is_atomic: is_atomic != 0, ..side }
    }

    /// btl/tcp takes two locks in both orders as MPI starts. That would fail every threaded program, which
    /// can do nothing about it.
    fn has_only_locks_of_open_mpi(&self) -> bool {
        (0..self.stacks).all(|index| {
            // The first frame is the sanitizer's own `pthread_mutex_lock`.
            let mut frames = [0; 2];
            // SAFETY: the report has that stack, and the frames have that room. The path is not kept.
            unsafe {
                (self.calls.__tsan_get_report_stack)(
                    self.handle,
                    index,
                    frames.as_mut_ptr(),
                    frames.len(),
                );
                Code::at(frames[1]).is_some_and(|it| is_open_mpi(it.path))
            }
        })
    }
}
