//! What one rank keeps about its present fence or exposure epoch.

use super::snapshot::Snapshot;
use crate::note::Epoch;
use crate::report::{Party, Race, Subject};
use rangemap::RangeSet;
use std::ops::Range;

/// Since this rank's last fence, post or wait.
#[derive(Default)]
pub struct Exposure {
    pub opening: Option<Party>,
    no_put: bool,
    pub snapshot: Option<Snapshot>,
}

impl Exposure {
    /// The program has synchronised in another way, so that its stores may be ordered.
    pub fn forget_snapshot(&mut self) {
        self.snapshot = None;
    }

    /// `offsets` are the stretches of the window, and `base` is the address of offset zero.
    pub fn begin(&mut self, opening: Party, no_put: bool, base: usize, offsets: &[Range<usize>]) {
        let snapshot = Snapshot::take(base, offsets, self.snapshot.take());
        *self = Self { opening: Some(opening), no_put, snapshot };
    }

    /// Takes an origin's writes into the snapshot.
    pub fn accept(&mut self, written: &RangeSet<usize>) {
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.renew(written.iter().cloned());
        }
    }

    pub fn check_no_put(&self, write: Party, rank: usize, offsets: Range<usize>) -> Option<Race> {
        let opening = self.opening.clone().filter(|_| self.no_put)?;
        Some(Race::new(
            "MPI_MODE_NOPUT is false: an operation writes",
            Subject::Target { rank, offsets },
            [opening.followed_by(", with MPI_MODE_NOPUT"), write],
            "leave the assertion out of that MPI_Win_fence or MPI_Win_post",
        ))
    }
}

/// The second party is the store.
pub fn store_race(epoch: Epoch, parties: [Party; 2], offsets: Range<usize>) -> Race {
    let remedy = match epoch {
        Epoch::Fence => "call MPI_Win_fence between the store and the operation",
        Epoch::Start => "store before MPI_Win_post or after MPI_Win_wait",
        Epoch::Lock => {
            "store after the origin's MPI_Win_flush or MPI_Win_unlock, or under an exclusive MPI_Win_lock"
        }
    };
    let subject = Subject::Target { rank: parties[1].rank, offsets };
    Race {
        is_store: true,
        ..Race::new("a store conflicts with an operation", subject, parties, remedy)
    }
}
