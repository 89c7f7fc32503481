//! The calls of active-target synchronisation.

use crate::ledger::assertions::{SyncCall, compare_fences};
use crate::note::{Kind, Note};
use crate::origin::ops::Trigger;
use crate::report::{Party, Race, Subject};
use crate::{Checked, clock};
use ferry_ffi::{ActiveTarget, Assertions, Group, InsideMpi, Ranks, Result};
use ferry_stacks::Site;
use std::mem::take;

impl ActiveTarget for Checked {
    fn fence(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        self.call(mpi, || match self.window.may_fence(mpi) {
            true => self.check_fence(mpi, assertions),
            false => self.window.fence(mpi, assertions),
        })
    }

    fn start(&self, mpi: InsideMpi, targets: &Group, assertions: Assertions) -> Result {
        self.call(mpi, || {
            if self.window.may_start() {
                let note = Note::of_call(Kind::Start, Site::here(), assertions);
                let ranks = ranks_of(targets)?;
                for &rank in &ranks {
                    self.send(mpi, rank, note, &[]);
                    self.order_notes(mpi, rank);
                }
                let mut origin = self.origin.lock();
                (origin.no_succeed, origin.started) = (None, ranks);
            }
            self.window.start(mpi, targets, assertions)?;
            let started = self.origin.lock().started.clone();
            self.acquire_notes(mpi, &started);
            Ok(())
        })
    }

    fn complete(&self, mpi: InsideMpi) -> Result {
        self.call(mpi, || {
            let outcome =
                self.window.has_started().then(|| self.advance(mpi, None, Trigger::Completion));
            let started = take(&mut self.origin.lock().started);
            self.signal(mpi, &started);
            if !self.window.has_posted(mpi) {
                self.forget_snapshot();
            }
            outcome.unwrap_or(Ok(())).and(self.window.complete(mpi))
        })
    }

    fn post(&self, mpi: InsideMpi, origins: &Group, assertions: Assertions) -> Result {
        self.call(mpi, || {
            if !self.window.has_posted(mpi) {
                let (ranks, call) = (ranks_of(origins)?, self.this_call(Site::here(), assertions));
                self.own_ledger(mpi, |ledger| {
                    for &origin in &ranks {
                        ledger.found.extend(ledger.matches.post(origin, call.clone()));
                    }
                    if assertions.no_store() {
                        ledger.check_no_store(call.party.clone());
                    }
                    ledger.begin_exposure(call.party, assertions, &self.inbox.memory.lock());
                });
                self.signal(mpi, &ranks);
                self.origin.lock().posted = ranks;
            }
            self.window.post(mpi, origins, assertions)
        })
    }

    fn wait(&self, mpi: InsideMpi) -> Result {
        self.call(mpi, || self.window.wait(mpi).inspect(|()| self.end_post(mpi)))
    }

    fn test(&self, mpi: InsideMpi) -> Result<bool> {
        self.call(mpi, || {
            let is_over = self.window.test(mpi)?;
            if is_over {
                self.end_post(mpi);
            }
            Ok(is_over)
        })
    }
}

fn ranks_of(group: &Group) -> Result<Vec<usize>> {
    let mut ranks = Ranks::default();
    ranks.update(group).map(|()| ranks.iter().collect())
}

impl Checked {
    /// Precedes a post to those ranks, or the end of an access to them.
    fn signal(&self, mpi: InsideMpi, ranks: &[usize]) {
        clock::tick();
        ranks.iter().for_each(|&rank| self.release_to(mpi, rank, Note::new(Kind::Signal)));
    }

    fn this_call(&self, site: Site, assertions: Assertions) -> SyncCall {
        SyncCall { party: Party::new(self.window.rank(), site.locate()), modes: assertions }
    }

    /// It has three barriers. After the first, no owner stores any more, and the operations are carried
    /// out. After the second they all have been. The third lets every rank take its snapshot before the
    /// next epoch's notes come. Every rank enters all three, whatever fails.
    fn check_fence(&self, mpi: InsideMpi, assertions: Assertions) -> Result {
        let site = Site::here();
        let call = self.this_call(site, assertions);
        let first_operation = {
            let mut origin = self.origin.lock();
            origin.no_succeed = assertions.no_succeed().then_some(site);
            origin.first_since_fence.take()
        };
        if let Some(operation) = first_operation.filter(|_| assertions.no_precede()) {
            let fence = call.party.clone().followed_by(", with MPI_MODE_NOPRECEDE");
            self.inbox.add(Race::new(
                "MPI_MODE_NOPRECEDE is false: the fence completes an operation",
                Subject::Window,
                [Party::new(self.window.rank(), operation.locate()), fence],
                "leave the assertion out of that MPI_Win_fence",
            ));
        }
        if assertions.no_store() {
            self.own_ledger(mpi, |ledger| ledger.check_no_store(call.party.clone()));
        }
        if assertions.no_precede() || assertions.no_succeed() {
            let next = (self.window.rank() + 1) % self.window.size();
            self.send(mpi, next, Note::of_call(Kind::Fence, site, assertions), &[]);
            self.order_notes(mpi, next);
        }

        let mut outcome = self.order_by(mpi, || self.window.meet(mpi));
        let mut held = Vec::from_iter(take(&mut self.origin.lock().held));
        let mut held = Vec::from_iter(held.iter_mut().map(|(rank, it)| self.ops(mpi, *rank, it)));
        let finishing = Vec::from_iter(held.iter().map(|it| it.finishing(Trigger::Completion)));
        for (ops, finishing) in held.iter_mut().zip(&finishing) {
            outcome = outcome.and(ops.carry_out(Trigger::Completion, finishing));
        }
        outcome = outcome.and(self.window.fence(mpi, assertions));

        self.own_ledger(mpi, |ledger| {
            ledger.end_exposure();
            if let Some(order) = &mut ledger.order {
                order.end_fence();
            }
            let previous = ledger.previous_ranks_fence.take();
            ledger.found.extend(previous.and_then(|it| compare_fences(it, call.clone())));
        });
        // Only now, so that another rank's write to a buffer in the window shows too.
        for (ops, finishing) in held.iter_mut().zip(&finishing) {
            ops.check_buffers(finishing);
            ops.deliver(finishing);
        }
        self.own_ledger(mpi, |ledger| {
            ledger.begin_exposure(call.party, assertions, &self.inbox.memory.lock())
        });
        self.report(mpi);
        outcome.and(self.window.meet(mpi))
    }

    fn end_post(&self, mpi: InsideMpi) {
        let posted = take(&mut self.origin.lock().posted);
        self.acquire_notes(mpi, &posted);
        let was_whole = self.own_ledger(mpi, |ledger| {
            ledger.end_exposure();
            ledger.snapshot.take().is_some_and(|it| it.is_whole())
        });
        if was_whole {
            // For the `MPI_MODE_NOSTORE` of the next post.
            let SyncCall { party, modes } = self.this_call(Site::here(), Assertions::default());
            self.inbox.with_ledger(|it| it.begin_exposure(party, modes, &self.inbox.memory.lock()));
        }
    }

    pub(crate) fn forget_snapshot(&self) {
        self.inbox.with_ledger(|ledger| ledger.snapshot = None);
    }
}
