//! Atomics by NICs, on aligned words of eight bytes, if every rank's hints ask for it.
//!
//! A NIC's atomics are not atomic against the CPU's. So a word that NICs work on is left to them
//! altogether: the ranks on its own host, its owner too, go through the NIC like any other. MPI has
//! concurrent accumulates on one place use one type, so all origins agree on which words those are.

use super::PeerRef;
use super::channel::Channel;
use super::peer::DataPath;
use crate::memory::Op;
use crate::memory::layout::{Cursor, Place, Runs};
use ferry_ffi::{ReduceOp, Result, error};
use ferry_transport::api::{Atomic, RemoteAddress, Rma, RmaOp};
use ferry_transport::registry::RMA_TRANSPORT;

const WORD: usize = size_of::<u64>();

pub struct NicWord<'a> {
    channel: Channel<'a>,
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
        let (mut writer, mut op) = (self.channel.writer(), RmaOp::Atomic(atomic, result));
        self.channel.retry(|| writer.try_begin_rma(self.rma, &(self.offset..self.offset + WORD)));
        // SAFETY: passed on.
        self.channel.retry(|| unsafe { self.rma.try_issue(self.address, &mut op) });
    }

    /// Returns what the word held.
    pub fn fetch(&self, atomic: Atomic) -> Result<u64> {
        let mut old = 0;
        // SAFETY: the wait outlasts the operation, also if it fails.
        unsafe { self.issue(atomic, Some(&raw mut old as usize)) };
        self.channel.drain().map(|()| old).inspect_err(|_| {
            if self.is_lock {
                self.channel.discard_if_lost()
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

    /// # Safety
    /// As for [`PeerRef::issue`].
    unsafe fn apply(&self, op: &Op<usize>) -> Result {
        let result = op.action.fetches().then_some(op.result);
        // SAFETY: each place in use holds a word; the rest is passed on.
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

impl<'a> PeerRef<'a> {
    /// The way through the NIC, also to a rank on this host.
    pub(super) fn nic_channel(self) -> Channel<'a> {
        let Self { mpi, peers, rank } = self;
        let Ok(index) = peers.table().mapped.binary_search(&rank) else { return self.channel() };
        let open = || peers.open_origin(rank, Some(&peers.table().loopbacks[index]));
        Channel { mpi, origin: peers.loopbacks[index].get_or_init(open) }
    }

    /// The word of a lock that NICs work.
    pub fn nic_lock(self) -> Result<NicWord<'a>> {
        let channel = self.nic_channel();
        let key = self.peers.lock_key(channel).inspect_err(|_| channel.discard_if_lost())?;
        let (rma, address) =
            channel.origin.rma.get().zip(key.locate(0)).ok_or_else(|| self.no_rma("locks"))?;
        Ok(NicWord { channel, rma: &**rma, address, offset: 0, is_lock: true })
    }

    /// The word at `offset`, if it belongs to the NIC. Earlier messages to the rank are applied by then.
    fn nic_word(self, offset: usize) -> Result<Option<NicWord<'a>>> {
        let (messages, channel) = (self.peer().used_channel(self.mpi), self.nic_channel());
        messages.filter(|it| it.origin.has_messages_in_flight()).map_or(Ok(()), Channel::drain)?;
        let grants = self.peers.keys(channel, &(offset..offset + WORD))?;
        let rma = &**channel.origin.rma.get().ok_or_else(|| self.no_rma("atomics"))?;
        let address = grants.and_then(|grants| grants[0].locate_word(offset));
        Ok(address.map(|address| NicWord { channel, rma, address, offset, is_lock: false }))
    }

    /// # Safety
    /// As for [`Self::issue`]. Its elements must be words.
    #[inline(never)]
    pub(super) unsafe fn issue_nic_atomics(self, op: &Op<impl Place>) -> Result<DataPath> {
        if op.bytes > WORD || self.rank == self.peers.rank {
            self.check_attached(op)?;
        }
        let mut cursors = [op.target, op.operand, op.result].map(|place| place.cursor(0, op.bytes));
        let mut path = DataPath::Rma;
        for _ in 0..op.bytes / WORD {
            let [offset, operand, result] = cursors.each_mut().map(next_word);
            let one =
                Op { compare: op.compare, ..Op::dense(op.action, offset, WORD, operand, result) };
            // SAFETY: passed on.
            unsafe {
                match self.nic_word(offset)? {
                    None => path = self.issue_by_cpu(&one)?,
                    Some(word) if self.peer().control.is_none() => word.apply(&one)?,
                    // No flush looks for outstanding operations on a loopback.
                    Some(word) => word.apply(&one).and_then(|()| word.channel.drain())?,
                }
            }
        }
        Ok(path)
    }

    fn no_rma(self, what: &str) -> ferry_ffi::Error {
        let (transport, rank) = (RMA_TRANSPORT.title(), self.rank);
        error!(Other, "NIC {what} need {transport}, which did not reach rank {rank}")
    }
}

/// No type of this size has padding, so no layout splits one.
fn next_word(cursor: &mut Cursor<impl Runs>) -> usize {
    cursor.take_contiguous(WORD).expect("an element lies together")
}
