//! The origin's side: the ordered stream of requests to one rank of one window.

mod borrow;
mod rdma;
mod stand_in;
mod writer;

pub use stand_in::StandIn;
pub(super) use writer::Writer;

use super::inbound::{Inbound, lost};
use super::keyring::{Borrowed, Loan};
use super::wire::{ReplyHeader, RequestHeader};
use super::{Key, Patience, Switchboard, in_place};
use ferry_ffi::{Class, Error, Latch, Reach, Request, Result};
use ferry_transport::{Arriving, Link, ProcessId};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rdma::Rdma;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use writer::Outbound;

/// A point in a channel's stream of operations, to wait for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    message: u64,
    /// Of the queue pair's work requests.
    work: u64,
}

pub struct Channel {
    header: RequestHeader,
    /// This rank's own exposure in the same window.
    pub(super) window: Key,
    pub(super) rank: usize,
    pub(super) link: Link,
    /// May be held while waiting for room. Replies never need it, so they keep flowing.
    outbound: Latch<Outbound>,
    inbound: Mutex<Inbound>,
    /// Requests have serial numbers from 1. These are the ones with the newest operation and the
    /// newest fetch. Relaxed: a thread relies only on operations that happened before its call.
    issued: AtomicU64,
    last_fetch: AtomicU64,
    /// Stored with Release once a reply is delivered; loaded with Acquire by whoever waits for it.
    answered: AtomicU64,
    /// Whether `inbound` holds a fault. Relaxed: set before `answered`, and read after it.
    has_fault: AtomicBool,
    stand_in: Option<StandIn>,
    /// These three are set when a key is first asked for.
    rdma: OnceLock<Rdma>,
    borrowed: OnceLock<Arc<Mutex<Borrowed>>>,
    lock_loan: OnceCell<Loan>,
}

impl Channel {
    /// From this rank's `window` to the `exposure` of `rank`.
    pub fn new(
        key: Key,
        window: Key,
        rank: usize,
        link: Link,
        exposure: Key,
        stand_in: Option<StandIn>,
    ) -> Self {
        Self {
            header: RequestHeader { exposure, channel: key },
            window,
            rank,
            link,
            outbound: Latch::default(),
            inbound: Mutex::default(),
            issued: AtomicU64::new(0),
            last_fetch: AtomicU64::new(0),
            answered: AtomicU64::new(0),
            has_fault: AtomicBool::new(false),
            stand_in,
            rdma: OnceLock::new(),
            borrowed: OnceLock::new(),
            lock_loan: OnceCell::new(),
        }
    }

    pub(super) fn key(&self) -> Key {
        self.header.channel
    }

    #[inline(always)]
    pub(super) fn writer(self: &Arc<Self>, switchboard: &Switchboard) -> Writer<'_> {
        let mut outbound = self.outbound.lock();
        if !outbound.is_in_backlog {
            outbound.is_in_backlog = true;
            switchboard.add_to_backlog(self.clone());
        }
        Writer { channel: self, outbound }
    }

    #[inline]
    fn is_answered(&self, serial: u64) -> bool {
        self.answered.load(Ordering::Acquire) >= serial
    }

    #[inline]
    pub fn has_messages_in_flight(&self) -> bool {
        !self.is_answered(self.issued.load(Ordering::Relaxed))
    }

    /// Whether there is certainly nothing to wait for, or to report.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.has_messages_in_flight()
            && !self.has_fault.load(Ordering::Relaxed)
            && !self.has_queue_pair()
    }

    #[inline]
    fn has_completed(&self, work: u64) -> bool {
        work == 0 || self.rdma.get().is_none_or(|rdma| rdma.has_completed(work))
    }

    #[inline]
    fn is_done(&self, ticket: Ticket) -> bool {
        self.is_answered(ticket.message) && self.has_completed(ticket.work)
    }

    #[inline]
    pub fn has_queue_pair(&self) -> bool {
        self.rdma.get().is_some()
    }

    /// Sends what is batched, and returns what completes all operations so far, as far as `reach`.
    #[inline]
    pub fn send<P: Patience>(&self, reach: Reach) -> Ticket {
        // Read first: a fetch that another thread adds later may stay in the batch. A message's
        // operand is copied at once, so only fetches matter at the origin.
        let (last_fetch, mut work) = (self.last_fetch.load(Ordering::Relaxed), 0);
        if let Some(rdma) = self.rdma.get() {
            P::until(|| rdma.try_send(reach).map(|serial| work = serial).is_some(), || {});
        }
        let issued = self.issued.load(Ordering::Relaxed);
        if !self.is_answered(issued) {
            Writer { channel: self, outbound: self.outbound.lock() }.send_batch::<P>();
        }
        Ticket { message: if reach == Reach::Target { issued } else { last_fetch }, work }
    }

    /// Fails if the target is lost first. No buffer is touched after that.
    #[inline]
    fn wait_for<P: Patience>(&self, ticket: Ticket) -> Result {
        P::until(|| self.is_done(ticket) || self.link.failure().is_some(), || self.link.nudge());
        if self.is_done(ticket) {
            return Ok(());
        }
        self.abandon(&mut self.inbound.lock());
        Err(self.lost())
    }

    fn abandon(&self, inbound: &mut Inbound) {
        inbound.fetches.clear();
        self.rdma.get().inspect(|rdma| rdma.abandon());
    }

    fn lost(&self) -> Error {
        lost(self.rank, self.link.failure().unwrap_or_default())
    }

    /// Waits until every operation so far has been applied. Faults stay for [`Self::finish`].
    pub fn drain<P: Patience>(&self) -> Result {
        self.wait_for::<P>(self.send::<P>(Reach::Target))
    }

    /// Waits for the target to refuse a request that was cut short, which has been reported already.
    pub(super) fn forget_malformed<P: Patience>(&self) -> Result {
        self.drain::<P>()?;
        let mut inbound = self.inbound.lock();
        inbound.fault.take_if(|fault| fault.class() == Class::Intern);
        self.has_fault.store(inbound.fault.is_some(), Ordering::Relaxed);
        Ok(())
    }

    /// Waits for operations that have been sent, and reports the first fault that has
    /// not been reported. Operations that were lost fail every such call until [`Self::write_off`].
    #[inline]
    pub fn finish<P: Patience>(&self, switchboard: &Switchboard, ticket: Ticket) -> Result {
        self.wait_for::<P>(ticket)?;
        if ticket.work > 0 {
            self.retire(
                switchboard,
                &mut self.inbound.lock(),
                self.answered.load(Ordering::Acquire),
            );
        }
        if self.has_fault.load(Ordering::Relaxed) {
            self.take_fault(&mut self.inbound.lock())
        } else {
            Ok(())
        }
    }

    /// Forgets the operations on a lost target, once the call that ends their epoch has failed.
    pub fn write_off(&self) {
        if self.link.failure().is_some() {
            let mut outbound = self.outbound.lock();
            outbound.discard_batch();
            self.inbound.lock().fetches.clear();
            self.rdma.get().inspect(|rdma| rdma.write_off());
            self.answered.store(outbound.sent, Ordering::Release);
        }
    }

    /// The target's rank, if it is lost.
    pub fn lost_rank(&self) -> Option<usize> {
        self.link.failure().map(|_| self.rank)
    }

    fn take_fault(&self, inbound: &mut Inbound) -> Result {
        self.has_fault.store(false, Ordering::Relaxed);
        inbound.fault.take().map_or(Ok(()), Err)
    }

    /// Has the request from `start` completed once every buffer so far is free, unless they all are.
    pub fn track<P: Patience>(&self, start: impl FnOnce() -> Result<Request>) -> Result {
        let ticket = self.send::<P>(Reach::Origin);
        let mut inbound = self.inbound.lock();
        if self.is_done(ticket) {
            return self.take_fault(&mut inbound);
        }
        let place = inbound.requests.partition_point(|&(other, _)| other <= ticket);
        inbound.requests.insert(place, (ticket, start()?));
        Ok(())
    }

    /// Keeps the operation of a request call, whose buffer is free, from staying in the batch while
    /// the program only waits for that request. If others are under way, it may still gather more:
    /// the request from `start` is completed by the turn of progress that sends the batch.
    pub fn track_batch<P: Patience>(
        &self,
        switchboard: &Switchboard,
        start: impl FnOnce() -> Result<Request>,
    ) -> Result {
        let mut writer = Writer { channel: self, outbound: self.outbound.lock() };
        // Standing in takes a system call for each operation, so those gather too.
        if self.is_answered(writer.outbound.sent) && self.stand_in().is_none() {
            writer.send_batch::<P>();
        } else if writer.outbound.has_batch() {
            drop(writer);
            switchboard.finish(start()?, Ok(()));
        }
        Ok(())
    }

    /// Hands the requests that are finished, with messages `answered` so far, to the switchboard.
    #[inline]
    fn retire(&self, switchboard: &Switchboard, inbound: &mut Inbound, answered: u64) {
        while inbound
            .requests
            .front()
            .is_some_and(|(due, _)| due.message <= answered && self.has_completed(due.work))
            && let Some((_, request)) = inbound.requests.pop_front()
        {
            switchboard.finish(request, self.take_fault(inbound));
        }
    }

    /// To be asked under the lock of `inbound`, so that no buffer is touched once it is abandoned.
    #[inline]
    fn accepts_replies(&self, from: ProcessId) -> bool {
        from == self.link.id() && self.link.failure().is_none()
    }

    pub(super) fn on_reply_arriving(&self, from: ProcessId, reply: &mut dyn Arriving) {
        let mut inbound = self.inbound.lock();
        if let Some(fetch) = inbound.fetches.front_mut().filter(|_| self.accepts_replies(from)) {
            in_place::receive_fetch(self.key(), fetch, reply);
        }
    }

    pub(super) fn on_reply(
        &self,
        switchboard: &Switchboard,
        from: ProcessId,
        header: &ReplyHeader,
        results: &[u8],
    ) {
        let mut inbound = self.inbound.lock();
        let serial = self.answered.load(Ordering::Relaxed) + 1;
        if !self.accepts_replies(from) {
            return;
        }
        inbound.receive(self.rank, header, results);
        self.retire(switchboard, &mut inbound, serial);
        self.has_fault.store(inbound.fault.is_some(), Ordering::Relaxed);
        self.answered.store(serial, Ordering::Release);
    }

    /// Moves the channel along without waiting. Returns false once it has left the backlog.
    pub(super) fn tend(&self, switchboard: &Switchboard) -> bool {
        let Some(outbound) = self.outbound.try_lock() else { return true };
        if self.link.failure().is_some() {
            let inbound = &mut *self.inbound.lock();
            self.abandon(inbound);
            inbound
                .requests
                .drain(..)
                .for_each(|(_, request)| switchboard.finish(request, Err(self.lost())));
        }
        let mut writer = Writer { channel: self, outbound };
        let mut is_done = writer.try_send_batch(true) && self.is_answered(writer.outbound.sent);
        if let Some(rdma) = self.rdma.get() {
            is_done &= rdma.try_send(Reach::Target).is_some_and(|work| rdma.has_completed(work));
            self.retire(
                switchboard,
                &mut self.inbound.lock(),
                self.answered.load(Ordering::Acquire),
            );
        }
        if !is_done {
            self.link.nudge();
        }
        writer.outbound.is_in_backlog = !is_done || self.has_fault.load(Ordering::Relaxed);
        writer.outbound.is_in_backlog
    }
}
