//! Survives an access to a page that a peer no longer has, which raises `SIGBUS`. So does any once the peer has died.
//!
//! The handler puts blank pages in the attachment's place, and sets a flag that the access looks at when it is over.
//! Every other signal goes to the handler that the program had.

use libc::{SIGBUS, SIGSEGV, c_int, c_void, sigaction, siginfo_t};
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

pub struct Watched {
    pub pages: Range<usize>,
    pub detach: unsafe extern "C" fn(usize) -> c_int,
    pub has_faulted: Arc<AtomicBool>,
    pub is_replaced: bool,
}

/// By their first addresses. Nothing faults under this lock, and unlike parking_lot's it never allocates.
static WATCHED: Mutex<BTreeMap<usize, Watched>> = Mutex::new(BTreeMap::new());
/// A forked child has none of the attachments, and may have other memory at their addresses.
static PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);
/// What the program had for `SIGBUS`, and for `SIGSEGV`.
static FORMER: [OnceLock<sigaction>; 2] = [const { OnceLock::new() }; 2];

fn watched() -> Option<MutexGuard<'static, BTreeMap<usize, Watched>>> {
    (*PROCESS == std::process::id()).then(|| WATCHED.lock().unwrap_or_else(PoisonError::into_inner))
}

/// # Safety
/// The pages must be an attachment, which only [`forget`] may end.
pub unsafe fn watch(attachment: Watched) {
    watched().map(|mut all| all.insert(attachment.pages.start, attachment));
    handle(SIGBUS);
}

/// Ends the attachment that begins there.
///
/// # Safety
/// Nothing may use its pages afterwards.
pub unsafe fn forget(start: usize) {
    let Some(Watched { pages, detach, is_replaced, .. }) =
        watched().and_then(|mut all| all.remove(&start))
    else {
        return;
    };
    // SAFETY: nothing uses the pages. XPMEM kills a process that unmaps an attachment in any other way.
    unsafe { if is_replaced { libc::munmap(start as _, pages.len()) } else { detach(start) } };
}

/// Whether a load from that address would raise no signal.
#[expect(clippy::disallowed_methods, reason = "it changes no mapping")]
pub fn can_load(address: usize) -> bool {
    let (wait, no_time) =
        (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the kernel only compares the word, here with an unlikely value, and reports a fault.
    let outcome = unsafe {
        libc::syscall(libc::SYS_futex, address & !3, wait, 0x5eed_f00d, &raw const no_time)
    };
    outcome == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

fn handle(signal: c_int) {
    // SAFETY: zeros are a valid action, and the handler stays loaded: the library is linked with `-z nodelete`.
    FORMER[usize::from(signal == SIGSEGV)].get_or_init(|| unsafe {
        let [mut own, mut former]: [sigaction; 2] = std::mem::zeroed();
        (own.sa_sigaction, own.sa_flags) =
            (on_signal as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        sigaction(signal, &raw const own, &raw mut former);
        former
    });
}

/// Returns whether an access to that address may be tried again.
fn replace(address: usize) -> bool {
    let Some(mut all) = watched() else { return false };
    let found = all.range_mut(..=address).next_back().map(|(_, it)| it);
    let Some(it) = found.filter(|it| it.pages.contains(&address)) else { return false };
    if !it.is_replaced {
        it.has_faulted.store(true, Relaxed);
        // Another thread may come between the two calls, and find nothing mapped.
        handle(SIGSEGV);
        let (start, access) = (it.pages.start, libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: whoever uses the pages looks at the flag afterwards. The address is only a hint to the kernel.
        it.is_replaced = unsafe {
            (it.detach)(start) == 0
                && libc::mmap(start as _, it.pages.len(), access, flags, -1, 0) as usize == start
        };
    }
    it.is_replaced
}

extern "C" fn on_signal(signal: c_int, details: &mut siginfo_t, context: *mut c_void) {
    let is_fault = details.si_code > 0;
    // SAFETY: a fault has an address.
    if is_fault && replace(unsafe { details.si_addr() } as usize) {
        return;
    }
    // Until it is known, the fault comes again.
    let Some(former) = FORMER[usize::from(signal == SIGSEGV)].get() else { return };
    let is_for_kernel = matches!(former.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
        || former.sa_flags & libc::SA_RESETHAND != 0;
    // SAFETY: the action is the program's own. Its handler ignores any arguments that it does not declare.
    unsafe {
        if is_for_kernel {
            // A fault comes again by itself.
            sigaction(signal, former, null_mut());
            _ = is_fault || libc::raise(signal) == 0;
        } else {
            let handler: extern "C" fn(c_int, &mut siginfo_t, *mut c_void) =
                std::mem::transmute(former.sa_sigaction);
            handler(signal, details, context);
        }
    }
}
