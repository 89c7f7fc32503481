//! Turns operations into requests: short ones share one, and `transfer` cuts a long one into several.

mod transfer;

pub use transfer::{QUEUED_WHILE_CONNECTING, Transfer};

use super::Origin;
use super::inbound::Fetch;
use crate::memory::layout::{Run, RunEncoder, copy_bytes};
use crate::memory::{Action, Op};
use crate::message::command::Command;
use crate::message::wire::{
    OperationHeader, ReplyHeader, RequestHeader, padded, reply_bytes, result_bytes,
};
use ferry_ffi::{MpiMutexGuard, Result, error};
use ferry_transport::api::{Full, MessageSizes, Order, Payload, Reservation, Rma};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering;
use zerocopy::{FromBytes, IntoBytes};

#[derive(Default)]
pub(super) struct Outbound {
    /// Grows with use; only the first `batch_bytes` count.
    batch: Vec<u8>,
    batch_bytes: usize,
    batch_reply_bytes: usize,
    batch_entries: usize,
    /// Those of the batch. They are awaited once it is sent.
    fetches: Vec<Fetch>,
    /// The serial number of the last request.
    pub sent: u64,
    /// Whether the last request gets no reply, so that there is no telling when it is applied.
    is_unconfirmed: bool,
    pub is_in_backlog: bool,
    /// Requests up to this long need no further reservation.
    reserved: usize,
    /// Encloses the targets of the operations since [`Writer::take_span`].
    span: Option<Range<usize>>,
    /// Encloses the remote memory accesses that may be unflushed, if the transport reorders them.
    rma_span: Range<usize>,
}

impl Outbound {
    fn count_request(&mut self, wants_reply: bool) {
        self.sent += u64::from(wants_reply);
        self.is_unconfirmed = !wants_reply;
    }

    /// Returns false if there is no memory for `bytes` more in the batch.
    #[inline(always)]
    fn make_room(&mut self, bytes: usize) -> bool {
        let Self { batch, batch_bytes, .. } = self;
        if batch.len() < *batch_bytes + bytes {
            let length = (*batch_bytes + bytes).next_power_of_two();
            if batch.try_reserve_exact(length - batch.len()).is_err() {
                return false;
            }
            batch.resize(length, 0);
        }
        true
    }

    /// The batch must have room.
    #[inline(always)]
    fn append(&mut self, bytes: usize, reply_bytes: usize, fetch: Option<Fetch>) -> &mut [u8] {
        if let Some(fetch) = fetch {
            self.fetches.push(fetch);
        }
        self.batch_entries += 1;
        self.batch_bytes += bytes;
        self.batch_reply_bytes += reply_bytes;
        &mut self.batch[self.batch_bytes - bytes..self.batch_bytes]
    }

    fn clear_batch(&mut self) {
        (self.batch_bytes, self.batch_reply_bytes, self.batch_entries) = (0, 0, 0);
    }

    #[inline(always)]
    fn can_join_batch(&self, bytes: usize, reply_bytes: usize, sizes: &MessageSizes) -> bool {
        (self.batch_bytes + bytes).max(self.batch_reply_bytes + reply_bytes) <= sizes.batch
            && self.batch_entries < sizes.batch_entries
    }

    pub fn has_batch(&self) -> bool {
        self.batch_bytes > 0
    }

    /// Counts the batch as sent, without sending it. Returns `sent`.
    pub fn discard_batch(&mut self) -> u64 {
        self.sent += u64::from(self.has_batch());
        self.clear_batch();
        self.fetches.clear();
        self.sent
    }
}

/// One operation or command of a request.
pub struct Entry<'a> {
    header: OperationHeader,
    /// The address and the length of what follows the header.
    parts: [(usize, usize); 2],
    reply_bytes: usize,
    /// Until the origin awaits it.
    fetch: Option<Fetch>,
    _parts: PhantomData<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// The most bytes that [`Self::dense`] takes.
    pub const LONGEST_DENSE: usize = 16 << 10;

    /// # Safety
    /// The operand must stay readable until the entry is added, and the result writable until the
    /// operation is complete here.
    #[inline(always)]
    pub unsafe fn dense(
        &Op { action, bytes, target, operand, compare, result, .. }: &Op<usize>,
    ) -> Self {
        let is_swap = matches!(action, Action::CompareAndSwap);
        let part = |address, is_used| (address, if is_used { bytes } else { 0 });
        Self {
            header: OperationHeader::new(action, target, bytes),
            parts: [part(operand, action.has_operand()), part(compare, is_swap)],
            reply_bytes: reply_bytes(action, bytes),
            // SAFETY: passed on.
            fetch: action
                .fetches()
                .then(|| unsafe { Fetch::new(bytes, [Run::contiguous(result, bytes)].into()) }),
            _parts: PhantomData,
        }
    }

    /// A command that fetches nothing.
    pub fn command(command: Command, runs: Option<&'a RunEncoder>) -> Self {
        let header = runs.map_or(command.encode(), |runs| command.encode().with_runs(runs));
        let runs = runs.map_or(&[][..], RunEncoder::as_bytes);
        let parts = [(runs.as_ptr() as usize, runs.len()), (0, 0)];
        Self { header, parts, reply_bytes: 0, fetch: None, _parts: PhantomData }
    }

    /// A note for the race checker, in two parts.
    pub fn note(parts: [&'a [u8]; 2]) -> Self {
        let bytes = (parts[0].len() + parts[1].len()) as u32;
        let parts = parts.map(|part| (part.as_ptr() as usize, part.len()));
        Self { parts, ..Self::command(Command::Note { bytes }, None) }
    }

    /// # Safety
    /// `answer` must stay writable until the entry is complete here.
    pub unsafe fn fetching<T: FromBytes>(self, answer: *mut T) -> Self {
        let bytes = size_of::<T>();
        // SAFETY: passed on.
        let fetch = unsafe { Fetch::new(bytes, [Run::contiguous(answer as usize, bytes)].into()) };
        Self { reply_bytes: result_bytes(bytes), fetch: Some(fetch), ..self }
    }

    /// `body` is what follows its header.
    #[inline(always)]
    fn write_body(
        [(first, first_bytes), (second, second_bytes)]: [(usize, usize); 2],
        body: &mut [u8],
    ) {
        assert!(first_bytes + second_bytes <= body.len());
        // SAFETY: the entry's maker vouches for the parts, and the body has room for them.
        unsafe {
            copy_bytes(body.as_mut_ptr() as usize, first, first_bytes);
            copy_bytes(body.as_mut_ptr() as usize + first_bytes, second, second_bytes);
        }
    }

    /// In the request.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        OperationHeader::BYTES + padded(self.parts[0].1 + self.parts[1].1)
    }
}

/// The right to add to an origin's stream, which keeps the pieces of one operation together. After
/// `Full`, the same call must be repeated under the same writer until it succeeds.
pub struct Writer<'a> {
    pub(super) origin: &'a Origin,
    pub(super) outbound: MpiMutexGuard<'a, Outbound>,
}

impl Writer<'_> {
    /// Secures the memory for requests whose operations take up to `bytes`.
    #[inline(always)]
    pub fn reserve(&mut self, bytes: usize) -> Result<Reservation> {
        let length = size_of::<RequestHeader>() + bytes;
        if length <= self.outbound.reserved {
            return Ok(None);
        }
        let reservation =
            self.origin.link.reserve(length).map_err(|cause| error!(NoMem, "{cause}"))?;
        self.outbound.reserved = self.origin.sizes.reserved;
        Ok(reservation)
    }

    #[inline(always)]
    pub fn note_span(&mut self, span: &Range<usize>) {
        let all = self.outbound.span.get_or_insert(span.clone());
        *all = all.start.min(span.start)..all.end.max(span.end);
    }

    /// Whether the last request has asked for no reply.
    pub fn is_unconfirmed(&self) -> bool {
        self.outbound.is_unconfirmed
    }

    /// What encloses the spans that have been noted since the last call.
    pub fn take_span(&mut self) -> Option<Range<usize>> {
        self.outbound.span.take()
    }

    /// The hot path: adds the entry to the batch, unless anything else would have to be done first.
    #[inline(always)]
    pub fn try_batch(&mut self, entry: Entry) -> bool {
        let (Origin { state, sizes, rma, .. }, outbound) = (self.origin, &mut *self.outbound);
        let (bytes, reply_bytes) = (entry.bytes(), entry.reply_bytes);
        let fits = outbound.can_join_batch(bytes, reply_bytes, sizes)
            && bytes.max(reply_bytes) <= sizes.batched
            && outbound.batch_bytes + bytes <= outbound.batch.len().min(outbound.reserved)
            && rma.get().is_none();
        if fits {
            state.issued.store(outbound.sent + 1, Ordering::Relaxed);
            if entry.fetch.is_some() {
                state.last_fetch.store(outbound.sent + 1, Ordering::Relaxed);
            }
            let (head, body) = outbound
                .append(bytes, reply_bytes, entry.fetch)
                .split_at_mut(OperationHeader::BYTES);
            head.copy_from_slice(entry.header.as_bytes());
            Entry::write_body(entry.parts, body);
        }
        fits
    }

    pub fn try_add(&mut self, entry: &mut Entry) -> Result<(), Full> {
        let Entry { header, parts, reply_bytes, .. } = *entry;
        let (body_bytes, fill) =
            (entry.bytes() - OperationHeader::BYTES, |body: &mut _| Entry::write_body(parts, body));
        self.try_add_with(header, body_bytes, Some(reply_bytes), &mut entry.fetch, None, fill)
    }

    /// The same for a fetch that no local flush need wait for. Returns the serial number of its request.
    pub fn try_add_unawaited(&mut self, entry: &mut Entry) -> Result<u64, Full> {
        let state = &self.origin.state;
        let last_fetch = state.last_fetch.load(Ordering::Relaxed);
        let outcome = self.try_add(entry);
        state.last_fetch.store(last_fetch, Ordering::Relaxed);
        outcome.map(|()| state.issued.load(Ordering::Relaxed))
    }

    /// `fill` writes what follows the header, and is called at most once. Only an entry with a
    /// payload can do without a `reply`, which is the room for its result.
    #[inline(always)]
    fn try_add_with(
        &mut self,
        header: OperationHeader,
        body_bytes: usize,
        reply: Option<usize>,
        fetch: &mut Option<Fetch>,
        payload: Option<Payload>,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<(), Full> {
        let (origin, reply_bytes) = (self.origin, reply.unwrap_or(0));
        let bytes = OperationHeader::BYTES + body_bytes;
        let mut fill = move |room: &mut [u8]| {
            let (head, body) = room.split_at_mut(OperationHeader::BYTES);
            head.copy_from_slice(header.as_bytes());
            fill(body);
        };
        let is_alone = payload.is_some()
            || bytes.max(reply_bytes) > origin.sizes.batched
            || !self.outbound.make_room(bytes);
        if is_alone || !self.outbound.can_join_batch(bytes, reply_bytes, &origin.sizes) {
            self.try_send_batch(true)?;
        }

        let serial = self.outbound.sent + 1;
        origin.state.issued.store(serial, Ordering::Relaxed);
        // In this order: a flush that finds no put to confirm must find the message.
        if let Some(rma) = origin.rma.get() {
            self.try_follow_rma(&**rma)?;
        }
        if fetch.is_some() {
            origin.state.last_fetch.store(serial, Ordering::Relaxed);
        }
        if is_alone {
            if let Some(fetch) = fetch.take() {
                origin.state.inbound.lock().fetches.push_back(fetch);
            }
            origin.try_call(bytes, reply, payload, fill)?;
            self.outbound.count_request(reply.is_some());
        } else {
            fill(self.outbound.append(bytes, reply_bytes, fetch.take()));
        }
        Ok(())
    }

    /// Sends the batch without asking for a reply, unless it fetches. No flush may be under way.
    pub fn try_send_unconfirmed(&mut self) -> Result<(), Full> {
        self.try_send_batch(self.outbound.batch_reply_bytes > 0)?;
        self.origin.state.issued.store(self.outbound.sent, Ordering::Relaxed);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn try_send_batch(&mut self, wants_reply: bool) -> Result<(), Full> {
        let (origin, mpi, outbound) = (self.origin, self.outbound.mpi, &mut *self.outbound);
        let (batch, sent) = (&outbound.batch[..outbound.batch_bytes], outbound.sent);
        if batch.is_empty() {
            return Ok(());
        }
        if !outbound.fetches.is_empty() {
            let awaited = &mut origin.state.inbound.lock().fetches;
            // The buffers of a lost target's fetches may be gone.
            if origin.link.failure().is_some() {
                outbound.fetches.clear();
            }
            awaited.extend(outbound.fetches.drain(..));
        }
        let on_reply = |results: &[u8]| {
            origin.state.inbound.lock().receive(
                origin.rank,
                &ReplyHeader::done(origin.id()),
                results,
            );
            // Release: as for a reply.
            origin.state.answered.store(sent + 1, Ordering::Release);
        };
        // It must not overtake a request that is on its way.
        let is_next = wants_reply && !outbound.is_unconfirmed && origin.is_answered(sent);
        let apply = origin.apply.as_ref().filter(|apply| is_next && apply.is_target_absent());
        let is_attached = |span: &_| origin.finds_attached(mpi, span);
        // SAFETY: operations reach a batch only once they are checked.
        if apply.and_then(|apply| unsafe { apply.serve(batch, is_attached, on_reply) }).is_none() {
            let reply_bytes = wants_reply.then_some(outbound.batch_reply_bytes);
            origin.try_call(batch.len(), reply_bytes, None, |room| room.copy_from_slice(batch))?;
        }
        outbound.clear_batch();
        outbound.count_request(wants_reply);
        Ok(())
    }

    /// Lets a remote memory access to `span` follow, once it cannot overtake one to the same bytes.
    pub fn try_begin_rma(&mut self, rma: &dyn Rma, span: &Range<usize>) -> Result<(), Full> {
        if rma.domain().capabilities().order == Order::None {
            let Range { start, end } = self.outbound.rma_span;
            self.outbound.rma_span = match start < span.end && span.start < end {
                true => self.try_finish_rma(rma).map(|()| span.clone())?,
                false => start.min(span.start)..end.max(span.end),
            };
        }
        Ok(())
    }

    /// Lets a message follow, once it cannot overtake a remote memory access.
    #[inline(never)]
    fn try_follow_rma(&self, rma: &dyn Rma) -> Result<(), Full> {
        if rma.domain().capabilities().order != Order::Messages {
            return self.try_finish_rma(rma);
        }
        rma.leave_flush_to_message();
        Ok(())
    }

    fn try_finish_rma(&self, rma: &dyn Rma) -> Result<(), Full> {
        let is_done =
            rma.has_completed(rma.try_flush(true)?) || self.origin.link.failure().is_some();
        is_done.then_some(()).ok_or(Full)
    }
}
