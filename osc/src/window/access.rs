//! Checks a call that moves data, for any datatypes, as far as the origin can.

use super::Window;
use super::lenient::Mistake;
use crate::memory::layout::{Layout, Place};
use crate::memory::{Action, Op};
use crate::path::{Peer, Placement};
use ferry_ffi::{Basic, Call, CallKind, Error, Family, Flavor, Result, Target, error};
use std::ops::Range;

/// The rank to issue an operation to, and the operation. `None` if there is nothing to do.
pub type Checked<'a> = Result<Option<(usize, Op<Layout<'a>>)>>;

/// The layout with its span, if all its bytes are among the first `size`. The gaps need not be.
#[inline(always)]
fn within(layout: Layout, size: usize) -> Option<(Layout, Range<usize>)> {
    let in_range = |span: Option<Range<usize>>| span.filter(|span| span.end <= size);
    let span = in_range(layout.span()).or_else(|| {
        let mut spans = layout.runs(0, layout.bytes).map(|run| in_range(run.span()));
        let first = spans.next()??;
        spans.try_fold(first, |all, span| {
            span.map(|it| all.start.min(it.start)..all.end.max(it.end))
        })
    });
    Some((layout, span?))
}

impl Window {
    /// Gives the error that the call is to give, if there is one.
    #[inline(always)]
    pub fn check<'a>(&self, call: Call<'a>) -> Checked<'a> {
        let Call { kind, origin, target, .. } = call;
        let admitted = self.epochs.admit(&self.peer(target.rank)?.hold, target.rank);
        admitted.or_else(|error| self.tolerate(Mistake::ACCESS_OUTSIDE_EPOCH, error))?;
        let remote = Layout::new(target.count, target.datatype, "target")?;
        let op = match kind {
            CallKind::Put | CallKind::Get => {
                let local = Layout::of(origin, "origin")?;
                let (action, to, from) = match call.fetches() {
                    true => (Action::Get, local, remote),
                    false => (Action::Put, remote, local),
                };
                Op::new(action, self.matched_bytes(to, from)?, (remote, 0..0), local, local)
            }
            CallKind::Accumulate(op) | CallKind::GetAccumulate(op) | CallKind::FetchAndOp(op) => {
                self.check_accumulate(call, op, remote)?
            }
            CallKind::CompareAndSwap(compare) => Op { compare, ..self.check_swap(call, remote)? },
        };
        if op.bytes == 0 {
            return Ok(None);
        }
        let peer = &self.peers[target.rank as usize];
        let offset = target.displacement.checked_mul(peer.unit as isize);
        let (rank, (target, span)) =
            match offset.and_then(|it| within(remote.at(it as usize), peer.size)) {
                Some(place) => (target.rank as usize, place),
                None => (0, self.locate_in_common_block(target, offset, remote)?),
            };
        Ok(Some((rank, Op { target, span, ..op })))
    }

    /// Programs address the whole of a contiguous shared window through one rank. It begins at rank 0.
    #[cold]
    fn locate_in_common_block<'a>(
        &self,
        target: Target,
        offset: Option<isize>,
        layout: Layout<'a>,
    ) -> Result<(Layout<'a>, Range<usize>)> {
        let find = || {
            let Placement::Together { total, .. } = self.peers.placement else { return None };
            let (base, start) = (self.peers[target.rank as usize].base, self.peers[0].base);
            within(layout.at(offset?.checked_add_unsigned(base - start)? as usize), total)
        };
        let error = self.out_of_range(target, layout.bytes);
        let Some(place) = find() else { return Err(error) };
        self.tolerate(Mistake::OTHER_RANKS_SEGMENT, error).map(|()| place)
    }

    #[cold]
    fn out_of_range(&self, Target { rank, displacement, .. }: Target, bytes: usize) -> Error {
        let Peer { size, unit, .. } = self.peers[rank as usize];
        let bounds = match self.flavor {
            Flavor::Dynamic => {
                format!("({displacement:#x}) is outside the memory that rank {rank} has attached")
            }
            _ => format!("(unit {unit}) is outside the {size} bytes of rank {rank}"),
        };
        error!(RmaRange, "an access of {bytes} bytes at displacement {displacement} {bounds}")
    }

    /// How much moves. As with a send and a receive, the destination may be the longer.
    #[inline]
    pub(super) fn matched_bytes(&self, to: Layout, from: Layout) -> Result<usize> {
        if from.bytes > to.bytes {
            let error =
                error!(Type, "{} bytes do not fit a destination of {}", from.bytes, to.bytes);
            self.tolerate(Mistake::LONG_SOURCE, error)?;
        }
        let may_differ = from.bytes > 0 && to.datatype != from.datatype;
        let basics = may_differ.then(|| to.datatype.named().zip(from.datatype.named())).flatten();
        if let Some((stored, given)) = basics.filter(|&(stored, given)| garbles(stored, given)) {
            let error = error!(Type, "{given} elements cannot be stored as {stored} ones");
            self.tolerate(Mistake::DIFFERENT_TYPES.forgiven_if(from.bytes == to.bytes), error)?;
        }
        Ok(from.bytes.min(to.bytes))
    }
}

/// Whether plain numbers would be read as different ones. Bytes and compound types stand in for
/// others in many working programs, so they pass.
fn garbles(to: Basic, from: Basic) -> bool {
    let kind = |basic: Basic| match basic.family {
        Family::Signed | Family::Unsigned if basic.size > 1 => Some((Family::Signed, basic.size)),
        Family::Real => Some((Family::Real, basic.size)),
        _ => None,
    };
    kind(to).zip(kind(from)).is_some_and(|(to, from)| to != from)
}
