//! The hot path: operations on memory that this rank can reach, with one dense type on all sides.
//!
//! Every check is made here too, but none explains itself. Whatever is turned down, right or wrong,
//! takes the full path, which handles all cases.

use super::Window;
use super::access::{Dense, alike};
use super::flush::order_memory;
use super::member::{Member, Route};
use crate::layout::copy_bytes;
use crate::reduce::{self, Plan};
use ferry_ffi::{Basic, Buffer, OpHandle, Reach, Shortcuts, Target};

#[inline(always)]
fn direct_size(member: &Member) -> usize {
    member.direct_size
}

impl Dense<'_> {
    /// Runs `work` on the address and number of its bytes, if their stripe can be had at once.
    #[inline(always)]
    fn try_atomically(&self, work: impl FnOnce(usize, usize)) -> bool {
        let Some(control) = &self.member.control else { return false };
        let (address, bytes) = (self.address(), self.bytes);
        control.stripes().try_with(
            self.span(),
            #[inline(always)]
            || work(address, bytes),
        )
    }
}

impl Window {
    /// The addresses of the origin's bytes and of the target's, and their number.
    #[inline(always)]
    fn plain_copy(&self, origin: Buffer, target: Target) -> Option<(usize, usize, usize)> {
        let direct = self.dense(target, direct_size)?;
        Some((alike(origin, target)?, direct.address(), direct.bytes))
    }

    #[inline(always)]
    fn plain_accumulate(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: OpHandle,
    ) -> Option<(&'static Plan, Dense<'_>)> {
        let plan = Plan::recall(target.datatype, op)
            .filter(|plan| is_plain(plan, origin, result, target))?;
        let direct =
            self.in_range(target, 0, plan.size * target.count as u32 as usize, direct_size)?;
        (target.count > 0
            && !self.nic.has_atomics
            && result.is_none_or(|result| result.address != origin.address))
        .then_some((plan, direct))
    }
}

/// Whether each buffer that an accumulate uses is laid out as its target is.
#[inline(always)]
pub fn is_plain(plan: &Plan, origin: Buffer, result: Option<Buffer>, target: Target) -> bool {
    // Not `alike`, whose address is of no use here and lengthens the hot path.
    let is_alike =
        |buffer: Buffer| buffer.datatype == target.datatype && buffer.count == target.count;
    (is_alike(origin) || !plan.reduction.has_operand()) && result.is_none_or(is_alike)
}

impl Shortcuts for Window {
    #[inline(always)]
    unsafe fn try_put(&self, origin: Buffer, target: Target) -> bool {
        let Some((origin, target, bytes)) = self.plain_copy(origin, target) else { return false };
        // SAFETY: the target is in range, and the origin is as long.
        unsafe { copy_bytes(target, origin, bytes) };
        true
    }

    #[inline(always)]
    unsafe fn try_get(&self, result: Buffer, target: Target) -> bool {
        let Some((result, target, bytes)) = self.plain_copy(result, target) else { return false };
        // SAFETY: the target is in range, and the result is as long.
        unsafe { copy_bytes(result, target, bytes) };
        true
    }

    #[inline(always)]
    unsafe fn try_accumulate(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: OpHandle,
    ) -> bool {
        let Some((plan, direct)) = self.plain_accumulate(origin, result, target, op) else {
            return false;
        };
        // SAFETY: the target is in range, and the buffers in use are as long.
        direct.try_atomically(
            #[inline(always)]
            |address, bytes| unsafe {
                if let Some(result) = result {
                    copy_bytes(result.address, address, bytes);
                }
                plan.reduction.apply_contiguous(
                    address,
                    origin.address,
                    target.count as usize,
                    bytes,
                );
            },
        )
    }

    #[inline(always)]
    unsafe fn try_compare_and_swap(
        &self,
        new: usize,
        compare: usize,
        result: usize,
        target: Target,
    ) -> bool {
        let is_whole = |basic: &Basic| reduce::swap_bytes(*basic) == Some(basic.size);
        let basic =
            target.datatype.named().filter(|basic| is_whole(basic) && !self.nic.has_atomics);
        let Some(direct) =
            basic.and_then(|basic| self.in_range(target, 0, basic.size, direct_size))
        else {
            return false;
        };
        // SAFETY: the target is in range, and the caller vouches for one element at the others.
        direct.try_atomically(
            #[inline(always)]
            |address, bytes| unsafe {
                reduce::compare_and_swap(address, new, compare, result, bytes);
            },
        )
    }

    #[inline(always)]
    fn try_flush(&self, rank: i32, reach: Reach) -> bool {
        let Some(member) = self.members.get(rank as usize) else { return false };
        let is_done = self.epochs.is_locked(&member.claim) & (member.route != Route::Messages)
            && member.ticker.try_pass();
        if is_done {
            order_memory(reach);
        }
        is_done
    }

    #[inline(always)]
    fn try_flush_all(&self, reach: Reach) -> bool {
        let is_done = self.flush_all_passes.try_pass()
            || (self.epochs.is_any_locked()
                && self.local.has_messages()
                && self.local.switchboard().is_quiet()
                && self.own().ticker.try_pass());
        if is_done {
            order_memory(reach);
        }
        is_done
    }

    #[inline(always)]
    fn may_skip_tracking(&self, rank: i32) -> bool {
        self.members
            .get(rank as usize)
            .is_some_and(|member| member.direct_size > 0 && member.ticker.try_pass())
    }
}
