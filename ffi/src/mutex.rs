//! A lock for data that only threads inside MPI touch. It takes no locked instruction unless several
//! may be inside at once.

use crate::InsideMpi;
use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct MpiMutex<T> {
    mutex: RawMutex,
    /// Stops a lone thread that comes back here through the progress engine. Relaxed: without the
    /// mutex, MPI has the user order the calls of different threads.
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: a guard is exclusive, by the mutex or because one thread at a time is inside MPI.
unsafe impl<T: Send> Sync for MpiMutex<T> {}

pub struct MpiMutexGuard<'a, T> {
    owner: &'a MpiMutex<T>,
    pub mpi: InsideMpi<'a>,
    has_mutex: bool,
}

impl<T: Default> Default for MpiMutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> MpiMutex<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: RawMutex::INIT, is_held: AtomicBool::new(false), value: value.into() }
    }

    #[inline(always)]
    pub fn lock<'a>(&'a self, mpi: InsideMpi<'a>) -> MpiMutexGuard<'a, T> {
        let has_mutex = mpi.is_multithreaded();
        if has_mutex {
            self.mutex.lock();
        }
        let is_held = self.is_held.load(Relaxed);
        assert!(!is_held, "two threads are inside MPI below MPI_THREAD_MULTIPLE");
        self.is_held.store(true, Relaxed);
        MpiMutexGuard { owner: self, mpi, has_mutex }
    }

    pub fn try_lock<'a>(&'a self, mpi: InsideMpi<'a>) -> Option<MpiMutexGuard<'a, T>> {
        let has_mutex = mpi.is_multithreaded();
        let is_free = if has_mutex { self.mutex.try_lock() } else { !self.is_held.load(Relaxed) };
        is_free.then(|| {
            self.is_held.store(true, Relaxed);
            MpiMutexGuard { owner: self, mpi, has_mutex }
        })
    }
}

impl<T> Deref for MpiMutexGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is exclusive.
        unsafe { &*self.owner.value.get() }
    }
}

impl<T> DerefMut for MpiMutexGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: likewise.
        unsafe { &mut *self.owner.value.get() }
    }
}

impl<T> Drop for MpiMutexGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.owner.is_held.store(false, Relaxed);
        if self.has_mutex {
            // SAFETY: this guard locked it.
            unsafe { self.owner.mutex.unlock() };
        }
    }
}
