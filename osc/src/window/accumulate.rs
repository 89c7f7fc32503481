//! The atomic operations: accumulate, get-accumulate, fetch-and-op and compare-and-swap.

use super::Window;
use super::access::{Access, Dense};
use super::lenient::Mistake;
use super::member::Route;
use super::shortcut::is_plain;
use crate::control::Stripes;
use crate::layout::{Layout, copy, copy_bytes, zip};
use crate::protocol::Action;
use crate::reduce::{self, Element, MAX_SWAP, Plan, Reduction};
use crate::stats::Kind;
use ferry_ffi::{Basic, Buffer, Op, OpHandle, Result, Target, error};
use std::ops::Range;

/// The type of all its elements. `None` if they differ, or if a member has none.
#[inline]
fn element_of(layout: Layout) -> Result<Option<Element>> {
    let supported = |basic| {
        Element::of(basic).ok_or_else(|| error!(Type, "{basic} elements are not supported"))
    };
    layout.datatype.base().map(supported).transpose()
}

impl Window {
    /// What is left of the target's `element` type, given a buffer on the other side. Only an
    /// operation that just moves bytes can do without one.
    #[inline]
    fn common_element(
        &self,
        element: Option<Element>,
        target: Layout,
        buffer: Layout,
        op: Op,
    ) -> Result<Option<Element>> {
        if element.is_none() || buffer.bytes == 0 || buffer.datatype == target.datatype {
            return Ok(element);
        }
        match (element, element_of(buffer)?) {
            (Some(theirs), Some(ours)) if theirs != ours => {
                let error = error!(Type, "an accumulate cannot mix {ours} and {theirs} elements");
                if !matches!(op, Op::Replace | Op::NoOp) {
                    return Err(error);
                }
                self.tolerate(Mistake::DifferentTypes, error).map(|()| None)
            }
            (_, ours) => Ok(ours),
        }
    }

    /// # Safety
    /// The buffers must be valid as MPI requires.
    pub(super) unsafe fn combine_one(
        &self,
        origin: Buffer,
        result: Buffer,
        target: Target,
        op: OpHandle,
    ) -> Result {
        if target.datatype.is_usable() && target.datatype.predefined().is_none() {
            self.tolerate(
                Mistake::DerivedType,
                error!(Type, "MPI_Fetch_and_op needs a predefined datatype"),
            )?;
        }
        // SAFETY: passed on.
        unsafe { self.combine(origin, Some(result), target, op) }
    }

    /// # Safety
    /// The buffers must be valid as MPI requires.
    pub(super) unsafe fn combine(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: OpHandle,
    ) -> Result {
        // Finding the plan also lets the next such call take the shortcut.
        if let Some(plan) = Plan::find(target.datatype, op)
            && is_plain(plan, origin, result, target)
            && !self.is_for_nic(plan.size)
            && let Some(remote) = self.short_remote(target)
        {
            let (action, result) = (
                Action::accumulate(plan.reduction, result.is_some()),
                result.map_or(0, |result| result.address),
            );
            // SAFETY: the buffers in use are as long as the target.
            return unsafe {
                self.send_short(target.rank as usize, &remote, action, origin.address, result)
            };
        }
        let theirs = self.admit(target)?;
        let op = op
            .predefined()
            .ok_or_else(|| error!(Op, "an accumulate needs a predefined operation"))?;
        // Whichever buffer is not used borrows the target's layout, and is never touched.
        let (mut operand, mut fetched, mut bytes) = ((0, theirs), (0, theirs), theirs.bytes);
        let mut element = if theirs.bytes > 0 { element_of(theirs)? } else { None };
        if op != Op::NoOp {
            operand = (origin.address, Layout::new(origin.count, origin.datatype, "origin")?);
            element = self.common_element(element, theirs, operand.1, op)?;
            bytes = self.matched_bytes(theirs, operand.1)?;
        }
        if let Some(result) = result {
            fetched = (result.address, Layout::new(result.count, result.datatype, "result")?);
            element = self.common_element(element, theirs, fetched.1, op)?;
            if self.matched_bytes(fetched.1, theirs)? != bytes {
                return Err(error!(
                    Type,
                    "the origin has {bytes} bytes and the target {}", theirs.bytes
                ));
            }
        }
        if bytes == 0 {
            return Ok(());
        }
        let is_mixed = element.is_none();
        if is_mixed && !matches!(op, Op::Replace | Op::NoOp) {
            return Err(error!(
                Type,
                "MPI_{} needs datatypes built from one predefined type",
                op.name()
            ));
        }
        let element = element.unwrap_or_else(Element::byte);
        let reduction = Reduction::new(element, op)
            .ok_or_else(|| error!(Op, "MPI_{} is not defined on {element} elements", op.name()))?;
        let access = Access { is_mixed, ..self.access(target, theirs)? };
        // SAFETY: the target is in range and each buffer in use holds `bytes`.
        unsafe {
            if self.is_for_nic(element.size()) {
                return self.combine_by_nic(
                    &access,
                    reduction,
                    bytes,
                    operand,
                    result.map(|_| fetched),
                );
            }
            if access.member.route == Route::Messages {
                return self.send(
                    &access,
                    Action::accumulate(reduction, result.is_some()),
                    bytes,
                    operand,
                    fetched,
                );
            }
            combine_directly(&access, reduction, bytes, operand, result.map(|_| fetched));
        }
        self.count(access.member, None, Kind::Atomic, bytes);
        Ok(())
    }

    /// # Safety
    /// All three addresses must be valid for one element, as MPI requires.
    pub(super) unsafe fn swap(
        &self,
        new: usize,
        compare: usize,
        result: usize,
        target: Target,
    ) -> Result {
        let layout = self.admit(target)?;
        let basic = match layout.datatype.predefined() {
            Some(basic) => basic,
            None => {
                let error = error!(Type, "MPI_Compare_and_swap needs a predefined datatype");
                let is_one_element =
                    |basic: &Basic| basic.size == layout.bytes && layout.contiguous(0) == Some(0);
                let Some(basic) = layout.datatype.base().filter(is_one_element) else {
                    return Err(error);
                };
                self.tolerate(Mistake::DerivedType, error).map(|()| basic)?
            }
        };
        let size = reduce::swap_bytes(basic).ok_or_else(|| {
            error!(Type, "MPI_Compare_and_swap is not defined on {basic} elements")
        })?;
        let access = self.access(target, layout)?;
        // SAFETY: the target is in range, and the operand has room for both values.
        unsafe {
            if self.is_for_nic(size) && self.try_swap_by_nic(&access, new, compare, result)? {
                return Ok(());
            }
            if access.member.route == Route::Messages {
                let mut operand = [0_u8; 2 * MAX_SWAP];
                let operand = operand.as_mut_ptr() as usize;
                copy_bytes(operand, new, size);
                copy_bytes(operand + size, compare, size);
                let remote = Dense { member: access.member, offset: access.offset, bytes: size };
                return self.send_short(
                    target.rank as usize,
                    &remote,
                    Action::CompareAndSwap,
                    operand,
                    result,
                );
            }
            let _held = access.stripes().lock(access.span.clone());
            reduce::compare_and_swap(
                access.member.base + access.offset,
                new,
                compare,
                result,
                size,
            );
        }
        self.count(access.member, None, Kind::Atomic, size);
        Ok(())
    }
}

/// Works in pieces, so that small accumulates are not kept waiting behind a large one. Elements of
/// several types are not, since nothing says where they end.
///
/// # Safety
/// The target must be reachable, and the buffers must hold `bytes`.
unsafe fn combine_directly(
    access: &Access,
    reduction: Reduction,
    bytes: usize,
    (mut origin, origin_layout): (usize, Layout),
    result: Option<(usize, Layout)>,
) {
    // Programs do pass one variable as both the operand and the result of a fetch-and-op.
    let mut saved = [0_u8; Element::MAX_SIZE];
    if result.is_some_and(|(result, _)| result == origin)
        && reduction.has_operand()
        && let Some(Range { start: 0, end: length @ ..=Element::MAX_SIZE }) = origin_layout.span(0)
    {
        // SAFETY: the operand spans that many bytes, and the copy has room for them.
        unsafe { copy_bytes(saved.as_mut_ptr() as usize, origin, length) };
        origin = saved.as_ptr() as usize;
    }

    let mut target = access.layout.cursor(access.member.base.wrapping_add(access.offset));
    let mut origin = origin_layout.cursor(origin);
    let mut fetch = result.map(|(address, layout)| (layout.cursor(address), target.clone()));
    let first = access.layout.contiguous(access.offset);
    let mut done = 0;
    while done < bytes {
        let piece = match bytes - done {
            rest if rest <= Stripes::PIECE || access.is_mixed => rest,
            _ => reduction.element.round_down(Stripes::PIECE),
        };
        let span = first.map_or(access.span.clone(), |first| first + done..first + done + piece);
        let _held = access.stripes().lock(span);
        // SAFETY: passed on.
        unsafe {
            if let Some((result, old)) = &mut fetch {
                zip(result, old, piece, |blocks| copy(blocks));
            }
            reduction.apply(&mut target, &mut origin, piece);
        }
        done += piece;
    }
}
