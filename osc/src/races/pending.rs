//! One operation, from its call until it has been carried out and is complete at the origin.

use super::buffer::{Buffer, Role};
use super::limit::{Charge, Purpose, RANGE_BYTES};
use super::note::Access;
use super::report::Race;
use super::site::Site;
use crate::memory::layout::{EncodedRuns, Layout, Place, Run, RunEncoder, RunList};
use crate::memory::{Action, Op};
use crate::path::{DataPath, PeerRef};
use crate::window::Window;
use ferry_ffi::{InsideMpi, Result};
use std::ops::Range;

/// It owns all that it needs, so the program may free its datatypes.
pub struct Pending {
    pub site: Site,
    pub access: Access,
    pub target: RunList,
    /// The rest of the operation. Its buffers are the copies below.
    op: Op<(), ()>,
    operand: Vec<u8>,
    compare: Vec<u8>,
    /// Until it is fetched, what the program's buffer held. A failed operation changes nothing.
    result: Vec<u8>,
    result_buffer: Option<Buffer>,
    /// The program's buffers, with their copies' place in [`Self::copies`].
    watched: Vec<(Buffer, usize)>,
    /// What the target's bytes were at the call, while they are watched.
    pub target_before: Vec<u8>,
    pub is_issued: bool,
    _charge: Charge,
}

enum Placed<'a> {
    Dense(Op<usize>),
    Runs(Op<EncodedRuns<'a>>),
}

/// The runs of the first `bytes` of a layout.
pub fn runs_of(layout: Layout, mut bytes: usize) -> impl Iterator<Item = Run> {
    let mut cursor = layout.cursor(0, bytes);
    std::iter::from_fn(move || {
        (bytes > 0).then(|| cursor.take(bytes)).inspect(|it| bytes -= it.bytes())
    })
}

fn meet(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start < second.end && second.start < first.end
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
        let blocks = used.iter().flatten().flat_map(|&it| runs_of(it, bytes)).map(|run| run.count);
        let copies = bytes.saturating_mul(used.iter().flatten().count());
        let lists = blocks.sum::<usize>().saturating_mul(RANGE_BYTES);
        let charge = Charge::new(
            copies.saturating_add(lists).saturating_add(2 * size_of::<Self>()),
            Purpose::Operations,
        )?;

        let buffer = |role, layout| Buffer::new(site, role, runs_of(layout, bytes).collect());
        let is_swap = matches!(action, Action::CompareAndSwap);
        let layouts = [
            (Role::Operand, used[1]),
            (Role::Operand, is_swap.then(|| op.operand.at(compare))),
            (Role::Result, used[2]),
        ];
        // A result may be the operation's own operand, or its own target.
        let result_span = used[2].and_then(|it| it.span()).unwrap_or_default();
        let own_target = match window.peers()[rank].data {
            DataPath::Mapped { base } => base + op.span.start..base + op.span.end,
            DataPath::Regions => op.span.clone(),
            _ => 0..0,
        };
        let (mut copies, mut watched) = ([const { Vec::new() }; 3], Vec::new());
        for (index, (role, layout)) in layouts.into_iter().enumerate() {
            let Some(layout) = layout else { continue };
            let buffer = buffer(role, layout);
            buffer.collision(window.peers().rank).map(&mut on_race);
            // SAFETY: passed on.
            copies[index] = unsafe { buffer.copy() };
            let other = if role == Role::Result { &own_target } else { &result_span };
            if layout.span().is_some_and(|span| !meet(&span, other)) {
                watched.push((buffer, index));
            }
        }
        // SAFETY: passed on.
        watched.iter().for_each(|(buffer, _)| unsafe { buffer.claim() });
        let [operand, compare, result] = copies;
        let span = op.span.clone();
        Some(Self {
            site,
            access,
            target: runs_of(op.target, bytes).collect(),
            op: Op { action, bytes, target: (), span, record, operand: (), compare: 0, result: () },
            operand,
            compare,
            result,
            result_buffer: used[2].map(|layout| buffer(Role::Result, layout)),
            watched,
            target_before: Vec::new(),
            is_issued: false,
            _charge: charge,
        })
    }

    pub fn fetches(&self) -> bool {
        self.op.action.fetches()
    }

    /// Ends the watch of the program's buffers.
    pub fn check_buffers(&mut self, own_rank: usize, mut on_race: impl FnMut(Race)) {
        for (buffer, index) in self.watched.drain(..) {
            let copy = if index == 0 { &self.operand } else { &self.compare };
            // SAFETY: see `new`.
            unsafe { buffer.check(own_rank, copy) }.map(&mut on_race);
        }
    }

    /// Gives the program its result. The operation must have been flushed, and its buffers checked.
    pub fn deliver(&mut self) {
        // SAFETY: see `new`.
        self.result_buffer.take().inspect(|buffer| unsafe { buffer.fill(&self.result) });
    }

    /// # Safety
    /// The epoch must still be open, and `self` must live until the target is flushed.
    pub unsafe fn issue(&mut self, mpi: InsideMpi, window: &Window, rank: usize) -> Result {
        self.is_issued = true;
        let (operand, result) = (self.operand.as_ptr() as usize, self.result.as_mut_ptr() as usize);
        // SAFETY: passed on.
        unsafe {
            match self.placed(self.op.action, operand, result, &mut Default::default()) {
                Placed::Dense(op) => window.issue_checked(mpi, rank, &op),
                Placed::Runs(op) => window.issue_checked(mpi, rank, &op),
            }
        }
    }

    /// Begins to read the target's bytes. The statistics do not count it.
    ///
    /// # Safety
    /// The epoch must still be open, and the result's bytes must live until the target is flushed.
    pub unsafe fn read_target(&self, peer: PeerRef) -> (Vec<u8>, Result) {
        let mut room = vec![0; self.op.bytes];
        let address = room.as_mut_ptr() as usize;
        // SAFETY: passed on.
        let issued = unsafe {
            match self.placed(Action::Get, address, address, &mut Default::default()) {
                Placed::Dense(op) => peer.issue(&Op { record: None, ..op }),
                Placed::Runs(op) => peer.issue(&Op { record: None, ..op }),
            }
        };
        (room, issued.map(drop))
    }

    /// An action on the target, with contiguous buffers. `room` is for the runs.
    fn placed<'a>(
        &self,
        action: Action,
        operand: usize,
        result: usize,
        room: &'a mut [RunEncoder; 3],
    ) -> Placed<'a> {
        let Op { bytes, record, ref span, .. } = self.op;
        if let [Run { start, count: 1, .. }] = self.target[..] {
            let dense = Op::dense(action, start, bytes, operand, result);
            return Placed::Dense(Op { record, compare: self.compare.as_ptr() as usize, ..dense });
        }
        self.target.iter().for_each(|&run| room[0].push(run));
        room[1].push(Run::contiguous(operand, bytes));
        room[2].push(Run::contiguous(result, bytes));
        let [target, operand, result] = room.each_ref().map(|it| EncodedRuns::new(it.as_bytes()));
        Placed::Runs(Op {
            record,
            ..Op::new(action, bytes, (target, span.clone()), operand, result)
        })
    }
}

impl Drop for Pending {
    /// The buffers of an operation that is never completed may be gone.
    fn drop(&mut self) {
        self.watched.iter().for_each(|(buffer, _)| buffer.unclaim());
    }
}
