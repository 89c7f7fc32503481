//! Threads that work for a process while its own threads are busy elsewhere.

use crate::{Error, Result};
use ferry_cabi::thread_sanitizer;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::ffi::{CStr, c_void};
use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

/// Signals for a thread's own faults. If one is blocked, Linux kills the process without running the
/// handler, which would have printed a backtrace or mended the page.
const FAULTS: [Signal; 6] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGTRAP,
    Signal::SIGSYS,
];

/// A thread that takes none of the program's signals, but for its own faults. Dropping this ends it.
pub struct Helper {
    /// Relaxed: `wake` orders it.
    must_stop: Arc<AtomicBool>,
    wake: Box<dyn Fn() + Send + Sync>,
    _thread: Task,
}

impl Helper {
    /// Repeats `round`, which is told how to ask whether it must stop. `wake` must end its sleep.
    pub(crate) fn start(
        name: &CStr,
        wake: impl Fn() + Send + Sync + 'static,
        mut round: impl FnMut(&dyn Fn() -> bool) + Send + 'static,
    ) -> Result<Self> {
        let must_stop = Arc::<AtomicBool>::default();
        let flag = must_stop.clone();
        let work = move || {
            ask_for_short_slices();
            while !flag.load(Relaxed) {
                round(&|| flag.load(Relaxed));
            }
        };
        Ok(Self { _thread: Task(Some(spawn(name, work)?)), wake: Box::new(wake), must_stop })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.must_stop.store(true, Relaxed);
        (self.wake)();
    }
}

/// Work that would hold up a thread which serves messages. Dropping this waits for its end.
pub struct Task(Option<JoinHandle<()>>);

impl Task {
    /// Without a thread to be had, the caller does the work.
    pub fn start(name: &CStr, work: impl Fn() + Send + Sync + 'static) -> Self {
        let work = Arc::new(work);
        let on_thread = work.clone();
        Self(spawn(name, move || on_thread()).inspect_err(|_| work()).ok())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        // It aborts rather than panics, so there is no outcome to look at.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

fn spawn(name: &CStr, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let run = move || {
        let _ignored = thread_sanitizer::ignore();
        // Peers would wait for ever on a helper that had died quietly.
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    let thread = start_without_signals(|| Builder::new().spawn(run))?;
    // `Builder::name` would take effect only once the thread has run.
    // SAFETY: the thread has been neither joined nor detached.
    unsafe { libc::pthread_setname_np(thread.as_pthread_t(), name.as_ptr()) };
    Ok(thread)
}

fn start_without_signals<T>(start: impl FnOnce() -> io::Result<T>) -> Result<T> {
    let mut blocked = SigSet::all();
    FAULTS.into_iter().for_each(|fault| blocked.remove(fault));
    // A thread inherits its creator's mask, so there is no moment at which it lacks this one.
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let mask = mask.map_err(Error::system("block signals"))?;
    let thread = start();
    mask.thread_set_mask().map_err(Error::system("unblock signals"))?;
    thread.map_err(Error::system("start a helper thread"))
}

/// A thread that costs little address space. glibc reserves 64 MiB for each thread that calls `malloc`
/// or `free`, as the standard library's all do. Dropping this waits for its end.
pub struct BareThread(libc::pthread_t);

impl BareThread {
    const STACK: usize = 128 << 10;

    pub(crate) fn start(name: &CStr, work: fn()) -> Result<Self> {
        extern "C" fn run(work: *mut c_void) -> *mut c_void {
            let _ignored = thread_sanitizer::ignore();
            // SAFETY: `start` has made the pointer from such a function.
            unsafe { std::mem::transmute::<*mut c_void, fn()>(work)() };
            std::ptr::null_mut()
        }
        // SAFETY: the attributes are initialised before their use, and glibc's function has that type.
        start_without_signals(|| unsafe {
            let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
            libc::pthread_attr_init(&mut attributes);
            // It counts the program's thread-local variables, which lie on the stack too.
            let least: Option<extern "C" fn(&libc::pthread_attr_t) -> usize> = std::mem::transmute(
                libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr()),
            );
            if let Some(least) = least.map(|least| least(&attributes)) {
                libc::pthread_attr_setstacksize(&mut attributes, least + Self::STACK);
            }
            let error = libc::pthread_create(&mut thread, &attributes, run, work as *mut c_void);
            libc::pthread_attr_destroy(&mut attributes);
            if error != 0 {
                return Err(io::Error::from_raw_os_error(error));
            }
            libc::pthread_setname_np(thread, name.as_ptr());
            Ok(Self(thread))
        })
    }

    pub(crate) fn is_current(&self) -> bool {
        // SAFETY: the call has no preconditions.
        self.0 == unsafe { libc::pthread_self() }
    }
}

impl Drop for BareThread {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(self.0, std::ptr::null_mut()) };
    }
}

/// Since Linux 6.12 a waking thread with a shorter slice preempts the one that is computing on its
/// core, where it would otherwise wait for milliseconds. Older kernels ignore the request.
#[expect(clippy::disallowed_methods, reason = "libc has no wrapper, and no mapping changes")]
fn ask_for_short_slices() {
    const SLICE: Duration = Duration::from_micros(100);
    // SAFETY: zeros are a valid `sched_attr`, and both calls stay within its stated size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes) as u32;
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// How long a woken helper goes on polling, which spares a stream of messages a wake-up each.
///
/// The program may be inside MPI and kept from polling only by the helper, which shares its core.
/// So the helper spins briefly at first, and for longer while the program does not use the breaks to poll.
pub(crate) struct SpinPolicy {
    /// The longest wait for the next message.
    linger: Duration,
    length: Duration,
    last_ended: Instant,
}

impl SpinPolicy {
    pub fn new(linger: Duration) -> Self {
        Self { linger, length: Duration::ZERO, last_ended: Instant::now() }
    }

    /// Calls `serve`, which says how many messages it found, once or for as long as is worthwhile.
    /// `is_alone` says whether the program has kept from polling since before the helper slept.
    pub fn work(&mut self, is_alone: impl Fn() -> bool, mut serve: impl FnMut() -> usize) {
        let began = Instant::now();
        let is_stream = is_alone() && began - self.last_ended < 10 * self.linger;
        self.length = if is_stream {
            (2 * self.length).clamp(self.linger, 25 * self.linger)
        } else {
            Duration::ZERO
        };
        let mut last_message = began;
        loop {
            let served = serve();
            self.last_ended = Instant::now();
            if served > 0 {
                last_message = self.last_ended;
            }
            if !is_alone()
                || self.last_ended - last_message >= self.linger
                || self.last_ended - began >= self.length
            {
                return;
            }
        }
    }
}
