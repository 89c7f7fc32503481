//! Order by point-to-point messages.
//!
//! The program's messages stay as they are. Before each goes a stamp, labelled with its communicator and tag.
//! Messages with the same of those arrive in order, so the receiver can tell which stamp is whose.
//!
//! A synchronous send also shows that the receive has been called. So its receiver answers with a receipt,
//! once that is complete.

use super::communicators::Communicator;
use super::stamps::{Label, Stamps};
use crate::clock::{self, Entry};
use crate::windows;
use ferry_ffi::InsideMpi;
use ferry_ffi::two_sided::{ANY_SOURCE, ANY_TAG, CommHandle, Status};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A stamp that has not come by then never will: its sender calls MPI in a way that ferry cannot see.
const PATIENCE_FOR_STAMPS: Duration = Duration::from_secs(1);
/// A receiver may wait for its request much later, or only after the sender has gone on. So this halves
/// whenever it has run out.
const PATIENCE_FOR_RECEIPTS: Duration = Duration::from_millis(250);

/// As the program has given it.
#[derive(Clone)]
pub struct Envelope {
    pub communicator: Arc<Communicator>,
    pub rank: i32,
    pub tag: i32,
}

/// What a synchronous send learns from, once it is complete.
#[derive(Clone, Copy)]
pub enum Receipt {
    Numbered {
        from: u32,
        number: u64,
    },
    /// None will come, so order is assumed.
    Missing,
}

/// What a call does with the message that it has found.
#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    /// It leaves it for a later receive.
    Probed,
    /// It takes it for `MPI_Mrecv`.
    Reserved,
    /// With the receive's number, unless that blocks.
    Received(Option<u64>),
}

struct Messages {
    stamps: Stamps,
    /// The receives that are not complete, in the order in which they match.
    posted: BTreeMap<u64, Envelope>,
    /// The last that a receive or a receipt has been given.
    number: u64,
    /// Whether stamps can no longer be matched, so that a message counts for all like it that have come.
    is_inexact: bool,
    /// Whether a synchronous message has been reserved. Its receive is yet to be called, so that a receipt
    /// from here on might come too early.
    withholds_receipts: bool,
    patience_for_stamps: Duration,
    patience_for_receipts: Duration,
}

static MESSAGES: Mutex<Option<Messages>> = Mutex::new(None);

pub fn start(comm: CommHandle) {
    *MESSAGES.lock() = Some(Messages {
        stamps: Stamps::new(comm),
        posted: BTreeMap::new(),
        number: 0,
        is_inexact: false,
        withholds_receipts: false,
        patience_for_stamps: PATIENCE_FOR_STAMPS,
        patience_for_receipts: PATIENCE_FOR_RECEIPTS,
    });
}

pub fn stop() {
    *MESSAGES.lock() = None;
}

fn with_messages<T>(work: impl FnOnce(&mut Messages) -> T) -> Option<T> {
    MESSAGES.lock().as_mut().map(work)
}

impl Envelope {
    fn label(&self, tag: i32) -> Label {
        Label::Message { communicator: self.communicator.number, tag }
    }

    /// `call` is about to send the message. Only a synchronous one to another rank has a receipt.
    pub fn send(
        &self,
        mpi: InsideMpi,
        call: &'static str,
        is_synchronous: bool,
    ) -> Option<Receipt> {
        let to = self.communicator.world_rank(self.rank).filter(|_| self.tag >= 0)?;
        windows::before_telling(mpi, call, |rank| rank == to);
        if to == clock::own_rank() {
            return None;
        }
        let number = with_messages(|messages| {
            // Threads' stamps may go in another order than their messages.
            let number =
                (is_synchronous && !mpi.is_multithreaded()).then(|| messages.next_number());
            messages.stamps.send(to, self.label(self.tag), number);
            number
        })?;
        let receipt =
            number.map_or(Receipt::Missing, |number| Receipt::Numbered { from: to, number });
        is_synchronous.then_some(receipt)
    }

    /// Returns the receive's number.
    pub fn post(&self) -> u64 {
        let post = |messages: &mut Messages| {
            let number = messages.next_number();
            messages.posted.insert(number, self.clone());
            number
        };
        with_messages(post).unwrap_or(0)
    }

    /// A call with this envelope has found the message of that status.
    pub fn hear(&self, mpi: InsideMpi, found: Match, status: &Status) {
        let from = self.communicator.world_rank(status.source);
        let from = from.filter(|&it| it != clock::own_rank() && status.cancelled == 0);
        let take = |messages: &mut Messages| {
            let number = if let Match::Received(number) = found { number } else { None };
            if let Some(number) = number {
                messages.posted.remove(&number);
            }
            let Some(from) = from else { return Some((Vec::new(), None)) };
            // The order in which threads' calls have matched is not known.
            messages.is_inexact |= mpi.is_multithreaded();
            let earlier = messages.earlier_matches(self, number.unwrap_or(u64::MAX), status);
            messages.take(from, self.label(status.tag), earlier, found)
        };
        let Some(taken) = with_messages(take) else { return };
        let (entries, receipt) = taken.unzip();
        windows::learn(mpi, entries);
        if let Some((to, number)) = from.zip(receipt.flatten()) {
            clock::tick();
            with_messages(|it| it.stamps.send(to, Label::Receipt(number), None));
        }
    }
}

impl Receipt {
    /// The send is complete.
    pub fn hear(self, mpi: InsideMpi) {
        let entries = match self {
            Self::Numbered { from, number } => with_messages(|it| it.take_receipt(from, number)),
            Self::Missing => None,
        };
        windows::learn(mpi, entries.flatten());
    }
}

/// A receive has failed or been freed, and may have taken a message.
pub fn lose_track(number: Option<u64>) {
    with_messages(|messages| {
        if let Some(number) = number {
            messages.posted.remove(&number);
        }
        messages.is_inexact = true;
    });
}

impl Messages {
    fn next_number(&mut self) -> u64 {
        self.number += 1;
        self.number
    }

    /// How many earlier receives must have taken messages like this one, and how many may have.
    fn earlier_matches(&self, like: &Envelope, number: u64, status: &Status) -> [usize; 2] {
        let mut counts = [0, 0];
        for Envelope { communicator, rank, tag } in self.posted.range(..number).map(|it| it.1) {
            if communicator.number == like.communicator.number
                && [status.source, ANY_SOURCE].contains(rank)
                && [status.tag, ANY_TAG].contains(tag)
            {
                counts[0] += usize::from((*rank, *tag) == (status.source, status.tag));
                counts[1] += 1;
            }
        }
        counts
    }

    /// The entries of the stamps up to this message's, or a later one's, and the number of any receipt that
    /// is due. `None` if it has no stamp.
    fn take(
        &mut self,
        from: u32,
        label: Label,
        [certain, possible]: [usize; 2],
        found: Match,
    ) -> Option<(Vec<Entry>, Option<u64>)> {
        // A cancelled receive has taken nothing, and other threads take stamps too.
        let counts = if self.is_inexact { [1, usize::MAX] } else { [certain + 1, possible + 1] };
        let Some(places) = self.stamps.find(from, label, counts, self.patience_for_stamps) else {
            (self.patience_for_stamps, self.is_inexact) = (Duration::ZERO, true);
            return None;
        };
        let entries = self.stamps.take_entries(from, *places.last()?);
        if found == Match::Probed {
            return Some((entries, None));
        }
        // The first may be another receive's, but then that one was called earlier.
        let receipt = self.stamps.remove(from, places[0])?.receipt;
        self.withholds_receipts |= receipt.is_some() && found == Match::Reserved;
        Some((entries, receipt.filter(|_| !self.withholds_receipts)))
    }

    fn take_receipt(&mut self, from: u32, number: u64) -> Option<Vec<Entry>> {
        let label = Label::Receipt(number);
        let Some(places) = self.stamps.find(from, label, [1, 1], self.patience_for_receipts) else {
            self.patience_for_receipts /= 2;
            clock::merge(self.stamps.take_entries(from, usize::MAX));
            self.stamps.remove_receipts(from);
            return None;
        };
        let entries = self.stamps.take_entries(from, places[0]);
        self.stamps.remove(from, places[0]);
        Some(entries)
    }
}
