//! The origin's side: the ordered stream of operations to one rank of one window.
//!
//! If the link has remote memory access, that is part of the stream. Its caller starts it only while
//! no message is unanswered, and a later message is kept behind it. So the target sees all in order.

mod apply;
mod backlog;
mod imports;
mod inbound;
mod silence;
mod writer;

pub use apply::OriginApply;
pub use backlog::{Backlog, Completion};
pub use imports::{Imported, Imports};
pub use inbound::{lost, out_of_range};
pub use writer::{LONGEST_DENSE, QUEUED_WHILE_CONNECTING, Writer};

use super::command::Command;
use super::target::TargetWindow;
use super::wire::{OriginId, ReplyHeader, RequestHeader, WindowId};
use crate::shared::Control;
use crate::wait;
use ferry_ffi::{Class, FlushScope, InsideMpi, MpiMutex, Result, error};
use ferry_transport::api::{Link, Mapping, MessageSizes, ProcessId, Rma, Serial};
use inbound::Inbound;
use parking_lot::Mutex;
use serde::de::DeserializeOwned as Answer;
use silence::Silence;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use writer::Outbound;

/// A point in an origin's stream of operations, to wait for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    request: u64,
    rma: Serial,
}

pub struct Origin {
    pub(super) header: RequestHeader,
    /// This rank's own part of the same window.
    window: Arc<TargetWindow>,
    /// The target's.
    pub rank: usize,
    pub link: Arc<dyn Link>,
    sizes: MessageSizes,
    backlog: Arc<Backlog>,
    apply: Option<OriginApply>,
    /// Set with the first key.
    pub rma: OnceLock<Box<dyn Rma>>,
    /// Nothing is waited for under its lock.
    pub imports: MpiMutex<Imports>,
    /// For a window that is imported at its first access: the address of offset zero, if that has mapped it.
    pub whole: OnceLock<Option<(usize, Mapping)>>,
    state: State,
}

#[derive(Default)]
struct State {
    /// May be held while waiting for room. Replies never need it, so they keep flowing.
    outbound: MpiMutex<Outbound>,
    inbound: Mutex<Inbound>,
    /// Requests have serial numbers from 1. These are the ones with the newest operation and the
    /// newest whose buffer is in use until its reply: a fetch, or one with a lent payload. Relaxed: a thread relies only on operations that happened before its call.
    issued: AtomicU64,
    last_with_buffer: AtomicU64,
    /// Stored with Release once a reply is delivered; loaded with Acquire by whoever waits for it.
    answered: AtomicU64,
    /// Whether `inbound` holds an error. Relaxed: set before `answered`, and read after it.
    has_error: AtomicBool,
    /// See [`Origin::begins_alone`]. Relaxed: it only chooses a path.
    has_begun: AtomicBool,
    /// One more than an offset whose key was asked for while the link was connecting. Relaxed: likewise.
    wanted_key: AtomicUsize,
    /// One more than the last reply after which a long silence was reported.
    reported_after: AtomicU64,
    /// While a request of the program's awaits a reply.
    silence: Mutex<Silence>,
}

impl Origin {
    /// To the part `target` of the window, which `rank` has.
    pub fn new(
        window: &Arc<TargetWindow>,
        backlog: &Arc<Backlog>,
        (id, rank, target): (OriginId, usize, WindowId),
        link: Arc<dyn Link>,
        control: Option<Control>,
        apply: Option<OriginApply>,
    ) -> Self {
        let (header, sizes) = (RequestHeader { window: target, origin: id }, link.sizes());
        let (window, backlog, (rma, whole, state)) =
            (window.clone(), backlog.clone(), Default::default());
        let imports = MpiMutex::new(Imports::new(link.clone(), control));
        Self { header, window, rank, link, sizes, backlog, imports, whole, apply, rma, state }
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

    /// Repeats `attempt` until it gives something.
    #[inline(always)]
    pub fn retry<T>(&self, mpi: InsideMpi, attempt: impl FnMut() -> Option<T>) -> T {
        let mut silence = Silence::default();
        wait::until(mpi, &self.window.providers, attempt, || {
            self.link.wake();
            wait::note_awaited(self.rank);
            self.note_silence(mpi, &mut silence, false);
        })
    }

    /// Sends a command that fetches nothing, ahead of what is batched.
    pub fn send_now(&self, mpi: InsideMpi, command: Command) {
        self.retry(mpi, || command.try_send(&*self.link, self.header.window).ok());
    }

    /// Sends a command to several targets side by side, and waits for their answers.
    pub fn ask_all<T: Answer>(
        mpi: InsideMpi,
        to: &[&Arc<Self>],
        command: Command,
    ) -> Vec<Result<T>> {
        let ask = |origin: &&Arc<Self>| {
            let (mut writer, mut answer) = (origin.writer(mpi), vec![0; command.answer_bytes()]);
            let _reserved = writer.reserve(command.bytes())?;
            // SAFETY: every origin is drained below, before its answer is dropped.
            unsafe { writer.add_question(command, &mut answer) };
            drop(writer);
            origin.send(mpi, FlushScope::Origin);
            Ok(answer)
        };
        let read = |(origin, answer): (&&Arc<Self>, Result<Vec<u8>>)| {
            let answer = answer?;
            origin.drain(mpi)?;
            postcard::from_bytes(&answer)
                .map_err(|cause| error!(Intern, "a garbled answer: {cause}"))
        };
        to.iter().zip(Vec::from_iter(to.iter().map(ask))).map(read).collect()
    }

    pub fn ask<T: Answer>(self: &Arc<Self>, mpi: InsideMpi, command: Command) -> Result<T> {
        Self::ask_all(mpi, &[self], command).remove(0)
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

    fn answered(&self) -> u64 {
        self.state.answered.load(Ordering::Acquire)
    }

    fn is_answered(&self, serial: u64) -> bool {
        self.answered() >= serial
    }

    /// Whether an operation has yet to finish with its buffer.
    pub fn uses_buffers(&self) -> bool {
        !self.is_answered(self.state.last_with_buffer.load(Ordering::Relaxed))
            || self.rma.get().is_some()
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
    pub fn send(&self, mpi: InsideMpi, scope: FlushScope) -> Ticket {
        self.note_flush();
        // Read first: a fetch that another thread adds later may stay in the batch.
        let (last_with_buffer, at_target) =
            (self.state.last_with_buffer.load(Ordering::Relaxed), scope == FlushScope::Target);
        let rma = self.rma.get().map_or(0, |rma| self.retry(mpi, || rma.try_flush(at_target).ok()));
        let issued = self.state.issued.load(Ordering::Relaxed);
        if !self.is_answered(issued) {
            Writer { origin: self, outbound: self.state.outbound.lock(mpi) }.send_batch(true);
        }
        Ticket { request: if at_target { issued } else { last_with_buffer }, rma }
    }

    /// Fails if the target is lost first. No buffer is touched after that.
    pub fn wait(&self, mpi: InsideMpi, ticket: Ticket) -> Result {
        self.retry(mpi, || {
            if self.is_done(ticket) {
                return Some(Ok(()));
            }
            let cause = self.link.failure()?;
            self.abandon(&mut self.state.inbound.lock(), false);
            Some(if self.is_done(ticket) { Ok(()) } else { Err(lost(self.rank, cause)) })
        })
    }

    /// Waits until every operation so far has been applied. Their errors stay for [`Self::finish`].
    pub fn drain(&self, mpi: InsideMpi) -> Result {
        self.wait(mpi, self.send(mpi, FlushScope::Target))
    }

    /// Waits for the ticket, completes the requests up to it, and reports the first error that has not been
    /// reported.
    #[inline(never)]
    pub fn finish(self: &Arc<Self>, mpi: InsideMpi, ticket: Ticket) -> Result {
        let outcome = self.wait(mpi, ticket);
        if outcome.is_ok() && self.state.wanted_key.load(Ordering::Relaxed) != 0 {
            self.fetch_wanted_key(mpi);
        }
        if ticket.rma > 0 {
            self.retire(&mut self.state.inbound.lock(), self.answered());
        }
        let outcome = outcome.and_then(|()| match self.state.has_error.load(Ordering::Relaxed) {
            true => self.take_error(&mut self.state.inbound.lock()),
            false => Ok(()),
        });
        self.backlog.complete_requests(mpi);
        outcome
    }

    #[cold]
    fn abandon(&self, inbound: &mut Inbound, discards: bool) {
        inbound.fetches.clear();
        self.rma.get().inspect(|rma| rma.halt(discards));
    }

    fn take_error(&self, inbound: &mut Inbound) -> Result {
        self.state.has_error.store(false, Ordering::Relaxed);
        inbound.error.take().map_or(Ok(()), Err)
    }

    /// Forgets the target's refusal of a request that was cut short, which has been reported already.
    fn forget_malformed(&self) {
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

    pub(super) fn on_reply(&self, from: ProcessId, header: &ReplyHeader, results: &[u8]) {
        let mut inbound = self.state.inbound.lock();
        // Under that lock, so that no buffer is touched once it is abandoned.
        if from == self.link.id() && self.link.failure().is_none() {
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
            self.retire(&mut self.state.inbound.lock(), self.answered());
        }
        if !is_done {
            self.link.wake();
        }
        writer.outbound.is_in_backlog = !is_done || self.state.has_error.load(Ordering::Relaxed);
        let stays = writer.outbound.is_in_backlog;
        drop(writer);
        if self.window.observers.inspector.get().is_some() && self.has_messages_in_flight() {
            self.state
                .silence
                .try_lock()
                .iter_mut()
                .for_each(|it| self.note_silence(mpi, it, true));
        }
        stays
    }
}
