//! Cuts an operation of any size and layout into pieces, and adds them to a writer one by one.

use super::Writer;
use crate::memory::layout::{Cursor, EncodedRuns, Place, Run, RunEncoder, pack};
use crate::memory::{Action, Op};
use crate::message::cut::Cut;
use crate::message::origin::Origin;
use crate::message::origin::inbound::Fetch;
use crate::message::wire::{OperationHeader, operand_bytes, padded, reply_bytes};
use ferry_transport::api::{Full, Payload, PayloadToken};
use ferry_transport::memory::is_readable;
use std::slice::from_raw_parts;
use std::sync::Arc;

/// A contiguous operand this long is not copied if the link can send it from where it lies.
const PAYLOAD_FROM: usize = 8 << 10;
/// Up to this long, an operation on a rank that is not yet connected is copied into the link's queue.
pub const QUEUED_WHILE_CONNECTING: usize = 1 << 20;

/// An operation, and how far it has been sent.
pub struct Transfer<P: Place> {
    action: Action,
    left: usize,
    cut: Cut,
    target: Cursor<P::Runs>,
    operand: Cursor<P::Runs>,
    result: Option<Cursor<P::Runs>>,
    /// The next to be added.
    piece: Piece,
    /// Whether to copy even a long operand. The caller would otherwise wait for the link to connect.
    is_queued: bool,
    /// Shared with the link while that reads the operand.
    pub token: Option<Arc<PayloadToken>>,
}

#[derive(Default)]
struct Piece {
    runs: RunEncoder,
    bytes: usize,
    fetch: Option<Fetch>,
    /// The address of its operand, if that is not copied.
    in_place: Option<usize>,
}

impl<P: Place> Transfer<P> {
    /// # Safety
    /// As for [`super::Entry::dense`], but the operand must stay readable while `token` has other owners.
    pub unsafe fn new(op: &Op<P>, origin: &Origin) -> Self {
        let Op { action, bytes, record, .. } = *op;
        let mut transfer = Self {
            action,
            left: bytes,
            cut: Cut { piece: origin.sizes.piece, grain: action.element_bytes(bytes), record },
            target: op.target.cursor(0, bytes),
            operand: op.operand.cursor(0, bytes),
            result: action.fetches().then(|| op.result.cursor(0, bytes)),
            piece: Piece::default(),
            is_queued: action.has_operand()
                && (PAYLOAD_FROM..=QUEUED_WHILE_CONNECTING).contains(&bytes)
                && !origin.link.try_connect(),
            token: None,
        };
        transfer.cut_piece();
        transfer
    }

    fn cut_piece(&mut self) {
        let (runs, bytes) = self.cut.next_piece(&mut self.target, self.left);
        // SAFETY: see `new`.
        let fetch =
            self.result.as_mut().map(|it| unsafe { Fetch::new(bytes, it.take_runs(bytes)) });
        let mut may_stay =
            self.action.has_operand() && bytes >= PAYLOAD_FROM && bytes == padded(bytes);
        if may_stay && self.is_queued {
            // A copy would crash on an operand that the link can report as unreadable.
            let Run { start, length, .. } = self.operand.peek();
            may_stay = length >= bytes && !is_readable(start..start + bytes);
        }
        let in_place = may_stay.then(|| self.operand.take_contiguous(bytes)).flatten();
        self.piece = Piece { runs, bytes, fetch, in_place };
    }

    /// Whether it travels whole, so that the target's own range check comes before any write.
    pub fn is_one_piece(&self) -> bool {
        self.piece.bytes == self.left
    }

    /// No piece takes more of a request.
    pub fn longest_piece(&self) -> usize {
        let runs = match self.is_one_piece() {
            true => self.piece.runs.as_bytes().len(),
            false => (self.cut.most_runs() + self.cut.grain) * RunEncoder::LONGEST,
        };
        OperationHeader::BYTES
            + runs
            + padded(operand_bytes(self.action, self.left.min(self.cut.piece)))
    }
}

impl Writer<'_> {
    /// Returns how many bytes are left.
    pub fn try_add_piece(&mut self, transfer: &mut Transfer<impl Place>) -> Result<usize, Full> {
        let Transfer { action, left, operand, piece, token, .. } = transfer;
        let Piece { ref runs, bytes, ref mut fetch, in_place } = *piece;
        let (header, list) = match EncodedRuns::new(runs.as_bytes()).next() {
            Some(run) if run.length == bytes => {
                (OperationHeader::new(*action, run.start, bytes), &[][..])
            }
            _ => (OperationHeader::new(*action, 0, bytes).with_runs(runs), runs.as_bytes()),
        };
        // SAFETY: see `Transfer::new`.
        let payload = in_place.map(|start| unsafe {
            Payload::new(from_raw_parts(start as _, bytes), token.get_or_insert_default())
        });
        let packed = if payload.is_some() { 0 } else { operand_bytes(*action, bytes) };
        // The last piece's reply answers for the others.
        let reply = Some(reply_bytes(*action, bytes))
            .filter(|&it| it > 0 || payload.is_none() || bytes == *left);
        self.try_add_with(
            header,
            size_of_val(list) + padded(packed),
            reply,
            fetch,
            payload,
            |body| {
                let (head, room) = body.split_at_mut(size_of_val(list));
                head.copy_from_slice(list);
                // SAFETY: see `Transfer::new`.
                unsafe { pack(&mut room[..packed], operand) };
            },
        )?;
        transfer.left -= bytes;
        if transfer.left > 0 {
            transfer.cut_piece();
        }
        Ok(transfer.left)
    }
}
