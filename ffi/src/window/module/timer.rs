//! The time that this process has spent in each kind of call, while a tool [watches](super::is_watched).

use super::is_watched;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Each one's name, its calls, and the bits of its seconds. Relaxed: each is read by itself.
pub static TIMERS: [(&str, &str, AtomicU64); 8] = [
    ("create", "creating windows", AtomicU64::new(0)),
    ("free", "MPI_Win_free", AtomicU64::new(0)),
    ("fence", "MPI_Win_fence", AtomicU64::new(0)),
    ("start", "MPI_Win_start", AtomicU64::new(0)),
    ("wait", "MPI_Win_wait and MPI_Win_test", AtomicU64::new(0)),
    ("lock", "MPI_Win_lock and MPI_Win_lock_all", AtomicU64::new(0)),
    ("flush", "flushes, unlocks and MPI_Win_complete", AtomicU64::new(0)),
    ("other", "operations and all other calls on windows", AtomicU64::new(0)),
];

/// It runs until it is dropped.
pub struct Timer(&'static AtomicU64, Instant);

impl Timer {
    /// For the entry point of that name.
    #[inline(always)]
    pub fn start(entry: &str) -> Option<Self> {
        let index = || match entry {
            "select" => 0,
            "free" => 1,
            "fence" => 2,
            "start" => 3,
            "wait" | "test" => 4,
            "lock" | "lock_all" => 5,
            "flush" | "flush_all" | "flush_local" | "flush_local_all" => 6,
            "unlock" | "unlock_all" | "complete" => 6,
            _ => 7,
        };
        is_watched().then(|| Self(&TIMERS[index()].2, Instant::now()))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let seconds = self.1.elapsed().as_secs_f64();
        _ = self.0.fetch_update(Relaxed, Relaxed, |bits| {
            Some((f64::from_bits(bits) + seconds).to_bits())
        });
    }
}
