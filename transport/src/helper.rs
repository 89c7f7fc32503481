//! Threads that work for a process while its own threads are busy elsewhere.

use crate::{Error, Result};
use ferry_cabi::thread_sanitizer;
use nix::sys::signal::Signal::{self, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::ffi::{CStr, c_void};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Signals for a thread's own faults. If one is blocked, Linux kills the process without running the
/// handler, which would have printed a backtrace or mended the page.
const FAULTS: [Signal; 6] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS];
const STACK: usize = 2 << 20;

/// A thread that handles messages. Dropping this ends it.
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
        Ok(Self {
            _thread: Task::new(name, STACK, Box::new(work))?,
            wake: Box::new(wake),
            must_stop,
        })
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.must_stop.store(true, Relaxed);
        (self.wake)();
    }
}

/// A thread that takes none of the program's signals, but for its own faults. Dropping this waits for its end.
///
/// It is not the standard library's: all of those call `malloc`, for which glibc reserves 64 MiB each.
pub struct Task(Option<libc::pthread_t>, Box<Work>);

type Work = Box<dyn FnMut() + Send>;

// SAFETY: nothing but its own thread calls the work.
unsafe impl Sync for Task {}

impl Task {
    /// For work that would hold up a thread which serves messages. Without a thread to be had, the caller
    /// does it.
    pub fn start(name: &CStr, work: impl Fn() + Send + 'static) -> Self {
        let mut task = Self(None, Box::new(Box::new(work)));
        task.spawn(name, STACK).unwrap_or_else(|_| (task.1)());
        task
    }

    pub(crate) fn new(name: &CStr, stack: usize, work: Work) -> Result<Self> {
        let mut task = Self(None, Box::new(work));
        task.spawn(name, stack).map(|()| task)
    }

    fn spawn(&mut self, name: &CStr, stack: usize) -> Result {
        /// A panic ends the process: peers would wait for ever on a helper that had died quietly.
        extern "C" fn run(work: *mut c_void) -> *mut c_void {
            let _ignored = thread_sanitizer::ignore();
            // SAFETY: the task keeps its work, untouched, until it has joined this thread.
            unsafe { (*work.cast::<Work>())() };
            std::ptr::null_mut()
        }

        let (mut blocked, work) = (SigSet::all(), (&raw mut *self.1).cast());
        FAULTS.into_iter().for_each(|fault| blocked.remove(fault));
        // A thread inherits its creator's mask, so there is no moment at which it lacks this one.
        let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK);
        let mask = mask.map_err(Error::system("block signals"))?;
        // SAFETY: the attributes are initialised before their use, and glibc's function has that type.
        let error = unsafe {
            let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
            libc::pthread_attr_init(&mut attributes);
            // It counts the program's thread-local variables, which lie on the stack too.
            let least = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr());
            let least: Option<extern "C" fn(&libc::pthread_attr_t) -> usize> =
                std::mem::transmute(least);
            if let Some(least) = least.map(|least| least(&attributes)) {
                libc::pthread_attr_setstacksize(&mut attributes, least + stack);
            }
            let error = libc::pthread_create(&mut thread, &attributes, run, work);
            libc::pthread_attr_destroy(&mut attributes);
            self.0 = (error == 0).then_some(thread);
            self.0.map(|thread| libc::pthread_setname_np(thread, name.as_ptr()));
            error
        };
        // It fails only for a bad argument.
        _ = mask.thread_set_mask();
        self.0
            .map(drop)
            .ok_or(io::Error::from_raw_os_error(error))
            .map_err(Error::system("start a helper thread"))
    }

    pub(crate) fn is_current(&self) -> bool {
        // SAFETY: the call has no preconditions.
        self.0 == Some(unsafe { libc::pthread_self() })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        assert!(!self.is_current(), "a thread cannot wait for its own end");
        // SAFETY: the thread has been neither joined nor detached.
        self.0.map(|thread| unsafe { libc::pthread_join(thread, std::ptr::null_mut()) });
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
