//! Order by a window's own calls. The clock goes to a ledger with the notes, and comes back in answers.
//!
//! The window's first rank keeps the clocks of its locks and barriers, as it keeps the locks.

use crate::Checked;
use crate::clock::{self, Entry};
use crate::inbox::{BODY_BYTES, ENTRIES_IN_ANSWER, LONGEST_ENTRY};
use crate::note::{Access, Channel, Kind, Note, Question};
use crate::report::{Party, Race, Subject};
use crate::tsan;
use ferry_ffi::{Flavor, InsideMpi};
use ferry_stacks::Site;

impl Checked {
    /// Brings the rank's copy of this one's clock up to date, ahead of a note about that access.
    pub(crate) fn send_clock(&self, mpi: InsideMpi, rank: usize, access: Access) {
        if self.members.is_none() {
            return;
        }
        // Held meanwhile, so that no other thread's note overtakes the changes.
        let mut versions = self.versions.lock();
        for part in clock::changes_since(versions.entry(rank).or_default())
            .chunks(BODY_BYTES / LONGEST_ENTRY)
        {
            let body = postcard::to_allocvec(part).unwrap_or_default();
            self.send(mpi, rank, Note { access, ..Note::new(Kind::Clock) }, &body);
        }
    }

    /// Precedes a note that lets other ranks follow this one.
    pub(crate) fn release_to(&self, mpi: InsideMpi, rank: usize, note: Note) {
        self.send_clock(mpi, rank, Access::default());
        self.send(mpi, rank, note, &[]);
        self.order_notes(mpi, rank);
    }

    pub(crate) fn acquire_from(&self, mpi: InsideMpi, rank: usize, question: &Question) {
        let (own, _asking) = (self.window.rank(), self.asking.lock());
        let ask = || -> Option<Vec<Entry>> {
            self.members.as_ref()?;
            if rank == own {
                return self
                    .own_ledger(mpi, |it| it.order.as_mut()?.answer(own, question, usize::MAX));
            }
            let answer =
                self.window.ask(mpi, rank, &postcard::to_allocvec(&(own, question)).ok()?)?;
            postcard::from_bytes(&answer).ok()?
        };
        loop {
            let Some(entries) = ask() else { return clock::assume_order() };
            let is_last = entries.len() != ENTRIES_IN_ANSWER;
            clock::merge(entries);
            if is_last {
                return;
            }
        }
    }

    /// Runs a barrier of all the window's ranks. Another must follow before the next of these.
    pub(crate) fn order_by<T>(&self, mpi: InsideMpi, barrier: impl FnOnce() -> T) -> T {
        clock::tick();
        self.release_to(mpi, 0, Note::new(Kind::Barrier));
        let outcome = barrier();
        self.acquire_from(mpi, 0, &Question::Releases(vec![Channel::Barrier]));
        outcome
    }

    /// Follows those ranks as far as their notes to this one have come.
    pub(crate) fn acquire_notes(&self, mpi: InsideMpi, ranks: &[usize]) {
        let ranks = ranks.iter().map(|&rank| (rank, u64::MAX));
        let news = self.own_ledger(mpi, |it| Some(it.order.as_ref()?.clocks.as_of(ranks)));
        clock::merge_or_assume(news.as_deref().map(clock::entries));
    }

    /// `call` is about to let those ranks of `MPI_COMM_WORLD` hear from this one.
    pub(crate) fn hint_at_unflushed(&self, call: &'static str, hears: &impl Fn(u32) -> bool) {
        // ThreadSanitizer sees whether the bytes are read, unless any rank may load them.
        if tsan::is_on() && self.window.flavor() != Flavor::Shared {
            return;
        }
        let Some((members, mut origin)) = self.members.as_ref().zip(self.origin.try_lock()) else {
            return;
        };
        for (&rank, ops) in &mut origin.held {
            let is_told = |_: &mut _| rank != self.window.rank() && hears(members[rank]);
            if let Some((write, _, offsets)) = ops.unflushed_write.take_if(is_told) {
                let parties = [write, Site::before(call)]
                    .map(|it| Party::new(self.window.rank(), it.locate()));
                self.inbox.add(Race {
                    is_hint: true,
                    ..Race::new(
                        "a write is not flushed when its origin synchronises with its target",
                        Subject::Target { rank, offsets },
                        parties,
                        "if the target is to read the bytes now, call MPI_Win_flush or MPI_Win_unlock between them",
                    )
                });
            }
        }
    }
}
