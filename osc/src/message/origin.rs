//! The origin's side: the ordered stream of operations to one rank of one window.
//!
//! If the link has remote memory access, that is part of the stream. Its caller starts it only while
//! no message is unanswered, and a later message is kept behind it. So the target sees all in order.

mod apply;
mod backlog;
mod inbound;
mod writer;

pub use apply::OriginApply;
pub use backlog::{Backlog, Completion};
pub use inbound::{lost, out_of_range};
pub use writer::{Entry, QUEUED_WHILE_CONNECTING, Transfer, Writer};

use super::command::Command;
use super::keys::RemoteKeyCache;
use super::wire::{OperationHeader, OriginId, ReplyHeader, RequestHeader, WindowId};
use crate::shared::RegionReader;
use ferry_ffi::{Class, FlushScope, InsideMpi, MpiMutex, Result};
use ferry_transport::api::{Arriving, Full, Link, MessageSizes, Payload, ProcessId, Rma, Serial};
use inbound::Inbound;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use writer::Outbound;
use zerocopy::IntoBytes;

/// A point in an origin's stream of operations, to wait for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    request: u64,
    rma: Serial,
}

pub struct Origin {
    header: RequestHeader,
    /// This rank's own part of the same window.
    window: WindowId,
    /// The target's.
    pub rank: usize,
    pub link: Arc<dyn Link>,
    sizes: MessageSizes,
    pub backlog: Arc<Backlog>,
    state: State,
    apply: Option<OriginApply>,
    /// Set at once, for a dynamic window on this host. Nothing is waited for under its lock.
    pub regions: OnceLock<Box<MpiMutex<RegionReader>>>,
    /// Both are set with the first key.
    pub rma: OnceLock<Box<dyn Rma>>,
    pub keys: OnceLock<Arc<Mutex<RemoteKeyCache>>>,
}

#[derive(Default)]
struct State {
    /// May be held while waiting for room. Replies never need it, so they keep flowing.
    outbound: MpiMutex<Outbound>,
    inbound: Mutex<Inbound>,
    /// Requests have serial numbers from 1. These are the ones with the newest operation and the
    /// newest fetch. Relaxed: a thread relies only on operations that happened before its call.
    issued: AtomicU64,
    last_fetch: AtomicU64,
    /// Stored with Release once a reply is delivered; loaded with Acquire by whoever waits for it.
    answered: AtomicU64,
    /// Whether `inbound` holds an error. Relaxed: set before `answered`, and read after it.
    has_error: AtomicBool,
    /// See [`Origin::begins_alone`]. Relaxed: it only chooses a path.
    has_begun: AtomicBool,
}

impl Origin {
    pub(super) fn new(
        header: RequestHeader,
        window: WindowId,
        rank: usize,
        link: Arc<dyn Link>,
        backlog: &Arc<Backlog>,
        apply: Option<OriginApply>,
    ) -> Self {
        let (sizes, backlog, (state, regions, rma, keys)) =
            (link.sizes(), backlog.clone(), Default::default());
        Self { header, window, rank, link, sizes, backlog, apply, state, regions, rma, keys }
    }

    pub(super) fn id(&self) -> OriginId {
        self.header.origin
    }

    /// Whatever is added stays in the backlog until it has finished.
    #[inline(always)]
    pub fn writer<'a>(self: &'a Arc<Self>, mpi: InsideMpi<'a>) -> Writer<'a> {
        let mut outbound = self.state.outbound.lock(mpi);
        if !outbound.is_in_backlog {
            outbound.is_in_backlog = true;
            self.backlog.add(self.clone());
        }
        Writer { origin: self, outbound }
    }

    /// Without `reply_bytes` the request gets no reply, and has no serial number.
    #[inline(always)]
    fn try_call(
        &self,
        bytes: usize,
        reply_bytes: Option<usize>,
        payload: Option<Payload>,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<(), Full> {
        let mut fill = |request: &mut [u8]| {
            let (header, operations) = request.split_at_mut(size_of::<RequestHeader>());
            header.copy_from_slice(self.header.as_bytes());
            fill(operations);
        };
        let reply_length = reply_bytes.map_or(0, |bytes| size_of::<ReplyHeader>() + bytes);
        self.link.try_call(size_of::<RequestHeader>() + bytes, reply_length, &mut fill, payload)
    }

    /// Sends a command that fetches nothing, ahead of what is batched.
    pub fn try_send_now(&self, command: Command) -> Result<(), Full> {
        let fill = |room: &mut [u8]| room.copy_from_slice(command.encode().as_bytes());
        self.try_call(OperationHeader::BYTES, None, None, fill)
    }

    /// Whether this has not been asked since the last flush, so that an operation may be a lone one.
    pub fn begins_alone(self: &Arc<Self>, mpi: InsideMpi) -> bool {
        // The backlog is how a flush of all targets finds this one.
        let _writer = self.writer(mpi);
        let had_begun = self.state.has_begun.load(Ordering::Relaxed);
        self.state.has_begun.store(true, Ordering::Relaxed);
        !had_begun
    }

    pub fn note_flush(&self) {
        self.state.has_begun.store(false, Ordering::Relaxed);
    }

    /// Whether the origin would now apply a lone operation itself.
    pub fn applies_itself(&self) -> bool {
        self.apply.as_ref().is_some_and(OriginApply::is_target_absent)
    }

    /// Whether the target's table shows that all of `span` is attached.
    pub fn finds_attached(&self, mpi: InsideMpi, span: &Range<usize>) -> bool {
        self.regions.get().is_some_and(|regions| regions.lock(mpi).holds(span))
    }

    /// Follows an answer, which has settled whether the link has remote memory access.
    pub fn open_rma(&self) {
        if self.rma.get().is_none() {
            self.link.open_rma().map(|rma| self.rma.set(rma));
        }
    }

    /// Takes in the key that was asked for while the link was connecting, if that has come.
    #[inline(always)]
    pub fn take_key_ahead(&self) {
        let Some(keys) = self.keys.get().filter(|_| self.rma.get().is_none()) else { return };
        if keys.lock().take_ahead(|request| self.is_answered(request)) {
            self.open_rma();
        }
    }

    fn is_answered(&self, serial: u64) -> bool {
        self.state.answered.load(Ordering::Acquire) >= serial
    }

    pub fn has_messages_in_flight(&self) -> bool {
        !self.is_answered(self.state.issued.load(Ordering::Relaxed))
    }

    /// Whether there is certainly nothing to wait for, or to report.
    pub fn is_idle(&self) -> bool {
        !self.has_messages_in_flight()
            && !self.state.has_error.load(Ordering::Relaxed)
            && self.rma.get().is_none()
    }

    fn has_completed(&self, serial: Serial) -> bool {
        serial == 0 || self.rma.get().is_none_or(|rma| rma.has_completed(serial))
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        self.is_answered(ticket.request) && self.has_completed(ticket.rma)
    }

    /// Sends what is batched, and returns what completes all operations so far, as far as `scope`.
    pub fn try_flush(&self, mpi: InsideMpi, scope: FlushScope) -> Result<Ticket, Full> {
        self.note_flush();
        // Read first: a fetch that another thread adds later may stay in the batch. A message's
        // operand is copied at once, so only fetches matter at the origin.
        let (last_fetch, at_target) =
            (self.state.last_fetch.load(Ordering::Relaxed), scope == FlushScope::Target);
        let rma = self.rma.get().map_or(Ok(0), |rma| rma.try_flush(at_target))?;
        let issued = self.state.issued.load(Ordering::Relaxed);
        if !self.is_answered(issued) {
            Writer { origin: self, outbound: self.state.outbound.lock(mpi) }
                .try_send_batch(true)?;
        }
        Ok(Ticket { request: if at_target { issued } else { last_fetch }, rma })
    }

    /// `None` until the ticket is done, or the target is lost. No buffer is touched after that.
    pub fn poll(&self, ticket: Ticket) -> Option<Result> {
        if self.is_done(ticket) {
            return Some(Ok(()));
        }
        let cause = self.link.failure()?;
        self.abandon(&mut self.state.inbound.lock(), false);
        Some(if self.is_done(ticket) { Ok(()) } else { Err(lost(self.rank, cause)) })
    }

    #[cold]
    fn abandon(&self, inbound: &mut Inbound, discards: bool) {
        inbound.fetches.clear();
        self.rma.get().inspect(|rma| rma.halt(discards));
    }

    /// Follows a ticket that is done. Reports the first error that has not been reported.
    pub fn take_outcome(&self, ticket: Ticket) -> Result {
        self.take_key_ahead();
        if ticket.rma > 0 {
            self.retire(
                &mut self.state.inbound.lock(),
                self.state.answered.load(Ordering::Acquire),
            );
        }
        match self.state.has_error.load(Ordering::Relaxed) {
            true => self.take_error(&mut self.state.inbound.lock()),
            false => Ok(()),
        }
    }

    fn take_error(&self, inbound: &mut Inbound) -> Result {
        self.state.has_error.store(false, Ordering::Relaxed);
        inbound.error.take().map_or(Ok(()), Err)
    }

    /// Forgets the target's refusal of a request that was cut short, which has been reported already.
    pub fn forget_malformed(&self) {
        let mut inbound = self.state.inbound.lock();
        inbound.error.take_if(|error| error.class() == Class::Intern);
        self.state.has_error.store(inbound.error.is_some(), Ordering::Relaxed);
    }

    /// Forgets the operations on a lost target. Until then, every wait for them fails.
    pub fn discard_if_lost(&self, mpi: InsideMpi) {
        if self.link.failure().is_some() {
            let mut outbound = self.state.outbound.lock(mpi);
            self.abandon(&mut self.state.inbound.lock(), true);
            self.state.answered.store(outbound.discard_batch(), Ordering::Release);
        }
    }

    /// Has what `start` gives called once the ticket is done, unless it is already.
    pub fn track(&self, ticket: Ticket, start: impl FnOnce() -> Result<Completion>) -> Result {
        let mut inbound = self.state.inbound.lock();
        if self.is_done(ticket) {
            return self.take_error(&mut inbound);
        }
        let place = inbound.requests.partition_point(|&(other, _)| other <= ticket);
        inbound.requests.insert(place, (ticket, start()?));
        Ok(())
    }

    /// Keeps the operation of a request call, whose buffer is free, from staying in the batch while
    /// the program only waits for that request. If others are under way, it may still gather more:
    /// what `start` gives is then called by the turn of progress that sends the batch.
    pub fn track_batch(
        &self,
        mpi: InsideMpi,
        start: impl FnOnce() -> Result<Completion>,
    ) -> Result {
        let mut writer = Writer { origin: self, outbound: self.state.outbound.lock(mpi) };
        // Applying operations here takes a system call for each, so those gather too.
        if self.is_answered(writer.outbound.sent) && !self.applies_itself() {
            _ = writer.try_send_batch(true);
        }
        if writer.outbound.has_batch() {
            drop(writer);
            self.backlog.finish(start()?, Ok(()));
        }
        Ok(())
    }

    /// Hands the requests that are finished, with messages `answered` so far, to the backlog.
    fn retire(&self, inbound: &mut Inbound, answered: u64) {
        let is_due =
            |(due, _): &(Ticket, _)| due.request <= answered && self.has_completed(due.rma);
        while inbound.requests.front().is_some_and(is_due) {
            let Some((_, completion)) = inbound.requests.pop_front() else { break };
            self.backlog.finish(completion, self.take_error(inbound));
        }
    }

    /// To be asked under the lock of `inbound`, so that no buffer is touched once it is abandoned.
    fn accepts_replies(&self, from: ProcessId) -> bool {
        from == self.link.id() && self.link.failure().is_none()
    }

    pub(super) fn on_reply_arriving(&self, from: ProcessId, reply: &mut dyn Arriving) {
        let mut inbound = self.state.inbound.lock();
        if let Some(fetch) = inbound.fetches.front_mut().filter(|_| self.accepts_replies(from)) {
            fetch.receive_in_place(self.id(), reply);
        }
    }

    pub(super) fn on_reply(&self, from: ProcessId, header: &ReplyHeader, results: &[u8]) {
        let mut inbound = self.state.inbound.lock();
        if self.accepts_replies(from) {
            let serial = self.state.answered.load(Ordering::Relaxed) + 1;
            inbound.receive(self.rank, header, results);
            self.retire(&mut inbound, serial);
            self.state.has_error.store(inbound.error.is_some(), Ordering::Relaxed);
            self.state.answered.store(serial, Ordering::Release);
        }
    }

    /// One turn of progress. Returns false once it has left the backlog.
    fn advance(&self, mpi: InsideMpi) -> bool {
        let Some(outbound) = self.state.outbound.try_lock(mpi) else { return true };
        if let Some(cause) = self.link.failure() {
            let inbound = &mut *self.state.inbound.lock();
            self.abandon(inbound, false);
            for (_, completion) in inbound.requests.drain(..) {
                self.backlog.finish(completion, Err(lost(self.rank, cause)));
            }
        }
        let mut writer = Writer { origin: self, outbound };
        let mut is_done =
            writer.try_send_batch(true).is_ok() && self.is_answered(writer.outbound.sent);
        if let Some(rma) = self.rma.get() {
            is_done &= rma.try_flush(true).is_ok_and(|serial| rma.has_completed(serial));
            self.retire(
                &mut self.state.inbound.lock(),
                self.state.answered.load(Ordering::Acquire),
            );
        }
        if !is_done {
            self.link.wake();
        }
        writer.outbound.is_in_backlog = !is_done || self.state.has_error.load(Ordering::Relaxed);
        writer.outbound.is_in_backlog
    }
}
