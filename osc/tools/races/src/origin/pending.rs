//! One operation, from its call until it has been carried out and is complete at the origin.

use super::buffer::{Role, WatchedBuffer};
use crate::limit::{self, Charge, RANGE_BYTES};
use crate::note::Access;
use crate::ranges::intersection;
use crate::report::Race;
use crate::tsan::fibers::InFlight;
use ferry_ffi::{InsideMpi, Result};
use ferry_osc::tool::{Action, Layout, Op, Place, Run, RunList, Window, unpack};
use ferry_stacks::Site;

/// It owns all that it needs, so the program may free its datatypes.
pub struct Pending {
    pub site: Site,
    pub access: Access,
    pub target: RunList,
    /// The rest of the operation. Its buffers are the copies below.
    action: Action,
    bytes: usize,
    record: Option<usize>,
    operand: Vec<u8>,
    compare: Vec<u8>,
    /// Until it is fetched, what the program's buffer held. A failed operation changes nothing.
    result: Vec<u8>,
    result_runs: Option<RunList>,
    /// The program's buffers: 0 the operand, 1 the value to compare, 2 the result.
    watched: Vec<(WatchedBuffer, usize)>,
    /// What the target's bytes were at the call, while they are watched.
    pub target_before: Vec<u8>,
    pub is_issued: bool,
    /// The accesses to the buffers, as ThreadSanitizer has been shown them.
    pub shown: Option<InFlight>,
    _charge: Charge,
}

/// The runs of the first `bytes` of a layout.
pub fn runs_of(layout: Layout, bytes: usize) -> RunList {
    layout.cursor(0, bytes).take_runs(bytes)
}

impl Pending {
    /// Copies and watches the buffers. `None` if that would pass the limit.
    ///
    /// # Safety
    /// The buffers must stay valid until [`Self::deliver`].
    pub unsafe fn new(
        window: &Window,
        rank: usize,
        (site, access): (Site, Access),
        op: &Op<Layout>,
        mut on_race: impl FnMut(Race),
    ) -> Option<Self> {
        let &Op { action, bytes, record, compare, .. } = op;
        let used = [
            Some(op.target),
            action.has_operand().then_some(op.operand),
            action.fetches().then_some(op.result),
        ];
        let blocks = used.iter().flatten().flat_map(|&it| it.runs(0, bytes)).map(|run| run.count);
        let copies = bytes.saturating_mul(used.iter().flatten().count());
        let lists = blocks.sum::<usize>().saturating_mul(RANGE_BYTES);
        let needed = copies.saturating_add(lists).saturating_add(2 * size_of::<Self>());
        let charge = Charge::new(needed, &limit::OPERATIONS)?;
        let is_swap = matches!(action, Action::CompareAndSwap);
        let layouts = [
            (Role::Operand, used[1]),
            (Role::Operand, is_swap.then(|| op.operand.at(compare))),
            (Role::Result, used[2]),
        ];
        // A result may be the operation's own operand, or its own target.
        let result_span = used[2].and_then(|it| it.span()).unwrap_or_default();
        let own_target =
            window.base_of(rank).map_or(0..0, |base| base + op.span.start..base + op.span.end);
        let (mut copies, mut watched) = ([const { Vec::new() }; 3], Vec::new());
        for (index, (role, layout)) in layouts.into_iter().enumerate() {
            let Some(layout) = layout else { continue };
            let buffer = WatchedBuffer { site, role, runs: runs_of(layout, bytes) };
            if let Some(race) = buffer.collision(window.rank()) {
                on_race(race);
            }
            // SAFETY: the buffers stay valid.
            copies[index] = unsafe { buffer.copy() };
            let other = if role == Role::Result { &own_target } else { &result_span };
            if layout.span().is_some_and(|span| intersection(&span, other).is_empty()) {
                watched.push((buffer, index));
            }
        }
        // SAFETY: the buffers stay valid, and a result is writable.
        watched.iter().for_each(|(buffer, _)| unsafe { buffer.claim() });
        let [operand, compare, result] = copies;
        Some(Self {
            site,
            access,
            target: runs_of(op.target, bytes),
            action,
            bytes,
            record,
            operand,
            compare,
            result,
            result_runs: used[2].map(|layout| runs_of(layout, bytes)),
            watched,
            target_before: Vec::new(),
            is_issued: false,
            shown: None,
            _charge: charge,
        })
    }

    pub fn fetches(&self) -> bool {
        self.action.fetches()
    }

    pub fn buffers(&self) -> Vec<(Role, &RunList)> {
        self.watched.iter().map(|(buffer, _)| (buffer.role, &buffer.runs)).collect()
    }

    /// Ends the watch of the program's buffers.
    pub fn check_buffers(&mut self, own_rank: usize, mut on_race: impl FnMut(Race)) {
        for (buffer, index) in self.watched.drain(..) {
            let copy = [&self.operand[..], &self.compare, &[]][index];
            // SAFETY: see `new`.
            if let Some(race) = unsafe { buffer.check(own_rank, copy) } {
                on_race(race);
            }
        }
    }

    /// Gives the program its result. The operation must have been flushed, and its buffers checked.
    pub fn deliver(&mut self) {
        if let Some(shown) = self.shown.take() {
            shown.complete();
        }
        if let Some(runs) = self.result_runs.take() {
            // SAFETY: see `new`.
            unsafe { unpack(&self.result, &runs) };
        }
    }

    /// # Safety
    /// The epoch must still be open, and `self` must live until the target is flushed.
    pub unsafe fn issue(&mut self, mpi: InsideMpi, window: &Window, rank: usize) -> Result {
        self.is_issued = true;
        let buffers = [self.operand.as_mut_ptr(), self.result.as_mut_ptr()]
            .map(|it| [Run::contiguous(it as usize, self.bytes)]);
        let mut op = Op::of_runs(self.action, &self.target, &buffers);
        (op.record, op.compare) = (self.record, self.compare.as_ptr() as usize);
        // SAFETY: the operation has been checked, and its buffers are the copies in `self`.
        unsafe { window.issue(mpi, rank, &op) }
    }
}

impl Drop for Pending {
    /// The buffers of an operation that is never completed may be gone.
    fn drop(&mut self) {
        self.watched.iter().for_each(|(buffer, _)| buffer.unclaim());
    }
}
