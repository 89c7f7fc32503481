//! Finds the owner's stores in a fence or exposure epoch, by comparing the window with a snapshot.
//!
//! Origins hold their writes back, and announce them. The bytes are compared just before each, and copied
//! again just after. So any other change is a store.

use super::Ledger;
use super::snapshot::{Pages, Snapshot};
use crate::memory::Memory;
use crate::note::Epoch;
use crate::ranges::overlap;
use crate::report::{Party, Race, Subject};
use ferry_ffi::Assertions;
use rangemap::RangeSet;
use std::iter::once;
use std::ops::Range;

impl Ledger {
    /// For a fence, a post or a wait.
    pub fn begin_exposure(&mut self, opening: Party, assertions: Assertions, memory: &Memory) {
        (self.opening, self.has_no_put) = (Some(opening), assertions.no_put());
        self.snapshot = None;
        self.snapshot = Snapshot::take(memory.base, memory.host_stretches(), &mut self.habits);
    }

    pub(crate) fn check_no_put(&mut self, write: Party, offsets: Range<usize>) {
        let Some(opening) = self.opening.clone().filter(|_| self.has_no_put) else { return };
        self.found.push(Race::new(
            "MPI_MODE_NOPUT is false: an operation writes",
            Subject::Target { rank: self.rank, offsets },
            [opening.followed_by(", with MPI_MODE_NOPUT"), write],
            "leave the assertion out of that MPI_Win_fence or MPI_Win_post",
        ));
    }

    /// What has changed of `bytes`, but for those that an origin is writing.
    fn stores(&mut self, bytes: &RangeSet<usize>, pages: Pages) -> Vec<Range<usize>> {
        let Some(snapshot) = &mut self.snapshot else { return Vec::new() };
        let busy: RangeSet<_> =
            self.being_written.values().flat_map(RangeSet::iter).cloned().collect();
        snapshot.changes(bytes.iter().flat_map(|it| busy.gaps(it)), pages)
    }

    /// Reports the stores into `bytes` against each access of the epoch that they meet.
    pub(crate) fn find_stores(&mut self, bytes: &RangeSet<usize>) {
        let stores = self.stores(bytes, Pages::Accessed);
        let Some(opening) = &self.opening else { return };
        for (source, accessed) in self.accesses.active() {
            if let Some(offsets) = stores.iter().find_map(|store| overlap(accessed, store)) {
                let store = opening.clone().preceded_by("a store after ");
                let parties = [self.party(source.origin, source.site), store];
                self.found.push(store_race(source.access.epoch, parties, offsets));
            }
        }
    }

    /// Every operation of the epoch has been carried out.
    pub fn end_exposure(&mut self) {
        let accessed = Vec::from_iter(self.accesses.active().map(|(_, bytes)| bytes.clone()));
        accessed.iter().for_each(|bytes| self.find_stores(bytes));
        self.habits.note_accessed(&accessed);
        if let Some(order) = &mut self.order {
            order.replays.end_exposure();
        }
        self.accesses.end_exposure();
        self.accesses.tidy();
    }

    /// For a fence or post with `MPI_MODE_NOSTORE`.
    pub(crate) fn check_no_store(&mut self, call: Party) {
        let offsets = self.stores(&once(0..usize::MAX).collect(), Pages::Any).into_iter().next();
        let Some((offsets, opening)) = offsets.zip(self.opening.clone()) else { return };
        let race = Race::new(
            "MPI_MODE_NOSTORE is false: there is a store",
            Subject::Target { rank: self.rank, offsets },
            [opening.preceded_by("a store after "), call.followed_by(", with MPI_MODE_NOSTORE")],
            "leave the assertion out of that MPI_Win_fence or MPI_Win_post",
        );
        self.found.push(Race { is_store: true, ..race });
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
        is_inferred: true,
        ..Race::new("a store conflicts with an operation", subject, parties, remedy)
    }
}
