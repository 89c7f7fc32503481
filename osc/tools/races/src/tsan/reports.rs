//! Takes the sanitizer's reports about fibers, and leaves it the others.
//!
//! It asks its `OnReport` whether to print each. A program may define that function, but a plugin comes too
//! late, so its two instructions are overwritten with a jump.

use super::{ReportCalls, Runtime};
use ferry_cabi::loader::Code;
use object::{Object, ObjectSymbol, ReadCache};
use parking_lot::Mutex;
use std::ffi::{CStr, c_void};
use std::fs::File;
use std::ops::Range;
use std::ptr::{NonNull, null};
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

pub(super) fn intercept(runtime: &Runtime) -> Result<(), &'static str> {
    const UNKNOWN: &str =
        "ferry cannot read this ThreadSanitizer's reports; is the program stripped?";
    if !cfg!(target_arch = "x86_64") {
        return Err("ferry reads ThreadSanitizer's reports only on x86-64");
    }
    // SAFETY: the runtime is never unloaded.
    let Code { path, bias, .. } =
        unsafe { Code::at(runtime.__tsan_acquire as usize) }.ok_or(UNKNOWN)?;
    let path = if path.as_os_str().is_empty() { "/proc/self/exe".as_ref() } else { path };
    let file = ReadCache::new(File::open(path).map_err(|_| UNKNOWN)?);
    let file = object::File::parse(&file).map_err(|_| UNKNOWN)?;
    let symbol =
        |name: &str| file.symbols().chain(file.dynamic_symbols()).find(|it| it.name() == Ok(name));
    let find = |name: &str| NonNull::new((bias + symbol(name)?.address() as usize) as *mut c_void);
    let calls = ReportCalls::resolve(find).map_err(|_| UNKNOWN)?;
    let function = symbol(ON_REPORT).ok_or(UNKNOWN)?;
    FINDINGS.lock().reserve(MOST_FINDINGS);
    CALLS.get_or_init(|| calls);
    // SAFETY: it is that function, and `on_report` has its signature.
    unsafe { overwrite(bias + function.address() as usize, function.size() as usize) }
        .ok_or(UNKNOWN)
}

/// # Safety
/// It must be `OnReport`, of that size, and no thread be in it.
unsafe fn overwrite(function: usize, size: usize) -> Option<()> {
    /// Compilers pad functions to this, with instructions that begin so.
    const ALIGNMENT: usize = 16;
    const PADDING: [u8; 4] = [0x0f, 0x66, 0x90, 0xcc];
    // `mov rax, on_report; jmp rax`
    let jump =
        [&[0x48, 0xb8][..], &(on_report as *const ()).addr().to_le_bytes(), &[0xff, 0xe0]].concat();
    let (code, page) = (function as *mut u8, function & !0xfff);
    // SAFETY: the jump ends within the function's padding. A longer function is the program's own.
    unsafe {
        (function % ALIGNMENT == 0 && size < jump.len() && PADDING.contains(&*code.add(size)))
            .then_some(())?;
        let protect =
            |access| libc::mprotect(page as _, 1, libc::PROT_READ | libc::PROT_EXEC | access);
        (protect(libc::PROT_WRITE) == 0).then_some(())?;
        jump.iter().enumerate().for_each(|(at, &byte)| code.add(at).write_volatile(byte));
        protect(0);
    }
    Some(())
}

/// Returns whether the sanitizer is to keep quiet. It holds its locks, so nothing here may allocate.
extern "C" fn on_report(report: *const c_void, is_suppressed: bool) -> bool {
    let Some(calls) = CALLS.get() else { return is_suppressed };
    let (mut kind, mut accesses, mut sides) = (null(), 0, [Side::default(); 2]);
    // SAFETY: the report is the sanitizer's, and every output has the room that is given.
    let is_race = unsafe {
        let mut unused = 0;
        let unused = &raw mut unused;
        (calls.__tsan_get_report_data)(
            report,
            &mut kind,
            unused,
            unused,
            &mut accesses,
            unused,
            unused,
            unused,
            unused,
            &mut 0,
            1,
        );
        for (index, side) in sides.iter_mut().enumerate().take(accesses as usize) {
            let ([mut size, mut writes, mut is_atomic], stack) = ([0; 3], side.stack.as_mut_ptr());
            (calls.__tsan_get_report_mop)(
                report,
                index,
                unused,
                &mut side.address,
                &mut size,
                &mut writes,
                &mut is_atomic,
                stack,
                DEEPEST,
            );
            (side.size, side.writes, side.is_atomic) = (size as usize, writes != 0, is_atomic != 0);
        }
        CStr::from_ptr(kind) == c"data-race"
    };
    if sides.iter().all(|it| it.operation().is_none()) {
        return is_suppressed;
    }
    let mut findings = FINDINGS.lock();
    if is_race && findings.len() < MOST_FINDINGS {
        findings.push(sides);
    }
    true
}
