//! Atomics by NICs, on aligned words of eight bytes, if every rank's hints ask for it.
//!
//! A NIC's atomics are not atomic against the CPU's. So a word that NICs work on is left to them
//! altogether: the ranks on its own host, its owner too, go through the NIC like any other. MPI has
//! concurrent accumulates on one place use one type, so all origins agree on which words those are.

use super::rma::Ranges;
use super::{CheckedOp, Origin, Path, Peers};
use crate::memory::Op;
use crate::memory::layout::{Cursor, Place, Runs};
use ferry_ffi::{InsideMpi, ReduceOp, Result, error};
use ferry_transport::api::{Atomic, Key, RemoteAddress, Rma, RmaOp};
use ferry_transport::registry::RMA_TRANSPORT;
use std::sync::Arc;

const WORD: usize = size_of::<u64>();

pub struct NicWord<'a> {
    mpi: InsideMpi<'a>,
    origin: &'a Arc<Origin>,
    rma: &'a dyn Rma,
    address: RemoteAddress,
    /// In the window.
    offset: usize,
    /// An operation on the program's data stays lost until its epoch ends. One on a lock does not.
    is_lock: bool,
}

impl NicWord<'_> {
    /// # Safety
    /// `result` must have room for the word until the operation is complete here.
    unsafe fn issue(&self, atomic: Atomic, result: Option<usize>) {
        let (mut writer, mut op) = (self.origin.writer(self.mpi), RmaOp::Atomic(atomic, result));
        writer.begin_rma(self.rma, &(self.offset..self.offset + WORD));
        // SAFETY: the result is the only local memory that it names.
        self.origin.retry(self.mpi, || unsafe { self.rma.try_issue(self.address, &mut op) }.ok());
    }

    /// Returns what the word held.
    pub fn fetch(&self, atomic: Atomic) -> Result<u64> {
        let mut old = 0;
        // SAFETY: the wait outlasts the operation, also if it fails.
        unsafe { self.issue(atomic, Some(&raw mut old as usize)) };
        self.origin.drain(self.mpi).map(|()| old).inspect_err(|_| {
            if self.is_lock {
                self.origin.discard_if_lost(self.mpi)
            }
        })
    }

    /// Replaces the word with what `change` makes of it. Returns what it held.
    pub fn change(&self, change: impl Fn(u64) -> u64) -> Result<u64> {
        // A guess, which the first swap corrects.
        let mut expected = 0;
        loop {
            match self.fetch(Atomic::Swap { expected, new: change(expected) })? {
                found if found == expected => return Ok(found),
                found => expected = found,
            }
        }
    }

    fn apply(&self, CheckedOp { op, .. }: CheckedOp<usize>) -> Result {
        let result = op.action.fetches().then_some(op.result);
        // SAFETY: each place in use holds a word, and the result stays until the operation is complete here.
        unsafe {
            let read = |address: usize| (address as *const u64).read_unaligned();
            let atomic = match op.action.reduction() {
                None => Atomic::Swap { expected: read(op.compare), new: read(op.operand) },
                Some(it) if it.op == ReduceOp::NoOp => Atomic::Add(0),
                Some(it) if it.op == ReduceOp::Sum && it.element.is_integer() => {
                    Atomic::Add(read(op.operand))
                }
                // Each try fetches the word that it expects, so the last leaves the right result.
                Some(_) => {
                    let on_copy = Op { target: 0, ..op.clone() };
                    let combine = |mut word: u64| {
                        on_copy.apply(&raw mut word as usize, |_| Some(()));
                        word
                    };
                    return self.change(combine).map(drop);
                }
            };
            self.issue(atomic, result);
        }
        Ok(())
    }
}

impl Peers {
    /// The word of a lock that NICs work.
    pub fn nic_lock<'a>(&'a self, mpi: InsideMpi<'a>, rank: usize) -> Result<NicWord<'a>> {
        let origin = self.nic_origin(rank);
        let key = origin.lock_key(mpi).inspect_err(|_| origin.discard_if_lost(mpi))?;
        let rma =
            origin.rma.get().filter(|_| key != Key::NONE).ok_or_else(|| no_rma("locks", rank))?;
        let address = RemoteAddress { key, offset: 0 };
        Ok(NicWord { mpi, origin, rma: &**rma, address, offset: 0, is_lock: true })
    }
}

impl<'a, P: Place> CheckedOp<'a, P> {
    /// The word at `offset`, if it belongs to the NIC. Earlier messages to the rank are applied by then.
    fn nic_word(self, offset: usize) -> Result<Option<NicWord<'a>>> {
        let (Self { mpi, peers, rank, .. }, messages) = (self, self.peer().origin.get());
        messages.filter(|it| it.has_messages_in_flight()).map_or(Ok(()), |it| it.drain(mpi))?;
        let (origin, mut ranges) = (peers.nic_origin(rank), Ranges::new());
        self.find_keys(&(offset..offset + WORD), &mut ranges)?;
        let rma = &**origin.rma.get().ok_or_else(|| no_rma("atomics", rank))?;
        let range =
            ranges.first().filter(|it| (offset + it.skew) % WORD == 0 && offset + WORD <= it.end);
        let address = range.and_then(|it| it.locate(offset));
        Ok(address.map(|address| NicWord { mpi, origin, rma, address, offset, is_lock: false }))
    }

    /// Its elements must be words.
    #[inline(never)]
    pub(super) fn issue_by_words(self) -> Result<Path> {
        let Self { mpi, peers, rank, op } = self;
        if op.bytes > WORD || rank == peers.rank {
            self.check_attached()?;
        }
        let mut cursors = [op.target, op.operand, op.result].map(|place| place.cursor(0, op.bytes));
        let mut path = Path::Rma;
        for _ in 0..op.bytes / WORD {
            let [offset, operand, result] = cursors.each_mut().map(next_word);
            let op =
                &Op { compare: op.compare, ..Op::dense(op.action, offset, WORD, operand, result) };
            let one = CheckedOp { mpi, peers, rank, op };
            match self.nic_word(offset)? {
                None => path = one.issue_whole(op.action)?,
                Some(word) if self.peer().control.is_none() => word.apply(one)?,
                // No flush looks for outstanding operations on a loopback.
                Some(word) => word.apply(one).and_then(|()| word.origin.drain(mpi))?,
            }
        }
        Ok(path)
    }
}

fn no_rma(what: &str, rank: usize) -> ferry_ffi::Error {
    error!(Other, "NIC {what} need {}, which did not reach rank {rank}", RMA_TRANSPORT.title())
}

/// No type of this size has padding, so no layout splits one.
fn next_word(cursor: &mut Cursor<impl Runs>) -> usize {
    cursor.take_contiguous(WORD).expect("an element lies together")
}
