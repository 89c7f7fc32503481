//! Turns operations into requests: short ones share one, and a long one is cut into several.

use super::inbound::Fetch;
use super::{Origin, Ticket};
use crate::memory::layout::{EncodedRuns, Place, Run, RunEncoder, copy_bytes, pack};
use crate::memory::{Action, Op};
use crate::message::command::Command;
use crate::message::cut::Cut;
use crate::message::wire::{
    OperationHeader, ReplyHeader, RequestHeader, operand_bytes, padded, reply_bytes, result_bytes,
};
use ferry_ffi::{InsideMpi, MpiMutexGuard, Result, error};
use ferry_transport::api::{Full, MessageSizes, Order, Payload, PayloadToken, Reservation, Rma};
use ferry_transport::memory::is_readable;
use std::ops::Range;
use std::slice::from_raw_parts;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use zerocopy::IntoBytes;

/// The most bytes that [`Writer::add_dense`] takes.
pub const LONGEST_DENSE: usize = 16 << 10;
/// A contiguous operand this long is not copied if the link can send it from where it lies.
const PAYLOAD_FROM: usize = 8 << 10;
/// Up to this long, an operation on a rank that is not yet connected is copied into the link's queue.
pub const QUEUED_WHILE_CONNECTING: usize = 1 << 20;

const HEADER: usize = size_of::<RequestHeader>();

/// Without room for `results` a request gets no reply, and has no serial number.
fn reply_length(results: Option<usize>) -> usize {
    results.map_or(0, |bytes| size_of::<ReplyHeader>() + bytes)
}

#[derive(Default)]
pub(super) struct Outbound {
    /// A request header, and `batch_bytes` of operations. It grows with use.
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
    /// The last request whose reply may be read from the window until it has come, or zero. Nothing but gets may
    /// follow meanwhile: a write, an unlock or a signal could change those bytes.
    lent_reply: u64,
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
    fn make_room(&mut self, header: &RequestHeader, bytes: usize) -> bool {
        let Self { batch, batch_bytes, .. } = self;
        if batch.len() < HEADER + *batch_bytes + bytes {
            let length = (HEADER + *batch_bytes + bytes).next_power_of_two();
            if batch.try_reserve_exact(length - batch.len()).is_err() {
                return false;
            }
            batch.resize(length, 0);
            batch[..HEADER].copy_from_slice(header.as_bytes());
        }
        true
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

/// The right to add to an origin's stream, which keeps the pieces of one operation together. What it adds
/// may stay in the batch until a flush.
pub struct Writer<'a> {
    pub(super) origin: &'a Origin,
    pub(super) outbound: MpiMutexGuard<'a, Outbound>,
}

impl Writer<'_> {
    /// Secures the memory for requests whose operations take up to `bytes`.
    #[inline(always)]
    pub fn reserve(&mut self, bytes: usize) -> Result<Reservation> {
        let length = HEADER + bytes;
        if length <= self.outbound.reserved {
            return Ok(None);
        }
        let reservation =
            self.origin.link.reserve(length).map_err(|cause| error!(NoMem, "{cause}"))?;
        self.outbound.reserved = self.origin.sizes.reserved;
        Ok(reservation)
    }

    #[inline(always)]
    fn note_span(&mut self, span: &Range<usize>) {
        let all = self.outbound.span.get_or_insert(span.clone());
        *all = all.start.min(span.start)..all.end.max(span.end);
    }

    #[inline(always)]
    fn await_lent_reply(&mut self, is_get: bool) {
        if !is_get && self.outbound.lent_reply > 0 {
            let ticket = Ticket { request: std::mem::take(&mut self.outbound.lent_reply), rma: 0 };
            // A flush reports a lost target.
            _ = self.origin.wait(self.outbound.mpi, ticket);
        }
    }

    /// Whether the last request has asked for no reply.
    pub fn is_unconfirmed(&self) -> bool {
        self.outbound.is_unconfirmed
    }

    /// What encloses the targets of the operations since the last call.
    pub fn take_span(&mut self) -> Option<Range<usize>> {
        self.outbound.span.take()
    }

    /// # Safety
    /// The operand must be readable, and the result stay writable until the operation is complete here.
    #[inline(always)]
    pub unsafe fn add_dense(mut self, op: &Op<usize>) -> Result {
        let &Op { action, bytes, target, operand, compare, result, .. } = op;
        let length = OperationHeader::BYTES + padded(operand_bytes(action, bytes));
        let _reserved = self.reserve(length)?;
        self.await_lent_reply(matches!(action, Action::Get));
        self.note_span(&op.span);
        // SAFETY: the result stays writable.
        let fetch = action
            .fetches()
            .then(|| unsafe { Fetch::new(bytes, [Run::contiguous(result, bytes)].into()) });
        self.add(
            length,
            Some(reply_bytes(action, bytes)),
            fetch,
            None,
            #[inline(always)]
            move |room| {
                let (head, body) = room.split_at_mut(OperationHeader::BYTES);
                head.copy_from_slice(OperationHeader::new(action, target, bytes).as_bytes());
                let body = body.as_mut_ptr() as usize;
                // SAFETY: the room is for the operand, and the value that a compare-and-swap expects.
                unsafe {
                    if action.has_operand() {
                        copy_bytes(body, operand, bytes);
                    }
                    if let Action::CompareAndSwap = action {
                        copy_bytes(body + bytes, compare, bytes);
                    }
                }
            },
        );
        Ok(())
    }

    /// For a command that fetches nothing.
    pub fn add_command(&mut self, command: Command) {
        self.await_lent_reply(false);
        self.add(command.bytes(), Some(0), None, None, |room| command.write(room));
    }

    /// # Safety
    /// The answer's room must stay until the command is complete here.
    pub(super) unsafe fn add_question(&mut self, command: Command, answer: &mut [u8]) {
        let place = Run::contiguous(answer.as_mut_ptr() as usize, answer.len());
        // SAFETY: the room stays.
        let fetch = unsafe { Fetch::new(answer.len(), [place].into()) };
        self.add(command.bytes(), Some(result_bytes(answer.len())), Some(fetch), None, |room| {
            command.write(room)
        });
    }

    /// Adds an entry of the `bytes` that `fill` writes. Only one with a payload can do without a `reply`,
    /// which is the room for its result.
    #[inline(always)]
    fn add(
        &mut self,
        bytes: usize,
        reply: Option<usize>,
        fetch: Option<Fetch>,
        payload: Option<Payload>,
        mut fill: impl FnMut(&mut [u8]),
    ) {
        let (Origin { state, sizes, rma, .. }, reply_bytes) = (self.origin, reply.unwrap_or(0));
        let is_short = payload.is_none() && bytes.max(reply_bytes) <= sizes.batched;
        let fits = is_short
            && self.outbound.can_join_batch(bytes, reply_bytes, sizes)
            && HEADER + self.outbound.batch_bytes + bytes <= self.outbound.batch.len()
            && rma.get().is_none();
        let is_batched = fits || self.make_way(bytes, reply_bytes, is_short);
        let outbound = &mut *self.outbound;
        state.issued.store(outbound.sent + 1, Ordering::Relaxed);
        if let Some(fetch) = fetch {
            state.last_with_buffer.store(outbound.sent + 1, Ordering::Relaxed);
            outbound.fetches.push(fetch);
        }
        if !is_batched {
            // Moved, so that what it holds can stay in registers on the other way.
            return self.send_alone(bytes, reply, payload, &mut { fill });
        }
        outbound.batch_entries += 1;
        outbound.batch_bytes += bytes;
        outbound.batch_reply_bytes += reply_bytes;
        fill(&mut outbound.batch[HEADER + outbound.batch_bytes - bytes..][..bytes]);
    }

    /// Does what must precede an entry. Returns whether that can then join the batch.
    #[inline(never)]
    fn make_way(&mut self, bytes: usize, reply_bytes: usize, is_short: bool) -> bool {
        let (origin, is_batched) =
            (self.origin, is_short && self.outbound.make_room(&self.origin.header, bytes));
        if !(is_batched && self.outbound.can_join_batch(bytes, reply_bytes, &origin.sizes)) {
            self.send_batch(true);
        }
        // In this order: a flush that finds no put to confirm must find the message.
        origin.state.issued.store(self.outbound.sent + 1, Ordering::Relaxed);
        // A message must not overtake a remote memory access.
        match origin.rma.get() {
            Some(rma) if rma.domain().capabilities().order == Order::Messages => {
                rma.leave_flush_to_message()
            }
            Some(rma) => self.finish_rma(&**rma),
            None => {}
        }
        is_batched
    }

    #[inline(never)]
    fn send_alone(
        &mut self,
        bytes: usize,
        reply: Option<usize>,
        payload: Option<Payload>,
        fill: &mut dyn FnMut(&mut [u8]),
    ) {
        self.await_fetches();
        let (Origin { link, header, sizes, state, .. }, serial) =
            (self.origin, self.outbound.sent + 1);
        if payload.is_some_and(|it| it.bytes().len() >= sizes.lent_from) {
            state.last_with_buffer.store(serial, Ordering::Relaxed);
        }
        if reply >= Some(sizes.lent_from) {
            self.outbound.lent_reply = serial;
        }
        let mut fill = |request: &mut [u8]| {
            request[..HEADER].copy_from_slice(header.as_bytes());
            fill(&mut request[HEADER..]);
        };
        let call = || link.try_call(HEADER + bytes, reply_length(reply), &mut fill, payload).ok();
        self.origin.retry(self.outbound.mpi, call);
        self.outbound.count_request(reply.is_some());
    }

    /// Sends the batch without asking for a reply, unless it fetches. No flush may be under way.
    pub fn send_unconfirmed(&mut self) {
        self.send_batch(self.outbound.batch_reply_bytes > 0);
        self.origin.state.issued.store(self.outbound.sent, Ordering::Relaxed);
    }

    pub(super) fn send_batch(&mut self, wants_reply: bool) {
        self.origin.retry(self.outbound.mpi, || self.try_send_batch(wants_reply).ok());
    }

    #[inline(always)]
    fn await_fetches(&mut self) {
        if !self.outbound.fetches.is_empty() {
            let awaited = &mut self.origin.state.inbound.lock().fetches;
            // The buffers of a lost target's fetches may be gone.
            if self.origin.link.failure().is_some() {
                self.outbound.fetches.clear();
            }
            awaited.extend(self.outbound.fetches.drain(..));
        }
    }

    #[inline(never)]
    pub(super) fn try_send_batch(&mut self, wants_reply: bool) -> Result<(), Full> {
        if !self.outbound.has_batch() {
            return Ok(());
        }
        self.await_fetches();
        let (origin, mpi, outbound) = (self.origin, self.outbound.mpi, &mut *self.outbound);
        let (batch, sent) = (&outbound.batch[..HEADER + outbound.batch_bytes], outbound.sent);
        // It must not overtake a request that is on its way.
        let is_next = wants_reply && !outbound.is_unconfirmed && origin.is_answered(sent);
        // SAFETY: operations reach a batch only once they are checked.
        let apply = || unsafe { origin.apply_itself(mpi, &batch[HEADER..]) };
        if is_next && origin.applies_itself() && apply().is_some() {
            // Release: as for a reply.
            origin.state.answered.store(sent + 1, Ordering::Release);
        } else {
            let reply_bytes = wants_reply.then_some(outbound.batch_reply_bytes);
            origin.link.try_call_with(batch, reply_length(reply_bytes))?;
        }
        outbound.clear_batch();
        outbound.count_request(wants_reply);
        Ok(())
    }

    /// Returns once a remote memory access to `span` cannot overtake one to the same bytes.
    pub fn begin_rma(&mut self, rma: &dyn Rma, span: &Range<usize>) {
        if rma.domain().capabilities().order == Order::None {
            let Range { start, end } = self.outbound.rma_span;
            self.outbound.rma_span = start.min(span.start)..end.max(span.end);
            if start < span.end && span.start < end {
                self.finish_rma(rma);
                self.outbound.rma_span = span.clone();
            }
        }
    }

    fn finish_rma(&self, rma: &dyn Rma) {
        let is_done = |serial| rma.has_completed(serial) || self.origin.link.failure().is_some();
        self.origin.retry(self.outbound.mpi, || rma.try_flush(true).ok().filter(|&it| is_done(it)));
    }
}

impl Origin {
    /// Adds an operation of any size and layout, and returns once the link has finished with its operand.
    /// If it does not travel whole, the target's own range check comes too late, so `check` comes first.
    ///
    /// # Safety
    /// As for [`Writer::add_dense`].
    #[inline(never)]
    pub unsafe fn add_in_pieces(
        self: &Arc<Self>,
        mpi: InsideMpi,
        op: &Op<impl Place>,
        check: impl FnOnce() -> Result,
    ) -> Result {
        let Op { action, bytes: mut left, record, .. } = *op;
        let cut = Cut { piece: self.sizes.piece, grain: action.element_bytes(left), record };
        let (mut target, mut operand) = (op.target.cursor(0, left), op.operand.cursor(0, left));
        let mut result = action.fetches().then(|| op.result.cursor(0, left));
        // Even a long operand is copied then. The caller would otherwise wait for the link to connect.
        let is_queued = action.has_operand()
            && (PAYLOAD_FROM..=QUEUED_WHILE_CONNECTING).contains(&left)
            && !self.link.try_connect();
        let (mut runs, mut bytes) = cut.next_piece(&mut target, left);
        let most_runs = match bytes == left {
            true => runs.as_bytes().len(),
            false => check().map(|()| (cut.most_runs() + cut.grain) * RunEncoder::LONGEST)?,
        };
        let (mut writer, mut token) = (self.writer(mpi), None::<Arc<PayloadToken>>);
        let _reserved = writer.reserve(
            OperationHeader::BYTES + most_runs + padded(operand_bytes(action, left.min(cut.piece))),
        )?;
        writer.await_lent_reply(matches!(action, Action::Get));
        writer.note_span(&op.span);
        loop {
            let mut may_stay =
                action.has_operand() && bytes >= PAYLOAD_FROM && bytes == padded(bytes);
            if may_stay && is_queued {
                // A copy would crash on an operand that the link can report as unreadable.
                let Run { start, length, .. } = operand.peek();
                may_stay = length >= bytes && !is_readable(start..start + bytes);
            }
            // SAFETY: the result stays writable, and the wait below outlasts the link's use of the operand.
            let (fetch, payload) = unsafe {
                let start = may_stay.then(|| operand.take_contiguous(bytes)).flatten();
                let payload = start.map(|it| {
                    Payload::new(from_raw_parts(it as _, bytes), token.get_or_insert_default())
                });
                (result.as_mut().map(|it| Fetch::new(bytes, it.take_runs(bytes))), payload)
            };
            let (header, list) = match EncodedRuns::new(runs.as_bytes()).next() {
                Some(run) if run.length == bytes => {
                    (OperationHeader::new(action, run.start, bytes), &[][..])
                }
                _ => (OperationHeader::new(action, 0, bytes).with_runs(&runs), runs.as_bytes()),
            };
            let head = OperationHeader::BYTES + list.len();
            let packed = payload.map_or(operand_bytes(action, bytes), |_| 0);
            left -= bytes;
            // The last piece's reply answers for the others.
            let reply = Some(reply_bytes(action, bytes))
                .filter(|&it| it > 0 || payload.is_none() || left == 0);
            writer.add(head + padded(packed), reply, fetch, payload, |room| {
                room[..OperationHeader::BYTES].copy_from_slice(header.as_bytes());
                room[OperationHeader::BYTES..head].copy_from_slice(list);
                // SAFETY: the operand is readable.
                unsafe { pack(&mut room[head..][..packed], &mut operand) };
            });
            if left == 0 {
                break;
            }
            // Or the helper would take this thread for absent, and compete with it for the replies.
            self.window.providers.poll();
            (runs, bytes) = cut.next_piece(&mut target, left);
        }
        drop(writer);
        if token.is_some_and(|mut it| {
            self.retry(mpi, || Arc::get_mut(&mut it).map(PayloadToken::was_unreadable))
        }) {
            self.drain(mpi)?;
            self.forget_malformed();
            let why = "a part of it is not mapped, or is protected";
            return Err(error!(Buffer, "the origin buffer cannot be read: {why}"));
        }
        Ok(())
    }
}
