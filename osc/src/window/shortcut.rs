//! The hot path: a dense operation on mapped memory, and a flush that has nothing to wait for.

use super::Window;
use crate::memory::reduce::Reduction;
use crate::memory::{Action, Op};
use crate::path::{AtomicPath, DataPath, Peer, SPLIT_MAPPED_FROM, order_memory};
use ferry_ffi::{Accumulate, Buffer, CompareAndSwap, FlushScope, Shortcuts, Target};

impl Window {
    /// Applies what `check` gives, if the rank is mapped and the stripe, if any, is free.
    ///
    /// # Safety
    /// `check` must give a checked operation, whose buffers are valid.
    #[inline(always)]
    unsafe fn try_mapped(&self, rank: i32, check: impl FnOnce(&Peer) -> Option<Op<usize>>) -> bool {
        let Some(peer @ &Peer { data: DataPath::Mapped { base }, .. }) =
            self.peers.get(rank as usize)
        else {
            return false;
        };
        let Some(op) = check(peer) else { return false };
        // SAFETY: a mapped peer has a control block, by `Peers::new`; the rest is passed on.
        unsafe {
            let stripes = || &peer.control.as_ref().unwrap_unchecked().stripes;
            op.apply(base, |span| (peer.atomics == AtomicPath::Cpu).then(stripes)?.try_lock(span))
        }
    }
}

#[inline(always)]
fn is_short(op: &Op<usize>) -> bool {
    op.bytes < SPLIT_MAPPED_FROM
}

impl Shortcuts for Window {
    fn has_shortcuts(&self) -> bool {
        !self.settings().stats
    }

    #[inline(always)]
    unsafe fn try_put(&self, origin: Buffer, target: Target) -> bool {
        // SAFETY: passed on.
        unsafe {
            self.try_mapped(target.rank, |peer| {
                self.dense_transfer(peer, Action::Put, origin, target).filter(is_short)
            })
        }
    }

    #[inline(always)]
    unsafe fn try_get(&self, result: Buffer, target: Target) -> bool {
        // SAFETY: passed on.
        unsafe {
            self.try_mapped(target.rank, |peer| {
                self.dense_transfer(peer, Action::Get, result, target).filter(is_short)
            })
        }
    }

    #[inline(always)]
    unsafe fn try_accumulate(&self, call: Accumulate) -> bool {
        // SAFETY: passed on.
        unsafe {
            self.try_mapped(
                call.target.rank,
                #[inline(always)]
                |peer| {
                    self.dense_accumulate(
                        peer,
                        Reduction::recall(call.target.datatype, call.op)?,
                        call,
                    )
                },
            )
        }
    }

    #[inline(always)]
    unsafe fn try_compare_and_swap(&self, call: CompareAndSwap) -> bool {
        // SAFETY: passed on.
        unsafe { self.try_mapped(call.target.rank, |peer| self.dense_swap(peer, call)) }
    }

    #[inline(always)]
    fn try_flush(&self, rank: i32, scope: FlushScope) -> bool {
        let Some(peer) = self.peers.get(rank as usize) else { return false };
        let is_done =
            self.epochs.is_locked(&peer.hold) & peer.is_flushed_at_once && peer.budget.try_spend();
        if is_done {
            order_memory(scope);
        }
        is_done
    }

    #[inline(always)]
    fn try_flush_all(&self, scope: FlushScope) -> bool {
        let is_done = self.flush_all_budget.try_spend()
            || (self.epochs.is_any_locked()
                && self.local.takes_messages
                && self.peers.dispatcher.backlog.is_empty()
                && self.peers.own().budget.try_spend());
        if is_done {
            order_memory(scope);
        }
        is_done
    }

    #[inline(always)]
    fn may_skip_tracking(&self, rank: i32) -> bool {
        let is_mapped = |peer: &Peer| matches!(peer.data, DataPath::Mapped { .. });
        self.peers.get(rank as usize).is_some_and(|peer| is_mapped(peer) && peer.budget.try_spend())
    }
}
