//! The bytes that this rank has moved to or from each other one, over time. Only a timeline needs them.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// For all ranks together, and for one. Past that, every other is dropped.
const MOST_SAMPLES: [usize; 2] = [1 << 19, 1 << 12];
const FIRST_INTERVAL: u64 = 100 * crate::clock::MICROSECOND;

/// The totals for one rank, at a time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    pub time: u64,
    pub rank: u32,
    pub operations: u64,
    pub bytes: u64,
}

struct Samples {
    list: Vec<Sample>,
    /// The operations for each rank at its last sample.
    sampled: Vec<u64>,
    interval: u64,
}

/// Operations and bytes, by rank. Relaxed, here and below: each is read by itself.
static TOTALS: OnceLock<Vec<[AtomicU64; 2]>> = OnceLock::new();
static NEXT_SAMPLE: AtomicU64 = AtomicU64::new(u64::MAX);
static SAMPLES: Mutex<Samples> =
    Mutex::new(Samples { list: Vec::new(), sampled: Vec::new(), interval: FIRST_INTERVAL });

pub fn start(ranks: usize) {
    TOTALS.get_or_init(|| (0..ranks).map(|_| Default::default()).collect());
    SAMPLES.lock().sampled = vec![0; ranks];
    NEXT_SAMPLE.store(0, Relaxed);
}

#[inline(always)]
pub fn add(rank: impl FnOnce() -> Option<u32>, bytes: usize) {
    if let Some([operations, total]) = TOTALS.get().and_then(|all| all.get(rank()? as usize)) {
        operations.fetch_add(1, Relaxed);
        total.fetch_add(bytes as u64, Relaxed);
    }
}

pub fn sample(now: u64) {
    if now >= NEXT_SAMPLE.load(Relaxed) {
        SAMPLES.lock().add(now);
    }
}

/// The last for each rank has its totals.
pub fn take(now: u64) -> Vec<Sample> {
    let mut samples = SAMPLES.lock();
    samples.add(now);
    NEXT_SAMPLE.store(u64::MAX, Relaxed);
    std::mem::take(&mut samples.list)
}

impl Samples {
    fn add(&mut self, time: u64) {
        let (Some(totals), [of_all, of_one]) = (TOTALS.get(), MOST_SAMPLES) else { return };
        for (rank, (totals, sampled)) in (0..).zip(totals.iter().zip(&mut self.sampled)) {
            let [operations, bytes] = totals.each_ref().map(|it| it.load(Relaxed));
            if std::mem::replace(sampled, operations) != operations {
                self.list.push(Sample { time, rank, operations, bytes });
            }
        }
        if self.list.len() > (of_all / totals.len()).min(of_one).max(2 * totals.len()) {
            // From the end, so that each rank's last stays.
            let mut is_kept = vec![false; totals.len()];
            self.list.reverse();
            self.list.retain(|it| {
                is_kept[it.rank as usize] ^= true;
                is_kept[it.rank as usize]
            });
            self.list.reverse();
            self.interval = self.interval.saturating_mul(2);
        }
        NEXT_SAMPLE.store(time.saturating_add(self.interval), Relaxed);
    }
}
