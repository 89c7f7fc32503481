//! The calls that move data. Each is checked as usual, and then held back.

use crate::note::{Access, Epoch, Kind};
use crate::origin::ops::Trigger;
use crate::origin::pending::{Pending, runs_of};
use crate::report::{Party, Race, Subject};
use crate::{Checked, clock, polling, tsan};
use ferry_ffi::{Call, Class, Communication, Family, InsideMpi, Result, StartRequest};
use ferry_osc::tool::{Action, Element, has_device_buffer};
use ferry_stacks::Site;
use std::cell::Cell;

thread_local! {
    /// The number of this thread's latest operation, if that is held back. A request call asks for it.
    static LATEST: Cell<Option<u64>> = const { Cell::new(None) };
}

impl Communication for Checked {
    unsafe fn operate(&self, mpi: InsideMpi, call: Call) -> Result {
        LATEST.set(None);
        let site = Site::here();
        self.call(mpi, || {
            let op = self
                .window
                .check(call)
                .inspect_err(|error| self.blame_no_succeed(error.class(), site))?;
            let Some((rank, op)) = op else { return Ok(()) };
            let epoch = match self.window.has_locked(rank) {
                true => Epoch::Lock,
                false if self.window.has_started() => Epoch::Start,
                false => Epoch::Fence,
            };
            let is_swap = matches!(op.action, Action::CompareAndSwap);
            let swapped =
                is_swap.then(|| Element::of(call.target.datatype.predefined()?)).flatten();
            let family = call.target.datatype.predefined().map(|it| it.family);
            let is_real = matches!(family, Some(Family::Real | Family::Complex));
            let follows_data = polling::note_operation(
                site,
                [std::ptr::from_ref(self).addr(), rank, op.span.start],
            );
            let access = Access::of(&op, epoch, swapped).with_size(
                op.bytes,
                self.window.size(),
                is_real,
                follows_data,
            );
            // Another thread may come to carry it out, and so tick without this one's stores.
            if tsan::is_on()
                && (rank == self.window.rank() || (access.may_be_flag && access.writes))
            {
                clock::tick_often();
            }

            let mut origin = self.origin.lock();
            origin.calls += 1;
            if epoch == Epoch::Fence {
                origin.first_since_fence.get_or_insert(site);
            } else if epoch == Epoch::Lock {
                let is_lone = origin.has_lone_accumulate.entry(rank);
                is_lone.and_modify(|it| *it = false).or_insert(access.is_atomic);
            }
            let number = origin.calls;
            let on_race = |race| self.inbox.add(race);
            // SAFETY: the user keeps the buffers until the operation is complete.
            let hold = || unsafe { Pending::new(&self.window, rank, (site, access), &op, on_race) };
            let is_eager = has_device_buffer(&op)
                || (matches!(op.action, Action::Get) && origin.must_get_at_once(site));
            let pending = (!is_eager).then(|| {
                hold().or_else(|| {
                    for (&rank, ops) in &mut origin.held {
                        self.ops(mpi, rank, ops).advance_early(Trigger::NoRoom);
                    }
                    hold()
                })
            });
            let mut ops = self.ops(mpi, rank, origin.held.entry(rank).or_default());
            ops.ops.epoch = epoch;
            if let Some(mut pending) = pending.flatten() {
                pending.shown =
                    tsan::is_on().then(|| self.show_buffers(site, &pending.buffers())).flatten();
                ops.add(number, pending);
                LATEST.set(Some(number));
                return Ok(());
            }

            // It must not overtake the others.
            ops.advance_early(Trigger::Overdue);
            let target = runs_of(op.target, op.bytes);
            let kinds = [
                (Kind::Access, true),
                (Kind::Write, access.writes),
                (Kind::Fetch, op.action.fetches()),
            ];
            for (kind, _) in kinds.into_iter().filter(|&(_, applies)| applies) {
                ops.send_about(kind, site, access, &target);
            }
            ops.before_issuing(false);
            // SAFETY: the operation is checked, and flushed at once.
            let outcome =
                unsafe { self.window.issue(mpi, rank, &op) }.and(ops.after_issuing(access.writes));
            ops.follow_flags(op.action.fetches().then_some((access, &*target)).into_iter());
            outcome
        })
    }

    fn track_request(&self, mpi: InsideMpi, call: Call, start: StartRequest) -> Result {
        let Some(number) = LATEST.take() else { return Ok(()) };
        let (progress, rank) = (self.inbox.progress.clone(), call.target.rank);
        let finish = move |mpi: InsideMpi| {
            let advance = |it: &Checked| {
                it.call(mpi, || it.advance(mpi, Some(rank as usize), Trigger::Request(number)))
            };
            progress.visit(advance).unwrap_or(Ok(()))
        };
        start().map(|request| request.on_wait(Box::new(finish)).complete(mpi, Ok(())))
    }
}

impl Checked {
    fn blame_no_succeed(&self, class: Class, operation: Site) {
        let fence = self.origin.lock().no_succeed.filter(|_| class == Class::RmaSync);
        if let Some(fence) = fence {
            let [fence, operation] =
                [fence, operation].map(|it| Party::new(self.window.rank(), it.locate()));
            self.inbox.add(Race::new(
                "MPI_MODE_NOSUCCEED is false: an operation follows the fence",
                Subject::Window,
                [fence.followed_by(", with MPI_MODE_NOSUCCEED"), operation],
                "leave the assertion out, or open another epoch with MPI_Win_fence",
            ));
        }
    }
}
