//! A lock for data that only threads inside MPI touch. It takes no locked instruction unless several
//! may be inside at once.

use crate::host::host;
use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Latch<T> {
    mutex: RawMutex,
    /// For the one thread, which comes back here through the progress engine. Relaxed: MPI has the
    /// user order the calls of different threads then.
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is exclusive, by the mutex or because one thread at a time is inside MPI.
unsafe impl<T: Send> Sync for Latch<T> {}

pub struct LatchGuard<'a, T> {
    latch: &'a Latch<T>,
    has_mutex: bool,
}

impl<T: Default> Default for Latch<T> {
    fn default() -> Self {
        Self {
            mutex: RawMutex::INIT,
            is_held: AtomicBool::new(false),
            value: UnsafeCell::default(),
        }
    }
}

/// Asked each time, since a later session may raise the level.
#[inline(always)]
pub(crate) fn is_multithreaded() -> bool {
    // SAFETY: it is a static of the host's, written only while MPI starts.
    unsafe { *host().symbols.opal_uses_threads }
}

impl<T> Latch<T> {
    #[inline(always)]
    pub fn lock(&self) -> LatchGuard<'_, T> {
        let has_mutex = is_multithreaded();
        if has_mutex {
            self.mutex.lock();
        }
        assert!(
            !self.is_held.load(Relaxed),
            "two threads are inside MPI below MPI_THREAD_MULTIPLE"
        );
        self.is_held.store(true, Relaxed);
        LatchGuard { latch: self, has_mutex }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<LatchGuard<'_, T>> {
        let has_mutex = is_multithreaded();
        let is_free = if has_mutex { self.mutex.try_lock() } else { !self.is_held.load(Relaxed) };
        is_free.then(|| {
            self.is_held.store(true, Relaxed);
            LatchGuard { latch: self, has_mutex }
        })
    }
}

impl<T> Deref for LatchGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is exclusive.
        unsafe { &*self.latch.value.get() }
    }
}

impl<T> DerefMut for LatchGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: likewise.
        unsafe { &mut *self.latch.value.get() }
    }
}

impl<T> Drop for LatchGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.latch.is_held.store(false, Relaxed);
        if self.has_mutex {
            // SAFETY: this guard locked it.
            unsafe { self.latch.mutex.unlock() };
        }
    }
}
