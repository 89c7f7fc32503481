//! Runs the model's operations in random kinds of epoch, and compares the results with it.

use crate::error::{Result, checked};
use crate::model::{self, Call, Operation};
use crate::{Window, assert_same};
use fastrand::Rng;
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi_sys::*;

const EPOCHS: i32 = 8;

pub struct Program<'a> {
    comm: &'a SimpleCommunicator,
    /// How many threads of each rank issue operations in an epoch.
    pub threads: usize,
    /// The ranks wait for each other in this window's fences, if it is set, and not in barriers.
    pub meeting_place: Option<&'a Window>,
    /// Whether the last epoch is a fence's and has one race, which rank 0 prints.
    pub plants_race: bool,
}

/// A rank's operations on one target in one epoch, each with room for what it fetches.
struct Batch {
    target: i32,
    operations: Vec<(Operation, Vec<i64>)>,
}

impl<'a> Program<'a> {
    /// The least size of a window to run on.
    pub const BYTES: usize = 8 * model::WORDS;

    pub fn new(comm: &'a SimpleCommunicator) -> Self {
        Self { comm, threads: 1, meeting_place: None, plants_race: false }
    }

    /// Collective. Panics at a wrong value, and stops at the first call that fails.
    pub fn run(&self, window: &mut Window, seed: u64) -> Result {
        let (rng, rank) = (&mut Rng::with_seed(seed), self.comm.rank());
        let mut model = vec![vec![0_i64; model::WORDS]; self.comm.size() as usize];
        window.memory()[..Self::BYTES].fill(0);
        for epoch in 0..EPOCHS {
            let mut operations = model::plan(rng, &mut model);
            let has_race = self.plants_race && epoch == EPOCHS - 1;
            if has_race {
                self.plant_race(rng, &mut operations);
            }
            let mut batches = self.own_batches(operations);
            self.meet()?;
            let outcome = match if has_race { 0 } else { rng.u8(..4) } {
                0 => window.fenced(|| self.issue(window, &mut batches, false)),
                1 => self.post_and_start(window, &mut batches),
                2 => self.lock_all(window, &mut batches),
                _ => self.lock_each(window, &mut batches, epoch),
            };
            if outcome.is_err() {
                // The epoch is still open, so MPI may yet use these buffers.
                std::mem::forget(batches);
                return outcome;
            }
            let what = format!("seed {seed}, {:?}, epoch {epoch}, rank {rank}", window.flavor);
            for (operation, result) in batches.iter().flat_map(|batch| &batch.operations) {
                if !matches!(operation.call, Call::Put | Call::Accumulate(_)) {
                    assert_same(result, &operation.old, &format!("{what}, {:?}", operation.call));
                }
            }
            let words = window.memory()[..Self::BYTES].chunks_exact(8);
            let words: Vec<_> =
                words.map(|it| i64::from_ne_bytes(it.try_into().unwrap())).collect();
            assert_same(&words, &model[rank as usize], &format!("{what}, window"));
        }
        Ok(())
    }

    fn plant_race(&self, rng: &mut Rng, operations: &mut Vec<Operation>) {
        let (victim, put) =
            model::conflicting_put(rng, operations, self.comm.size()).expect("a put or a get");
        let (Operation { origin, call, .. }, offset) = (&operations[victim], 8 * put.first);
        if self.comm.rank() == 0 {
            let bytes = format!("bytes {offset}-{} of rank {}", offset + 7, put.target);
            println!(
                "planted {bytes}; rank {origin}: MPI_{call:?} at; rank {}: MPI_Put at",
                put.origin
            );
        }
        operations.push(put);
    }

    fn own_batches(&self, all: Vec<Operation>) -> Vec<Batch> {
        let empty = |target| Batch { target, operations: Vec::new() };
        let (mut batches, rank) =
            (Vec::from_iter((0..self.comm.size()).map(empty)), self.comm.rank());
        for operation in all.into_iter().filter(|operation| operation.origin == rank) {
            let result = vec![0; operation.old.len()];
            batches[operation.target as usize].operations.push((operation, result));
        }
        batches
    }

    fn meet(&self) -> Result {
        match self.meeting_place {
            Some(window) => window.fenced(|| Ok(())),
            None => {
                self.comm.barrier();
                Ok(())
            }
        }
    }

    fn post_and_start(&self, window: &Window, batches: &mut [Batch]) -> Result {
        let group = self.comm.group();
        // SAFETY: the window and the group are live.
        unsafe {
            checked(MPI_Win_post(group.as_raw(), 0, window.raw))?;
            checked(MPI_Win_start(group.as_raw(), 0, window.raw))?;
            self.issue(window, batches, false)?;
            checked(MPI_Win_complete(window.raw))?;
            checked(MPI_Win_wait(window.raw))
        }
    }

    fn lock_all(&self, window: &Window, batches: &mut [Batch]) -> Result {
        // SAFETY: the window is live.
        unsafe {
            checked(MPI_Win_lock_all(0, window.raw))?;
            self.issue(window, batches, true)?;
            checked(MPI_Win_unlock_all(window.raw))?;
        }
        self.meet()
    }

    fn lock_each(&self, window: &Window, batches: &mut [Batch], epoch: i32) -> Result {
        let rank = self.comm.rank();
        self.share_out(batches, |batch| {
            let is_exclusive = (rank + batch.target + epoch) % 3 == 0;
            let kind = if is_exclusive { MPI_LOCK_EXCLUSIVE } else { MPI_LOCK_SHARED };
            // SAFETY: the window is live, and the batch outlives the epoch.
            unsafe {
                checked(MPI_Win_lock(kind as i32, batch.target, 0, window.raw))?;
                batch.issue(window, true)?;
                checked(MPI_Win_unlock(batch.target, window.raw))
            }
        })?;
        self.meet()
    }

    fn issue(&self, window: &Window, batches: &mut [Batch], is_passive: bool) -> Result {
        // SAFETY: every caller has opened an epoch, and closes it before it lets go of the batches.
        self.share_out(batches, |batch| unsafe { batch.issue(window, is_passive) })
    }

    /// A batch stays with one thread, since the model counts on the order of its atomics.
    fn share_out(
        &self,
        batches: &mut [Batch],
        work: impl Fn(&mut Batch) -> Result + Sync,
    ) -> Result {
        let do_share = |share: &mut [Batch]| share.iter_mut().try_for_each(&work);
        let mut shares = batches.chunks_mut(batches.len().div_ceil(self.threads));
        let own = shares.next().expect("a communicator has a rank");
        std::thread::scope(|scope| {
            let others: Vec<_> = shares.map(|share| scope.spawn(|| do_share(share))).collect();
            let others = others.into_iter().map(|thread| thread.join().expect("a panic exits"));
            others.fold(do_share(own), Result::and)
        })
    }
}

impl Batch {
    /// # Safety
    /// An epoch must be open on the target, and `self` must outlive it.
    unsafe fn issue(&mut self, window: &Window, is_passive: bool) -> Result {
        // SAFETY: the epoch is open, and the operations and their results outlive it.
        self.operations.iter_mut().try_for_each(|(operation, result)| unsafe {
            operation.issue(window, is_passive, result)
        })
    }
}
