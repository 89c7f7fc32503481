//! The checks of the atomic operations, for any datatypes.

use super::Window;
use super::access::{SWAP_BYTES, swap_op};
use super::lenient::Mistake;
use crate::gpu;
use crate::memory::layout::{Layout, Place, copy_bytes};
use crate::memory::reduce::{self, Element, Reduction, is_swappable};
use crate::memory::{Action, Op};
use ferry_ffi::{Accumulate, CompareAndSwap, InsideMpi, ReduceOp, Result, error};
use std::ops::Range;

/// The type of all its elements. `None` if they differ, or if a member has none.
fn element_of(layout: Layout) -> Result<Option<Element>> {
    let supported = |basic| {
        Element::of(basic).ok_or_else(|| error!(Type, "{basic} elements are not supported"))
    };
    layout.datatype.base().map(supported).transpose()
}

impl Window {
    /// What is left of the target's `element` type, given a buffer on the other side. Only an
    /// operation that just moves bytes can do without one.
    fn common_element(
        &self,
        element: Option<Element>,
        target: Layout,
        buffer: Layout,
        op: ReduceOp,
    ) -> Result<Option<Element>> {
        if element.is_none() || buffer.bytes == 0 || buffer.datatype == target.datatype {
            return Ok(element);
        }
        match (element, element_of(buffer)?) {
            (Some(theirs), Some(ours)) if theirs != ours => {
                let error = error!(Type, "an accumulate cannot mix {ours} and {theirs} elements");
                if !matches!(op, ReduceOp::Replace | ReduceOp::NoOp) {
                    return Err(error);
                }
                let mistake = Mistake::DIFFERENT_TYPES.forgiven_if(buffer.bytes == target.bytes);
                self.tolerate(mistake, error).map(|()| None)
            }
            (_, ours) => Ok(ours),
        }
    }

    /// # Safety
    /// The buffers must be valid as MPI requires.
    #[inline(never)]
    pub(super) unsafe fn accumulate_any(&self, mpi: InsideMpi, call: Accumulate) -> Result {
        let Some((rank, mut op)) = self.check_accumulate(call)? else { return Ok(()) };
        // Programs do pass one variable as both the operand and the result of a fetch-and-op.
        let mut saved = [0_u8; Element::MAX_SIZE];
        let is_aliased = call.result.is_some_and(|result| result.address == call.origin.address)
            && op.action.has_operand()
            && !gpu::may_hold(op.operand, op.bytes);
        let span = is_aliased.then(|| op.operand.at(0).span()).flatten();
        if let Some(Range { start: 0, end: length @ ..=Element::MAX_SIZE }) = span {
            // SAFETY: the operand spans that many bytes, and the copy has room for them.
            unsafe { copy_bytes(saved.as_mut_ptr() as usize, op.operand.address, length) };
            op.operand = op.operand.at(saved.as_ptr() as usize);
        }
        // SAFETY: the operation is checked, and every path reads so short an operand at once.
        unsafe { self.issue(mpi, rank, &op) }?;
        self.flush_if_outside_epoch(mpi, call.target.rank)
    }

    /// With the rank to issue it to. `None` if there is nothing to do.
    #[inline(always)]
    pub(super) fn check_accumulate<'a>(
        &self,
        call: Accumulate<'a>,
    ) -> Result<Option<(i32, Op<Layout<'a>>)>> {
        let remote = self.admit(call.target)?;
        let op = call
            .op
            .predefined()
            .ok_or_else(|| error!(Op, "an accumulate needs a predefined operation"))?;
        // Whichever buffer is not used borrows the target's layout, and is never touched.
        let (mut operand, mut result, mut bytes) = (remote, remote, remote.bytes);
        let mut element = if bytes > 0 { element_of(remote)? } else { None };
        if op != ReduceOp::NoOp {
            operand = Layout::new(call.origin.count, call.origin.datatype, "origin")?
                .at(call.origin.address);
            element = self.common_element(element, remote, operand, op)?;
            bytes = self.matched_bytes(remote, operand)?;
        }
        if let Some(buffer) = call.result {
            result = Layout::new(buffer.count, buffer.datatype, "result")?.at(buffer.address);
            element = self.common_element(element, remote, result, op)?;
            if self.matched_bytes(result, remote)? != bytes {
                return Err(error!(
                    Type,
                    "the origin has {bytes} bytes and the target {}", remote.bytes
                ));
            }
        }
        if bytes == 0 {
            return Ok(None);
        }
        let record = element.is_none().then(|| remote.datatype.size());
        if record.is_some() && !matches!(op, ReduceOp::Replace | ReduceOp::NoOp) {
            return Err(error!(
                Type,
                "MPI_{} needs datatypes built from one predefined type",
                op.name()
            ));
        }
        let element = element.unwrap_or_else(Element::byte);
        let reduction = Reduction::new(element, op)
            .ok_or_else(|| error!(Op, "MPI_{} is not defined on {element} elements", op.name()))?;
        let action = Action::accumulate(reduction, call.result.is_some());
        let (rank, place) = self.locate(call.target, remote)?;
        Ok(Some((rank, Op { record, ..Op::new(action, bytes, place, operand, result) })))
    }

    #[inline(never)]
    pub(super) fn check_swap(&self, call: CompareAndSwap) -> Result<(i32, Op<usize>)> {
        let layout = self.admit(call.target)?;
        let bytes = match layout.datatype.predefined() {
            Some(basic) => {
                let bytes = reduce::swap_bytes(basic).ok_or_else(|| {
                    error!(Type, "MPI_Compare_and_swap is not defined on {basic} elements")
                })?;
                if layout.datatype.named().is_some() && bytes == basic.size {
                    SWAP_BYTES.insert((layout.datatype.address(), 0), bytes);
                }
                bytes
            }
            None => {
                let error = error!(Type, "MPI_Compare_and_swap needs a predefined datatype");
                let bytes = match layout.datatype.base().filter(|it| it.size == layout.bytes) {
                    Some(basic) => reduce::swap_bytes(basic),
                    None => {
                        Some(layout.bytes).filter(|&it| it.is_power_of_two() && is_swappable(it))
                    }
                };
                let Some(bytes) = bytes.filter(|_| layout.contiguous() == Some(0)) else {
                    return Err(error);
                };
                self.tolerate(Mistake::DERIVED_TYPE, error).map(|()| bytes)?
            }
        };
        let (rank, (place, _)) = self.locate(call.target, layout)?;
        Ok((rank, swap_op(call, place.address, bytes)))
    }
}
