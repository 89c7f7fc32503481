//! What one rank of a window knows of the accesses to it, from its origins' notes.
//!
//! It relies on one order: if a note is sent before another rank hears from its sender, it is served
//! before that rank's notes. See `inbox`.

pub mod accesses;
pub mod assertions;
pub mod order;
pub mod snapshot;
pub mod stores;
pub mod watches;

use crate::note::{Channel, Epoch, Kind, Note};
use crate::report::{Party, Race, Report, Subject};
use accesses::{Accesses, Accessor, Conflict};
use assertions::{Locks, Matches, SyncCall};
use ferry_osc::tool::{EncodedRuns, ReadWindow, Run};
use ferry_stacks::CodeLocation;
use ferry_stacks::Site;
use order::Order;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;
use snapshot::{Habits, Pages, Snapshot};
use std::ops::Range;
use std::sync::Arc;
use stores::store_race;
use watches::Watches;

#[derive(Default)]
pub struct Ledger {
    pub(crate) rank: usize,
    /// By rank and site.
    locations: FxHashMap<(usize, Site), Arc<CodeLocation>>,
    pub(crate) accesses: Accesses,
    /// Unless the order of the window's ranks is not followed.
    pub order: Option<Order>,
    /// The bytes that each origin may be writing at this moment.
    pub(crate) being_written: FxHashMap<usize, RangeSet<usize>>,
    /// This rank's last fence, post or wait.
    opening: Option<Party>,
    has_no_put: bool,
    /// Of the window since then. It goes once the program has synchronised in another way, which may order
    /// its stores.
    pub snapshot: Option<Snapshot>,
    habits: Habits,
    /// Whether an access has gone unrecorded, so that a change need not be a store.
    is_incomplete: bool,
    watches: Watches,
    locks: Locks,
    pub(crate) matches: Matches,
    pub(crate) previous_ranks_fence: Option<SyncCall>,
    /// Until the caller takes them.
    pub(crate) found: Vec<Race>,
}

impl Ledger {
    pub fn new(rank: usize, members: Option<Arc<[u32]>>) -> Self {
        Self { rank, order: members.map(|it| Order::new(rank, it)), ..Self::default() }
    }

    /// Once `change` finds no room, order is no longer followed.
    fn change_order(&mut self, change: impl FnOnce(&mut Order) -> Option<()>) {
        self.order.take_if(|order| change(order).is_none());
    }

    pub fn party(&self, rank: usize, site: Site) -> Party {
        Party::new(rank, self.locations.get(&(rank, site)).cloned().unwrap_or_default())
    }

    pub fn serve(&mut self, note: Note, body: &[u8], read: ReadWindow) {
        let Note { kind, sender, site, modes, access, number, tick } = note;
        let entries = (kind == Kind::Clock).then(|| postcard::from_bytes::<Vec<_>>(body).ok());
        self.change_order(|it| it.hear(sender, tick, &entries.flatten().unwrap_or_default()));
        let runs = EncodedRuns::new(body).filter(|run| run.length > 0 && run.span().is_some());
        let blocks = runs.flat_map(Run::blocks);
        let call = || SyncCall { party: self.party(sender, site), modes };
        match kind {
            Kind::CodeLocation => {
                let place = postcard::from_bytes::<CodeLocation>(body).unwrap_or_default();
                self.locations.insert((sender, site), place.into());
            }
            Kind::Clock | Kind::Signal => {}
            Kind::Access => self.add(note, blocks),
            Kind::Watch => {
                self.add(note, blocks);
                self.watches.add(sender, site, body, read);
            }
            Kind::Compare => {
                for (site, offsets) in self.watches.compare(sender, read) {
                    self.explain_change(sender, site, offsets);
                }
            }
            Kind::Write => {
                let bytes = RangeSet::from_iter(blocks);
                if let Some((order, first)) = self.order.as_mut().zip(bytes.first()) {
                    let source = Accessor::new(sender, site, access, first);
                    order.write(
                        &Accessor { start: order.start_of(sender), ..source },
                        &bytes,
                        tick,
                    );
                }
                self.begin_writing(note, bytes);
            }
            Kind::Fetch => {
                let completed =
                    blocks.flat_map(|it| self.accesses.complete_fetch(sender, access, &it));
                let completed = Vec::from_iter(completed);
                if let Some(order) = &mut self.order {
                    order.complete(&completed, tick);
                }
            }
            Kind::Complete => {
                let completed = self.accesses.complete(sender);
                let writes = || completed.iter().filter(|it| it.0.access.writes);
                if let Some(order) = &mut self.order {
                    order.complete(&completed, tick);
                    writes().for_each(|(source, bytes)| order.write(source, bytes, tick));
                }
                self.begin_writing(note, writes().flat_map(|it| it.1.iter().cloned()).collect());
            }
            Kind::Written => {
                let written = self.being_written.remove(&sender).unwrap_or_default();
                if let Some(snapshot) = &mut self.snapshot {
                    snapshot.renew(written.iter().cloned());
                }
            }
            Kind::Changed => blocks.for_each(|it| self.explain_change(sender, site, it)),
            Kind::Report | Kind::Hint => {
                let text = String::from_utf8_lossy(body).into();
                Report { key: number, text, is_hint: kind == Kind::Hint }.print()
            }
            Kind::Barrier => self.change_order(|it| it.clocks.release(sender, Channel::Barrier)),
            Kind::SharedLock | Kind::ExclusiveLock => {
                self.found.extend(self.locks.lock(call(), number, kind == Kind::ExclusiveLock));
            }
            Kind::Unlock => {
                for channel in
                    Channel::released_by_unlock(number, self.locks.is_exclusive(sender, number))
                {
                    self.change_order(|it| it.clocks.release(sender, channel));
                }
                self.found.extend(self.locks.unlock(sender, number, access.is_atomic));
            }
            Kind::Start => self.found.extend(self.matches.start(call())),
            Kind::Fence => self.previous_ranks_fence = Some(call()),
        }
        self.accesses.tidy();
    }

    fn add(&mut self, note: Note, blocks: impl Iterator<Item = Range<usize>>) {
        let Note { sender, site, access, .. } = note;
        // One for each earlier source, however many blocks meet it.
        let mut conflicts = Vec::<(Accessor, Conflict, Range<usize>)>::new();
        let (mut first_block, start) =
            (None, self.order.as_ref().map_or(0, |it| it.start_of(sender)));
        for block in blocks {
            first_block.get_or_insert(block.clone());
            let mut writers = self.being_written.iter();
            let is_disturbed = writers.any(|(&origin, it)| origin != sender && it.overlaps(&block));
            let mut on_conflict = |earlier: &Accessor, conflict, bytes| {
                if !conflicts.iter().any(|(known, ..)| known == earlier) {
                    conflicts.push((*earlier, conflict, bytes));
                }
            };
            let source = Accessor { start, ..Accessor::new(sender, site, access, &block) };
            if let Some(order) = &self.order {
                order.compare(&source, &block, &mut on_conflict);
            }
            if !access.is_passive() {
                self.snapshot.take_if(|it| it.cover(&block, Pages::Accessed).is_none());
            }
            if !self.accesses.add(source, block, is_disturbed, on_conflict) {
                self.is_incomplete = true;
                self.snapshot = None;
            }
        }
        let later = self.party(sender, site);
        for (earlier, conflict, offsets) in conflicts {
            let parties = [self.party(earlier.origin, earlier.site), later.clone()];
            let (title, remedy) = words(conflict, earlier.access.epoch, earlier.origin == sender);
            let subject = Subject::Target { rank: self.rank, offsets };
            self.found.push(Race::new(title, subject, parties, remedy));
        }
        if let Some(offsets) = first_block.filter(|_| access.writes && !access.is_passive()) {
            self.check_no_put(later, offsets);
        }
    }

    fn begin_writing(&mut self, note: Note, bytes: RangeSet<usize>) {
        if bytes.is_empty() {
            return;
        }
        if note.access.is_passive() {
            bytes.iter().for_each(|block| self.accesses.disturb(note.sender, block));
            // The window is locked, so the last fence has opened no epoch here.
            self.snapshot = None;
        } else {
            self.find_stores(&bytes);
        }
        self.being_written.entry(note.sender).or_default().extend(bytes);
    }

    fn explain_change(&mut self, origin: usize, site: Site, offsets: Range<usize>) {
        if !self.is_incomplete && self.accesses.is_undisturbed(origin, site, &offsets) {
            let access = self.party(origin, site);
            let store = Party { rank: self.rank, ..access.clone() };
            let store = store.preceded_by("a store between ").followed_by(" and its completion");
            self.found.push(store_race(Epoch::Lock, [access, store], offsets));
        }
    }
}

/// The title and the remedy.
fn words(conflict: Conflict, epoch: Epoch, is_one_origin: bool) -> (&'static str, &'static str) {
    let title = match conflict {
        Conflict::Plain => "conflicting operations",
        Conflict::ElementTypes => "accumulates of different element types",
        Conflict::ElementBoundaries => "accumulates with different element boundaries",
    };
    let remedy = match epoch {
        Epoch::Fence => "call MPI_Win_fence between them",
        Epoch::Start => {
            "give them separate epochs, with MPI_Win_wait and MPI_Win_post between them"
        }
        Epoch::Lock if is_one_origin => {
            "call MPI_Win_flush between them; a local flush or MPI_Wait completes no write"
        }
        Epoch::Lock => {
            "call MPI_Win_flush or MPI_Win_unlock after the first and then tell the other rank, or lock exclusively"
        }
    };
    (title, remedy)
}
