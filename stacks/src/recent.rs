//! Knows a stack again without unwinding it, which takes microseconds.
//!
//! A call that starts from the same stack pointer, and finds the same return addresses in the same places,
//! has the same stack. Only x86-64 has each in a known place: just below its caller's stack pointer.

use rustc_hash::FxHashMap;

/// The unwinder's own frames lie within this of the pointer. Others below it are on another stack.
const OWN_FRAMES: usize = 16 << 10;
const MOST_POINTERS: usize = 1024;
const MOST_AT_POINTER: usize = 16;

/// Where each return address lies, and what it is. The innermost comes first.
#[derive(Default)]
pub struct Trail(Vec<(usize, usize)>);

impl Trail {
    pub fn push(&mut self, frame: &backtrace::Frame) {
        self.0.push((frame.sp().addr().wrapping_sub(size_of::<usize>()), frame.ip().addr()));
    }

    /// # Safety
    /// It must have been taken from this thread's present stack pointer.
    unsafe fn is_current(&self) -> bool {
        // SAFETY: the frames so far are those of the trail, so the next one's caller is on the stack too.
        self.0
            .iter()
            .all(|&(at, address)| unsafe { (at as *const usize).read_volatile() } == address)
    }
}

/// By stack pointer, the newest last.
pub struct Recent<T>(FxHashMap<usize, Vec<(Trail, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy> Recent<T> {
    /// # Safety
    /// `pointer` must be the address of a local of the one function that calls this and `add`.
    pub unsafe fn find(&self, pointer: usize) -> Option<T> {
        // SAFETY: the trails are from there.
        self.0.get(&pointer)?.iter().rev().find(|it| unsafe { it.0.is_current() }).map(|it| it.1)
    }

    /// # Safety
    /// Likewise, and the trail must have been taken in that call.
    pub unsafe fn add(&mut self, pointer: usize, mut trail: Trail, value: T) {
        trail.0.retain(|&(at, address)| {
            address != 0 && !(pointer.saturating_sub(OWN_FRAMES)..pointer).contains(&at)
        });
        // SAFETY: it has just been taken.
        if !cfg!(target_arch = "x86_64") || trail.0.is_empty() || !unsafe { trail.is_current() } {
            return;
        }
        if self.0.len() >= MOST_POINTERS {
            self.0.clear();
        }
        let trails = self.0.entry(pointer).or_default();
        trails.drain(..trails.len().saturating_sub(MOST_AT_POINTER - 1));
        trails.push((trail, value));
    }
}
