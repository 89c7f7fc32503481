//! Checks the target and the buffers of an operation, as far as the origin can.
//!
//! The `dense` methods take the commonest calls: one dense type on all sides. They explain nothing,
//! so whatever they turn down, right or wrong, is checked again by the others.

use super::Window;
use super::lenient::Mistake;
use crate::memory::layout::{Layout, Place};
use crate::memory::reduce::Reduction;
use crate::memory::{Action, Op};
use crate::path::{DataPath, Peer};
use ferry_ffi::{
    Accumulate, Basic, Buffer, CompareAndSwap, Error, Family, Flavor, HandleMap, Result, Target,
    error,
};
use std::ops::Range;

/// The size of each named type that a compare-and-swap has used all of.
pub static SWAP_BYTES: HandleMap<usize, 256> = HandleMap::empty();

/// The rank to issue an operation to, its layout at its offset there, and the span of its bytes.
pub type Located<'a> = (i32, (Layout<'a>, Range<usize>));

/// The layout with its span, if all its bytes are among the first `size`.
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

#[inline(always)]
fn is_alike(buffer: Buffer, target: Target) -> bool {
    buffer.datatype == target.datatype && buffer.count == target.count
}

impl Window {
    /// Checks the epoch, and that `bytes` from `first` past the displacement are in range. Returns
    /// their offset. A negative length is too long.
    #[inline(always)]
    fn dense_offset(
        &self,
        peer: &Peer,
        target: Target,
        first: isize,
        bytes: usize,
    ) -> Option<usize> {
        self.epochs.is_open(&peer.hold).then_some(())?;
        let offset =
            target.displacement.checked_mul(peer.unit as isize)?.checked_add(first)? as usize;
        (offset < peer.size && bytes.wrapping_sub(1) < peer.size - offset).then_some(offset)
    }

    #[inline(always)]
    pub(super) fn dense_transfer(
        &self,
        peer: &Peer,
        action: Action,
        buffer: Buffer,
        target: Target,
    ) -> Option<Op<usize>> {
        let datatype =
            Some(target.datatype).filter(|it| it.is_dense() && is_alike(buffer, target))?;
        let bytes = target.count.checked_mul(datatype.size() as isize)? as usize;
        let first = datatype.true_bounds().0;
        let address = buffer.address.wrapping_add_signed(first);
        Some(Op::dense(
            action,
            self.dense_offset(peer, target, first, bytes)?,
            bytes,
            address,
            address,
        ))
    }

    /// `reduction` is that of the target's type, which has no padding.
    #[inline(always)]
    pub(super) fn dense_accumulate(
        &self,
        peer: &Peer,
        reduction: &'static Reduction,
        call: Accumulate,
    ) -> Option<Op<usize>> {
        let Accumulate { origin, result, target, .. } = call;
        let is_apart =
            |result: Buffer| is_alike(result, target) && result.address != origin.address;
        if !(result.is_none_or(is_apart) && (is_alike(origin, target) || !reduction.has_operand()))
        {
            return None;
        }
        let bytes = target.count.checked_mul(reduction.size() as isize)? as usize;
        let (action, result) =
            (Action::accumulate(reduction, result.is_some()), result.map_or(0, |it| it.address));
        Some(Op::dense(
            action,
            self.dense_offset(peer, target, 0, bytes)?,
            bytes,
            origin.address,
            result,
        ))
    }

    #[inline(always)]
    pub(super) fn dense_swap(&self, peer: &Peer, call: CompareAndSwap) -> Option<Op<usize>> {
        let bytes = *SWAP_BYTES.get((call.target.datatype.address(), 0))?;
        Some(swap_op(call, self.dense_offset(peer, call.target, 0, bytes)?, bytes))
    }

    /// Checks the rank and the epoch, and the target's count and type.
    #[inline]
    pub(super) fn admit<'a>(&self, target: Target<'a>) -> Result<Layout<'a>> {
        let admitted = self.epochs.admit(&self.peer(target.rank)?.hold, target.rank);
        admitted.or_else(|error| self.tolerate(Mistake::ACCESS_OUTSIDE_EPOCH, error))?;
        Layout::new(target.count, target.datatype, "target")
    }

    /// Checks the range of an admitted target that has some bytes. The gaps between those need not be
    /// in range.
    #[inline]
    pub(super) fn locate<'a>(&self, target: Target, layout: Layout<'a>) -> Result<Located<'a>> {
        let peer = &self.peers[target.rank as usize];
        let offset = target.displacement.checked_mul(peer.unit as isize);
        match offset.and_then(|offset| within(layout.at(offset as usize), peer.size)) {
            Some(place) => Ok((target.rank, place)),
            None => self.locate_in_common_block(target, offset, layout),
        }
    }

    /// Programs address the whole of a contiguous shared window through one rank. It begins at rank 0.
    #[cold]
    fn locate_in_common_block<'a>(
        &self,
        target: Target,
        offset: Option<isize>,
        layout: Layout<'a>,
    ) -> Result<Located<'a>> {
        let find = || {
            let (_, start, total) = self.peers.all.common_block?;
            let DataPath::Mapped { base } = self.peers[target.rank as usize].data else {
                return None;
            };
            within(layout.at(offset?.checked_add_unsigned(base - start)? as usize), total)
        };
        let error = self.out_of_range(target, layout.bytes);
        let Some(place) = find() else { return Err(error) };
        self.tolerate(Mistake::OTHER_RANKS_SEGMENT, error).map(|()| (0, place))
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

#[inline(always)]
pub fn swap_op(call: CompareAndSwap, offset: usize, bytes: usize) -> Op<usize> {
    Op {
        compare: call.compare,
        ..Op::dense(Action::CompareAndSwap, offset, bytes, call.origin, call.result)
    }
}
