//! Has AddressSanitizer and valgrind report the program's accesses to some bytes.

use ferry_cabi::{Library, symbols};
use std::ffi::c_char;
use std::ops::Range;
use std::sync::LazyLock;

symbols! {
    /// Present in a program that was built with AddressSanitizer.
    Asan {
        __asan_poison_memory_region(usize, usize);
        __asan_unpoison_memory_region(usize, usize);
        __asan_set_error_report_callback(extern "C" fn(*const c_char));
        __asan_get_report_address() -> usize;
        __asan_get_report_pc() -> usize;
    }
}

static ASAN: LazyLock<Option<Asan>> =
    LazyLock::new(|| Asan::resolve(|name| ferry_cabi::find(&Library::this(), name)).ok());

/// From valgrind's `memcheck.h`.
const MAKE_MEM_NOACCESS: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_MEM_DEFINED: usize = MAKE_MEM_NOACCESS + 2;

const RUNNING_ON_VALGRIND: usize = 0x1001;

/// Whether either would report ferry's own accesses too.
pub fn watches_accesses() -> bool {
    ASAN.is_some() || tell_valgrind(RUNNING_ON_VALGRIND, &(0..0)) != 0
}

/// Whether the program may access the bytes from now on.
pub fn set_access(bytes: &Range<usize>, is_allowed: bool) {
    if let Some(it) = &*ASAN {
        let calls = [it.__asan_poison_memory_region, it.__asan_unpoison_memory_region];
        // SAFETY: it changes only the sanitizer's own record of the bytes.
        unsafe { calls[usize::from(is_allowed)](bytes.start, bytes.len()) };
    }
    tell_valgrind(if is_allowed { MAKE_MEM_DEFINED } else { MAKE_MEM_NOACCESS }, bytes);
}

/// The first bytes in which two copies differ. Either may hold padding that was never set, which
/// valgrind must not report.
pub fn first_difference(old: &[u8], new: &[u8]) -> Option<Range<usize>> {
    for copy in [old, new].map(<[u8]>::as_ptr_range) {
        tell_valgrind(MAKE_MEM_DEFINED, &(copy.start as usize..copy.end as usize));
    }
    (old != new).then_some(())?;
    let differs = |(old, new): (&u8, &u8)| old != new;
    let start = old.iter().zip(new).position(differs)?;
    Some(
        start..start + old[start..].iter().zip(&new[start..]).take_while(|&it| differs(it)).count(),
    )
}

/// Calls `callback` after each of AddressSanitizer's reports.
pub fn follow_reports(callback: extern "C" fn(*const c_char)) {
    if let Some(runtime) = ASAN.as_ref() {
        // SAFETY: the callback stays loaded: the library is linked with `-z nodelete`.
        unsafe { (runtime.__asan_set_error_report_callback)(callback) };
    }
}

/// The address that the latest report is about, and that of the instruction.
pub fn reported_access() -> Option<(usize, usize)> {
    // SAFETY: they only read the sanitizer's state.
    ASAN.as_ref()
        .map(|it| unsafe { ((it.__asan_get_report_address)(), (it.__asan_get_report_pc)()) })
}

/// A client request. Outside valgrind, its instructions do nothing, and the answer is zero.
fn tell_valgrind(request: usize, bytes: &Range<usize>) -> usize {
    let (arguments, mut answer) = ([request, bytes.start, bytes.len(), 0, 0, 0], 0);
    // SAFETY: the rotations add up to whole turns, and valgrind only reads the arguments.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(), inout("rdx") answer, out("rdi") _, options(nostack),
        );
    }
    // SAFETY: likewise.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") arguments.as_ptr(), inout("x3") answer, out("x12") _, options(nostack),
        );
    }
    answer
}
