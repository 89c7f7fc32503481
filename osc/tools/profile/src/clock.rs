//! Time in nanoseconds, as the job's first rank has it.

use ferry_ffi::two_sided::CommHandle;
use ferry_osc::tool::job::Topic;
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub const MICROSECOND: u64 = 1000;
pub const SECOND: u64 = 1_000_000_000;
/// The quickest counts. The first may have to connect.
const ROUND_TRIPS: usize = 8;

/// It wraps. Relaxed: stored while MPI starts.
static OFFSET: AtomicU64 = AtomicU64::new(0);

pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec as u64 * SECOND + time.tv_nsec as u64).wrapping_add(OFFSET.load(Relaxed))
}

/// The parent and the children of a rank in a binomial tree.
pub fn tree(
    rank: usize,
    ranks: usize,
) -> (Option<usize>, impl DoubleEndedIterator<Item = usize> + Clone) {
    let steps = 0..rank.trailing_zeros().min(ranks.next_power_of_two().ilog2());
    let children = steps.map(move |step| rank + (1 << step)).filter(move |&it| it < ranks);
    ((rank > 0).then(|| rank & (rank - 1)), children)
}

/// Collective. Each rank takes its parent's time, to within half a round trip.
pub fn synchronise(comm: CommHandle, rank: usize, ranks: usize) {
    let ((parent, children), tag) = (tree(rank, ranks), Topic::Job.tag("clock"));
    if let Some(parent) = parent {
        let ask = |_| {
            let asked = now();
            comm.send_bytes(&[], parent as u32, tag);
            let theirs = u64::from_ne_bytes(
                comm.receive_bytes(parent as u32, tag).try_into().unwrap_or_default(),
            );
            (asked, theirs, now())
        };
        let (asked, theirs, answered) =
            (0..ROUND_TRIPS).map(ask).min_by_key(|it| it.2 - it.0).unwrap_or_default();
        // Clocks that may agree are most likely one host's, and do.
        if !(asked..=answered).contains(&theirs) {
            OFFSET.fetch_add(theirs.wrapping_sub(asked + (answered - asked) / 2), Relaxed);
        }
    }
    for child in children.rev().flat_map(|it| [it as u32; ROUND_TRIPS]) {
        comm.receive_bytes(child, tag);
        comm.send_bytes(&now().to_ne_bytes(), child, tag);
    }
}
