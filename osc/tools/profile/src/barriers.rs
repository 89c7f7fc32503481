//! Finds the rank that came last to each barrier of a window: its creation, its fences and its freeing.
//!
//! All ranks leave a barrier together, so that is the one whose call was shortest. No clocks need agree for
//! this, and the barrier stays as it is. The ranks compare their calls once they have a batch.

use crate::cause::{Cause, Sums, Why};
use crate::clock;
use ferry_ffi::two_sided::CommHandle;
use ferry_stacks::Site;
use serde::{Deserialize, Serialize};

pub const BATCH: usize = 256;
/// A rank that completes fewer in a barrier keeps nobody waiting by that.
const MANY_BYTES: u64 = 64 << 10;

pub struct Barrier {
    pub site: Site,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    /// What this rank has completed in it, with no time.
    pub work: (Cause, Sums),
}

/// Of all ranks so far.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extremes {
    /// The shortest call, its rank, and its start.
    last: (u64, u32, u64),
    /// The most bytes, and their rank.
    busiest: (u64, u32),
}

/// Collective over the `members`, of which this one has the index `rank`.
pub fn compare(
    comm: CommHandle,
    tag: i32,
    members: &[u32],
    rank: usize,
    batch: &[Barrier],
) -> Vec<Extremes> {
    let own = members[rank];
    let of_own = |it: &Barrier| Extremes {
        last: (it.end - it.start, own, it.start),
        busiest: (it.work.1.bytes, own),
    };
    let (mut all, (parent, children)) =
        (Vec::from_iter(batch.iter().map(of_own)), clock::tree(rank, members.len()));
    let send = |all: &[Extremes], to: usize| {
        comm.send_bytes(&postcard::to_allocvec(all).unwrap_or_default(), members[to], tag)
    };
    let receive = |all: &mut [Extremes], from: usize| {
        let theirs: Vec<Extremes> =
            postcard::from_bytes(&comm.receive_bytes(members[from], tag)).unwrap_or_default();
        for (ours, theirs) in all.iter_mut().zip(theirs) {
            *ours = Extremes {
                last: ours.last.min(theirs.last),
                busiest: ours.busiest.max(theirs.busiest),
            };
        }
    };
    children.clone().for_each(|child| receive(&mut all, child));
    if let Some(parent) = parent {
        send(&all, parent);
        receive(&mut all, parent);
    }
    children.for_each(|child| send(&all, child));
    all
}

impl Barrier {
    /// The wait for the last rank, and then the rest, each with when it was caused. Without the other
    /// ranks' calls, it is all a wait.
    pub fn parts(&self, own: Option<u32>, extremes: Option<&Extremes>) -> [(Cause, Sums, u64); 2] {
        let length = self.end - self.start;
        let (rest, last, came_at) =
            extremes.map_or((0, None, self.end), |it| (it.last.0, Some(it.last.1), it.last.2));
        let busiest = extremes
            .map(|it| it.busiest)
            .filter(|it| it.0 >= MANY_BYTES.max(2 * self.work.1.bytes));
        let rest_cause = busiest
            .filter(|it| Some(it.1) != own)
            .map_or(self.work.0, |it| Cause::Rank(Why::MovedData, Some(it.1)));
        [
            (Cause::Rank(Why::CameLate, last), Sums::of_call(length - rest), came_at),
            (rest_cause, Sums { time: rest, calls: 1, ..self.work.1 }, self.end),
        ]
    }
}
