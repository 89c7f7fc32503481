//! Takes notes to the ledgers, in an order that agrees with all that the program can observe.
//!
//! A process has one queue for the messages from its host. So if all ranks share a host, a note is in
//! order once it is queued, and its sender need not wait. Only the target itself must catch up with its
//! queue before it turns to its ledger. Across hosts, a sender waits until its notes have been served.

use super::Checked;
use super::attention::Attention;
use super::ledger::Ledger;
use super::memory::Memory;
use super::note::{Kind, Note};
use super::report::{Race, Subject};
use super::site::Site;
use crate::epoch::Hold;
use crate::memory::layout::{Run, RunEncoder};
use crate::message::Command;
use crate::message::observer::{Listener, NOTE_BYTES, ReadWindow, try_send_note};
use crate::path::{DataPath, PeerRef};
use ferry_ffi::InsideMpi;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use zerocopy::{IntoBytes, TryFromBytes};

const BODY_BYTES: usize = NOTE_BYTES - size_of::<Note>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    AtOnce,
    /// In the operations' own requests, which saves system calls. It may wait there for a flush.
    WithOperations,
}

/// Where this rank's notes and findings arrive.
pub struct Inbox {
    ledger: Mutex<Ledger>,
    /// How many notes from other ranks have been served.
    served: AtomicU64,
    /// The races that have yet to be reported, and the keys of all so far.
    found: Mutex<(Vec<Race>, FxHashSet<u64>)>,
    pub attention: Arc<Attention>,
    pub memory: Arc<Mutex<Memory>>,
}

impl Inbox {
    pub fn new(rank: usize, memory: Arc<Mutex<Memory>>) -> Self {
        let (served, found, attention) = Default::default();
        Self { ledger: Ledger::new(rank).into(), served, found, attention, memory }
    }

    pub fn with_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let outcome = work(&mut ledger);
        ledger.found.drain(..).for_each(|race| self.add(race));
        outcome
    }

    pub fn add(&self, race: Race) {
        let (races, keys) = &mut *self.found.lock();
        let key = race.key();
        if !keys.contains(&key) && !self.is_doubtful(&race) {
            keys.insert(key);
            races.push(race);
            self.attention.ask();
        }
    }

    fn is_doubtful(&self, race: &Race) -> bool {
        let Subject::Target { offsets, .. } = &race.subject else { return false };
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
        if let Ok((note, body)) = Note::try_read_from_prefix(bytes) {
            self.with_ledger(|ledger| ledger.serve(note, body, read));
        }
        // Relaxed: the ledger's lock orders what the count announces.
        self.served.fetch_add(1, Ordering::Relaxed);
    }

    fn on_wait(&self, mpi: InsideMpi) {
        self.attention.visit(|window| window.attend(mpi));
    }
}

impl Checked {
    /// This rank's ledger, with every note that precedes the present call.
    pub(super) fn own_ledger<T>(&self, mpi: InsideMpi, work: impl FnOnce(&mut Ledger) -> T) -> T {
        let peers = self.window.peers();
        // Relaxed: whatever orders a note before this call orders its count too.
        let sent = peers.window.control.from_peers.notes.load(Ordering::Relaxed);
        let is_served = || self.inbox.served.load(Ordering::Relaxed) >= sent;
        // A lost rank may have counted a note that it never sent.
        _ = peers.await_ranks(mpi, is_served, 0..peers.len(), || {});
        self.inbox.with_ledger(work)
    }

    pub(super) fn send(&self, mpi: InsideMpi, rank: usize, note: Note, body: &[u8]) {
        self.send_by(mpi, rank, Delivery::AtOnce, note, body);
    }

    /// A longer body is cut short.
    pub(super) fn send_by(
        &self,
        mpi: InsideMpi,
        rank: usize,
        delivery: Delivery,
        note: Note,
        body: &[u8],
    ) {
        if note.site != Site::default()
            && note.kind != Kind::Place
            && !self.has_told(rank, note.site)
        {
            let place = note.site.place().encode();
            self.send(mpi, rank, Note { kind: Kind::Place, ..note }, place.as_bytes());
            self.told.lock().insert((rank, note.site));
        }
        let peers = self.window.peers();
        let (note, body) =
            (Note { sender: peers.rank, ..note }, &body[..body.len().min(BODY_BYTES)]);
        if rank == peers.rank {
            // Only other hosts have the ledger read the window.
            return self.own_ledger(mpi, |ledger| ledger.serve(note, body, &|_, _| false));
        }
        if let Some(control) = peers[rank].control.filter(|_| !self.spans_hosts) {
            // Relaxed: see `own_ledger`. It is counted first, so that the count is never too low.
            control.from_peers.notes.fetch_add(1, Ordering::Relaxed);
        }
        let channel = PeerRef::new(mpi, peers, rank).channel();
        let parts = [note.as_bytes(), body];
        match delivery {
            Delivery::AtOnce => {
                channel.retry(|| try_send_note(&*channel.origin.link, peers[rank].window, parts));
            }
            Delivery::WithOperations => channel.add_note(parts),
        }
    }

    fn has_told(&self, rank: usize, site: Site) -> bool {
        self.told.lock().contains(&(rank, site))
    }

    /// Repeats the note as often as the runs need.
    pub(super) fn send_runs(
        &self,
        mpi: InsideMpi,
        rank: usize,
        delivery: Delivery,
        note: Note,
        runs: impl Iterator<Item = Run>,
    ) {
        let mut runs = runs.peekable();
        while runs.peek().is_some() {
            let piece: RunEncoder = runs.by_ref().take(BODY_BYTES / RunEncoder::LONGEST).collect();
            self.send_by(mpi, rank, delivery, note, piece.as_bytes());
        }
    }

    /// Waits until the rank has served this one's notes. Returns false if it is lost.
    pub(super) fn await_served(&self, mpi: InsideMpi, rank: usize) -> bool {
        let peers = self.window.peers();
        if rank == peers.rank {
            return true;
        }
        let channel = PeerRef::new(mpi, peers, rank).channel();
        let is_served = channel.ask::<u8>(Command::Ping, None).is_ok();
        // The program's own operations on a lost rank must still fail its unlock.
        if !is_served && peers[rank].hold.get() < Hold::Started {
            channel.discard_if_lost();
        }
        is_served
    }

    /// Puts the notes so far before whatever this rank does next.
    pub(super) fn order_notes(&self, mpi: InsideMpi, rank: usize) {
        if self.spans_hosts {
            self.await_served(mpi, rank);
        }
    }

    /// The same, where the next thing is an operation on that rank, and its flush.
    pub(super) fn order_notes_before_operation(&self, mpi: InsideMpi, rank: usize) {
        if !self.has_only_messages(rank) {
            self.order_notes(mpi, rank);
        }
    }

    /// Whether the rank serves every operation itself, in order with the notes.
    pub(super) fn has_only_messages(&self, rank: usize) -> bool {
        let peer = &self.window.peers()[rank];
        peer.data == DataPath::Messages && peer.control.is_none()
    }
}
