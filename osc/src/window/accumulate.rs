//! The checks of the atomic operations, for any datatypes.

use super::Window;
use super::lenient::Mistake;
use crate::memory::layout::{Layout, Place};
use crate::memory::reduce::{self, Element, Reduction, is_swappable};
use crate::memory::{Action, Op};
use ferry_ffi::{Call, CallKind, HandleMap, OpHandle, ReduceOp, Result, error};

/// The size of each named type that a compare-and-swap has used all of.
pub static SWAP_BYTES: HandleMap<usize, 256> = HandleMap::empty();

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

    /// The operation is yet to be placed at its target.
    #[inline(never)]
    pub(super) fn check_accumulate<'a>(
        &self,
        call: Call<'a>,
        op: OpHandle,
        remote: Layout<'a>,
    ) -> Result<Op<Layout<'a>>> {
        if matches!(call.kind, CallKind::FetchAndOp(_)) && remote.datatype.predefined().is_none() {
            let error = error!(Type, "MPI_Fetch_and_op needs a predefined datatype");
            self.tolerate(Mistake::DERIVED_TYPE, error)?;
        }
        Reduction::learn(remote.datatype, op);
        let op = op
            .predefined()
            .ok_or_else(|| error!(Op, "an accumulate needs a predefined operation"))?;

        // Whichever buffer is not used borrows the target's layout, and is never touched.
        let (mut operand, mut result, mut bytes) = (remote, remote, remote.bytes);
        let mut element = if bytes > 0 { element_of(remote)? } else { None };
        if op != ReduceOp::NoOp {
            operand = Layout::of(call.origin, "origin")?;
            element = self.common_element(element, remote, operand, op)?;
            bytes = self.matched_bytes(remote, operand)?;
        }
        if call.fetches() {
            result = Layout::of(call.result, "result")?;
            element = self.common_element(element, remote, result, op)?;
            if self.matched_bytes(result, remote)? != bytes {
                let theirs = remote.bytes;
                return Err(error!(Type, "the origin has {bytes} bytes and the target {theirs}"));
            }
        }
        if bytes == 0 {
            return Ok(Op::new(Action::Get, 0, (remote, 0..0), operand, result));
        }

        let record = element.is_none().then(|| remote.datatype.size());
        if record.is_some() && !matches!(op, ReduceOp::Replace | ReduceOp::NoOp) {
            return Err(error!(Type, "MPI_{op} needs datatypes built from one predefined type"));
        }
        let element = element.unwrap_or_else(Element::byte);
        let reduction = Reduction::new(element, op)
            .ok_or_else(|| error!(Op, "MPI_{op} is not defined on {element} elements"))?;
        let action = Action::accumulate(reduction, call.fetches());
        Ok(Op { record, ..Op::new(action, bytes, (remote, 0..0), operand, result) })
    }

    /// The same for a compare-and-swap.
    #[inline(never)]
    pub(super) fn check_swap<'a>(&self, call: Call, layout: Layout<'a>) -> Result<Op<Layout<'a>>> {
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
        let [operand, result] = [call.origin, call.result].map(|it| layout.at(it.address));
        Ok(Op::new(Action::CompareAndSwap, bytes, (layout, 0..0), operand, result))
    }
}
