//! One origin's operations on one target, each held back for as long as MPI allows.
//!
//! An operation leaves the target's ledger before it is carried out. Another rank may see its effect, and
//! act on that, before the call that completes it has returned.

use super::pending::Pending;
use crate::inbox::BODY_BYTES;
use crate::note::{Access, Epoch, Kind, Note, Question};
use crate::ranges::locate;
use crate::report::sanitizer;
use crate::{Checked, Site, clock};
use ferry_ffi::{Error, InsideMpi, Result};
use ferry_osc::tool::{Action, Op, Run, RunEncoder};
use parking_lot::Mutex;
use rangemap::RangeSet;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Range;
use std::time::Instant;

/// Watching the bytes of a target that is not mapped takes a round trip for each operation.
const MOST_WATCHED: usize = 1000;
/// Of one site's operations on other hosts, only so many wait for the ledger to copy their bytes. The copies
/// of later ones are made by the time that this rank tells another of itself.
const MOST_AWAITED: u32 = 100;

/// By site, in all windows.
static AWAITED: Mutex<BTreeMap<Site, u32>> = Mutex::new(BTreeMap::new());

fn is_awaited(site: Site) -> bool {
    let mut all = AWAITED.lock();
    let count = all.entry(site).or_default();
    *count = count.saturating_add(1);
    *count <= MOST_AWAITED
}

#[derive(Default)]
pub struct HeldOps {
    pub epoch: Epoch,
    /// By serial number. The lists below name some of them. Boxed, or a node would take kilobytes.
    operations: BTreeMap<u64, Box<Pending>>,
    /// Not complete at the origin.
    open: BTreeSet<u64>,
    /// Those before this number have been issued, and may still be open.
    first_held: u64,
    /// They are issued all together, which keeps their order.
    held_atomics: Vec<u64>,
    /// Those whose target bytes are watched for the owner's stores.
    watching: Vec<u64>,
    /// Whether the ledger may have yet to copy the bytes of one of those.
    has_unserved_watch: bool,
    /// When the oldest write that may still be held was called.
    pub holds_writes_since: Option<Instant>,
    /// The first write under a lock, and its first bytes, until it has had a hint.
    pub unflushed_write: Option<(Site, Access, Range<usize>)>,
    /// Of an operation that was carried out between the program's calls.
    error: Option<Error>,
}

/// Why operations are carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// The program waits for the request of the operation with that number.
    Request(u64),
    LocalFlush,
    /// They become complete at the target.
    Completion,
    /// They cannot be held any longer, though the program has not completed them.
    Overdue,
    /// The same, and their memory is needed, so that their buffers are let go too.
    NoRoom,
}

/// The operations on one target, for the length of an MPI call.
pub struct HeldOpsRef<'a> {
    pub mpi: InsideMpi<'a>,
    pub checked: &'a Checked,
    pub rank: usize,
    pub ops: &'a mut HeldOps,
}

impl HeldOpsRef<'_> {
    fn flush(&self) -> Result {
        self.checked.window.complete_at(self.mpi, self.rank)
    }

    /// Whether the target's ledger watches the bytes, in place of this rank. See `watches`.
    fn is_on_another_host(&self) -> bool {
        !self.checked.window.is_on_this_host(self.rank)
    }

    /// For a note about all of this rank's operations.
    fn announce(&self, kind: Kind) {
        let access = Access { epoch: self.ops.epoch, ..Access::default() };
        if kind == Kind::Complete {
            self.checked.send_clock(self.mpi, self.rank, access);
        }
        self.checked.send(self.mpi, self.rank, Note { access, ..Note::new(kind) }, &[]);
    }

    pub fn send_about(&self, kind: Kind, site: Site, access: Access, runs: &[Run]) {
        let note = Note { site, access, ..Note::new(kind) };
        self.checked.send_clock(self.mpi, self.rank, access);
        for piece in runs.chunks(BODY_BYTES / RunEncoder::LONGEST) {
            let body = RunEncoder::from_iter(piece.iter().copied());
            self.checked.send(self.mpi, self.rank, note, body.as_bytes());
        }
    }

    fn send_target(&self, kind: Kind, pending: &Pending) {
        self.send_about(kind, pending.site, pending.access, &pending.target);
    }

    /// The present bytes of each operation's target. A read that fails leaves none, and so will the operation.
    fn read_targets(&self, targets: &[&[Run]]) -> Vec<Option<Vec<u8>>> {
        let read = |target: &&[Run]| {
            let mut room = vec![0; target.iter().map(Run::bytes).sum()];
            let buffers = [[Run::contiguous(room.as_mut_ptr() as usize, room.len())]; 2];
            let get = Op::of_runs(Action::Get, target, &buffers);
            // SAFETY: the target has been checked, its epoch is open, and the room lives past the flush.
            (unsafe { self.checked.window.issue_uncounted(self.mpi, self.rank, &get) }, room)
        };
        let (reads, is_flushed) = (Vec::from_iter(targets.iter().map(read)), self.flush().is_ok());
        reads
            .into_iter()
            .map(|(issued, room)| issued.ok().filter(|()| is_flushed).and(Some(room)))
            .collect()
    }

    /// Holds the operation back.
    pub fn add(&mut self, number: u64, mut pending: Pending) {
        let is_mapped = self.checked.window.base_of(self.rank).is_some();
        let is_watched = pending.access.is_passive()
            && !pending.access.polls()
            && (is_mapped || self.ops.watching.len() < MOST_WATCHED);
        if !is_watched {
            self.send_target(Kind::Access, &pending);
        } else if self.is_on_another_host() {
            self.send_target(Kind::Watch, &pending);
            self.ops.has_unserved_watch = true;
            if is_awaited(pending.site) {
                self.await_watches();
            }
            self.ops.watching.push(number);
        } else {
            self.send_target(Kind::Access, &pending);
            self.checked.order_notes_before_operation(self.mpi, self.rank);
            if let Some(before) = self.read_targets(&[&pending.target]).remove(0) {
                pending.target_before = before;
                self.ops.watching.push(number);
            }
        }
        if pending.access.is_atomic {
            self.ops.held_atomics.push(number);
        }
        if pending.access.writes {
            self.ops.holds_writes_since.get_or_insert_with(Instant::now);
            let first = pending.target.first().map(|run| run.start..run.start + run.length);
            let first = first.filter(|_| pending.access.is_passive() && !pending.fetches());
            self.ops.unflushed_write = self
                .ops
                .unflushed_write
                .take()
                .or(first.map(|it| (pending.site, pending.access, it)));
        }
        self.ops.open.insert(number);
        self.ops.operations.insert(number, Box::new(pending));
    }

    /// The ledger's copies must precede any store that the program orders after the operations' calls.
    pub fn await_watches(&mut self) {
        if take(&mut self.ops.has_unserved_watch) {
            self.checked.window.await_served(self.mpi, self.rank);
        }
    }

    /// For a trigger that is no call of the program's. The next of those gets the error.
    pub fn advance_early(&mut self, trigger: Trigger) {
        clock::tick_often();
        self.ops.error = self.advance(trigger).err();
    }

    /// Carries out what the trigger needs, and completes at the origin what it completes.
    pub fn advance(&mut self, trigger: Trigger) -> Result {
        let finishing = self.finishing(trigger);
        // First, since a rank that has seen an operation's data may go on to overwrite its buffer.
        self.check_buffers(&finishing);
        let outcome = self.carry_out(trigger, &finishing);
        self.deliver(&finishing);
        outcome
    }

    /// The operations that the trigger completes at the origin.
    pub fn finishing(&self, trigger: Trigger) -> Vec<u64> {
        match trigger {
            Trigger::Request(number) => self.ops.open.get(&number).copied().into_iter().collect(),
            Trigger::LocalFlush | Trigger::Completion | Trigger::NoRoom => {
                self.ops.open.iter().copied().collect()
            }
            Trigger::Overdue => Vec::new(),
        }
    }

    pub fn check_buffers(&mut self, numbers: &[u64]) {
        let checked = self.checked;
        for number in numbers {
            self.ops
                .pending(number)
                .check_buffers(checked.window.rank(), |race| checked.inbox.add(race));
        }
    }

    pub fn deliver(&mut self, numbers: &[u64]) {
        for number in numbers {
            self.ops.open.remove(number);
            self.ops.pending(number).deliver();
            self.ops.drop_if_done(number);
        }
    }

    pub fn carry_out(&mut self, trigger: Trigger, finishing: &[u64]) -> Result {
        let due = self.ops.take_due(trigger, finishing);
        let operations = &self.ops.operations;
        let fetches =
            Vec::from_iter(finishing.iter().copied().filter(|it| operations[it].fetches()));
        let writes = Vec::from_iter(due.iter().copied().filter(|it| operations[it].access.writes));
        let mut outcome = self.ops.error.take().map_or(Ok(()), Err);
        if due.is_empty() && fetches.is_empty() && trigger != Trigger::Completion {
            return outcome;
        }
        self.find_stores();
        let operations = &self.ops.operations;
        if trigger == Trigger::Completion {
            self.announce(Kind::Complete);
        } else {
            writes.iter().for_each(|it| self.send_target(Kind::Write, &operations[it]));
            fetches.iter().for_each(|it| self.send_target(Kind::Fetch, &operations[it]));
        }
        self.before_issuing(!due.is_empty());
        for number in &due {
            // SAFETY: the epoch is open, and the operation lives past the flush.
            let issued = unsafe {
                self.ops.pending(number).issue(self.mpi, &self.checked.window, self.rank)
            };
            outcome = outcome.and(issued);
        }
        outcome =
            outcome.and(self.after_issuing(!writes.is_empty() || trigger == Trigger::Completion));
        let fetched = Vec::from_iter(fetches.iter().map(|it| &self.ops.operations[it]));
        if fetched.iter().any(|it| it.access.is_atomic) {
            self.ops.unflushed_write.take_if(|it| it.1.is_atomic);
        }
        self.follow_flags(fetched.iter().map(|it| (it.access, &*it.target)));
        due.iter().for_each(|number| self.ops.drop_if_done(number));
        outcome
    }

    /// Follows those who have written any flags among what has just been fetched.
    pub fn follow_flags<'a>(&self, fetched: impl Iterator<Item = (Access, &'a [Run])>) {
        /// More would not fit a question, and count as one.
        const MOST_SPANS: usize = 128;
        let (mut spans, mut only_reads) = (RangeSet::new(), false);
        for (access, runs) in fetched.filter(|it| it.0.may_be_flag) {
            spans.extend(runs.iter().filter_map(Run::span));
            only_reads |= access.polls();
        }
        let Some((first, last)) = spans.first().zip(spans.last()) else { return };
        let spans = match spans.len() > MOST_SPANS {
            true => std::iter::once(first.start..last.end).collect(),
            false => spans.into_iter().collect(),
        };
        self.checked.acquire_from(self.mpi, self.rank, &Question::Flags { spans, only_reads });
    }

    /// Lets the ledger act on the notes so far, before the bytes change.
    pub fn before_issuing(&self, has_operations: bool) {
        match self.ops.epoch {
            Epoch::Lock if has_operations => {
                self.checked.order_notes_before_operation(self.mpi, self.rank)
            }
            Epoch::Lock => self.checked.order_notes(self.mpi, self.rank),
            // The target compares the bytes with its snapshot.
            _ => _ = self.checked.window.await_served(self.mpi, self.rank),
        }
    }

    pub fn after_issuing(&self, has_written: bool) -> Result {
        if has_written && self.checked.batches_notes(self.rank, self.ops.epoch) {
            self.announce(Kind::Written);
            return self.flush();
        }
        let outcome = self.flush();
        if has_written {
            self.announce(Kind::Written);
            if self.ops.epoch != Epoch::Lock {
                // The target copies the bytes again, which must be done before its epoch ends.
                self.checked.order_notes(self.mpi, self.rank);
            }
        }
        outcome
    }

    /// Reads the watched bytes again, for the last time, since this rank may now write them. Only the
    /// ledger knows whether another origin has changed them.
    fn find_stores(&mut self) {
        let watching = take(&mut self.ops.watching);
        self.ops.has_unserved_watch = false;
        if self.is_on_another_host() {
            if !watching.is_empty() {
                self.announce(Kind::Compare);
            }
            return;
        }
        let targets = Vec::from_iter(watching.iter().map(|it| &*self.ops.operations[it].target));
        for (number, now) in watching.iter().zip(self.read_targets(&targets)) {
            let before = take(&mut self.ops.pending(number).target_before);
            if let Some(changed) = now.and_then(|now| sanitizer::first_difference(&before, &now)) {
                let Pending { site, target, .. } = &*self.ops.operations[number];
                let offsets = locate(target, changed);
                let run = Run::contiguous(offsets.start, offsets.len());
                self.send_about(Kind::Changed, *site, Access::default(), &[run]);
            }
        }
    }
}

impl HeldOps {
    fn pending(&mut self, number: &u64) -> &mut Pending {
        self.operations.get_mut(number).expect("the lists name live operations")
    }

    /// The held operations that the trigger needs, in order.
    fn take_due(&mut self, trigger: Trigger, finishing: &[u64]) -> Vec<u64> {
        let mut due = match trigger {
            Trigger::Completion | Trigger::Overdue | Trigger::NoRoom => {
                self.holds_writes_since = None;
                let held = Vec::from_iter(self.operations.range(self.first_held..).map(|it| *it.0));
                self.first_held = held.last().map_or(self.first_held, |last| last + 1);
                held
            }
            Trigger::LocalFlush => {
                finishing.iter().copied().filter(|it| self.operations[it].fetches()).collect()
            }
            // A program may count on the request of a write to send it.
            Trigger::Request(_) => finishing.to_vec(),
        };
        // Also for a fetch that has been issued: its completion takes the others out of the ledger.
        if due.iter().any(|number| self.operations[number].access.is_atomic) {
            due.append(&mut self.held_atomics);
            due.sort_unstable();
            due.dedup();
        }
        due.retain(|number| !self.operations[number].is_issued);
        due
    }

    fn drop_if_done(&mut self, number: &u64) {
        if self.operations[number].is_issued && !self.open.contains(number) {
            self.operations.remove(number);
        }
        if self.operations.is_empty() {
            self.holds_writes_since = None;
        }
    }
}
