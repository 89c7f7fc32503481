//! Takes notes to the ledgers, in an order that agrees with all that the program can observe.
//!
//! A process has one queue for the messages from its host. So if all ranks share a host, a note is in
//! order once it is queued, and its sender need not wait. Only the target itself must catch up with its
//! queue before it turns to its ledger. Across hosts, a sender waits until its notes have been served.

use crate::ledger::Ledger;
use crate::ledger::order::Order;
use crate::memory::Memory;
use crate::note::{Epoch, Kind, Note};
use crate::polling::Polling;
use crate::progress::ProgressHandle;
use crate::report::{Race, Subject};
use crate::{Checked, clock, tsan};
use ferry_ffi::InsideMpi;
use ferry_osc::tool::{ANSWER_BYTES, Listener, ReadWindow};
use ferry_stacks::Site;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Any link takes a note with this much.
pub const BODY_BYTES: usize = 4000;
/// Of a clock, encoded, with its share of the list's length.
pub const LONGEST_ENTRY: usize = 16;
pub const ENTRIES_IN_ANSWER: usize = ANSWER_BYTES / LONGEST_ENTRY;

/// Where this rank's notes and findings arrive.
pub struct Inbox {
    pub rank: usize,
    ledger: Mutex<Ledger>,
    /// Whether the ledger has flags for [`Checked::take_in_flags`], which then need not take its lock.
    pub has_loaded_flags: AtomicBool,
    pub polling: Polling,
    /// Races on small writes, which are flags if this rank turns out to poll.
    pub unless_polled: Mutex<Vec<Race>>,
    /// The races that have yet to be reported, and the keys of all so far.
    found: Mutex<(Vec<Race>, FxHashSet<u64>)>,
    pub progress: Arc<ProgressHandle>,
    pub memory: Arc<Mutex<Memory>>,
}

impl Inbox {
    pub fn new(rank: usize, members: Option<Arc<[u32]>>, memory: Arc<Mutex<Memory>>) -> Self {
        let (has_loaded_flags, polling, unless_polled, found, progress) = Default::default();
        let ledger = Ledger::new(rank, members).into();
        Self { rank, ledger, has_loaded_flags, polling, unless_polled, found, progress, memory }
    }

    pub fn with_order<T>(&self, work: impl FnOnce(&mut Order) -> T) -> Option<T> {
        self.with_ledger(|ledger| ledger.order.as_mut().map(work))
    }

    pub fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let outcome = work(&mut ledger);
        // Relaxed: see `take_in_flags`.
        self.has_loaded_flags
            .store(ledger.order.as_ref().is_some_and(|it| it.flags.has_loaded()), Relaxed);
        ledger.found.drain(..).for_each(|race| self.add(race));
        outcome
    }

    pub fn add(&self, race: Race) {
        let (races, keys) = &mut *self.found.lock();
        let key = race.key();
        if !keys.contains(&key) && !self.is_doubtful(&race) {
            keys.insert(key);
            races.push(race);
            self.progress.ask();
        }
    }

    fn is_doubtful(&self, race: &Race) -> bool {
        if race.is_inferred && tsan::is_on() {
            return true;
        }
        let (Subject::Target { offsets, .. }, false) = (&race.subject, race.is_hint) else {
            return false;
        };
        // Operations on bytes that are not attached fail, and touch nothing.
        let address = self.memory.lock().address_of(offsets.start);
        address.is_none_or(|it| race.is_store && Memory::is_in_several_windows(it))
    }

    pub fn take_found(&self) -> Vec<Race> {
        std::mem::take(&mut self.found.lock().0)
    }
}

impl Listener for Inbox {
    fn on_note(&self, bytes: &[u8], read: ReadWindow) {
        if let Ok((note, body)) = postcard::take_from_bytes(bytes) {
            self.with_ledger(|ledger| ledger.serve(note, body, read));
        }
    }

    fn on_question(&self, question: &[u8]) -> Vec<u8> {
        let answer = postcard::from_bytes(question).ok().and_then(|(asker, question)| {
            self.with_order(|order| order.answer(asker, &question, ENTRIES_IN_ANSWER))?
        });
        postcard::to_allocvec(&answer).unwrap_or_default()
    }

    fn on_wait(&self, mpi: InsideMpi) {
        self.progress.visit(|window| window.make_progress(mpi));
    }
}

impl Checked {
    /// This rank's ledger, with every note that precedes the present call.
    pub(crate) fn own_ledger<T>(&self, mpi: InsideMpi, work: impl FnOnce(&mut Ledger) -> T) -> T {
        self.window.serve_notes(mpi);
        self.inbox.with_ledger(work)
    }

    /// A longer body is cut short.
    pub(crate) fn send(&self, mpi: InsideMpi, rank: usize, note: Note, body: &[u8]) {
        if note.site != Site::default()
            && note.kind != Kind::CodeLocation
            && !self.told.lock().contains(&(rank, note.site))
        {
            let place = note.site.locate().encode(BODY_BYTES);
            self.send(mpi, rank, Note { kind: Kind::CodeLocation, ..note }, &place);
            self.told.lock().insert((rank, note.site));
        }
        let (note, body) = (
            Note { sender: self.window.rank(), tick: clock::now(), ..note },
            &body[..body.len().min(BODY_BYTES)],
        );
        if rank == note.sender {
            // Only other hosts have the ledger read the window.
            return self.own_ledger(mpi, |ledger| ledger.serve(note, body, &|_, _| false));
        }
        let mut bytes = postcard::to_allocvec(&note).unwrap_or_default();
        bytes.extend_from_slice(body);
        let is_batched = (Kind::Clock..=Kind::Changed).contains(&note.kind)
            && self.batches_notes(rank, note.access.epoch);
        self.window.send_note(mpi, rank, &bytes, is_batched);
    }

    /// Whether notes travel in the operations' own requests, which saves system calls.
    pub(crate) fn batches_notes(&self, rank: usize, epoch: Epoch) -> bool {
        epoch == Epoch::Lock && self.window.has_only_messages(rank)
    }

    /// Puts the notes so far before whatever this rank does next.
    pub(crate) fn order_notes(&self, mpi: InsideMpi, rank: usize) {
        if self.window.spans_hosts() {
            self.window.await_served(mpi, rank);
        }
    }

    /// The same, where the next thing is an operation on that rank, and its flush.
    pub(crate) fn order_notes_before_operation(&self, mpi: InsideMpi, rank: usize) {
        if !self.window.has_only_messages(rank) {
            self.order_notes(mpi, rank);
        }
    }
}
