//! Which targets may be accessed now.
//!
//! All orderings here are relaxed. MPI has the user order a call after the one that opened its
//! epoch, and data is ordered by the locks and signals themselves.

use crate::shared::{Control, Held, Side};
use atomic::Atomic;
use bytemuck::NoUninit;
use ferry_ffi::{Assertions, Error, Result, error};
use std::sync::atomic::Ordering::Relaxed;

/// The access epoch of the window as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, NoUninit)]
#[repr(u8)]
pub enum Epoch {
    /// None, though single targets may be locked.
    #[default]
    Closed,
    /// After a fence and before any operation, when another kind of epoch may still follow.
    Fenced,
    Started,
    /// From here on, every target is open.
    FenceInUse,
    AllLocked,
    AllUnchecked,
}

/// What this rank holds at one target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, NoUninit)]
#[repr(u8)]
pub enum Hold {
    #[default]
    Nothing,
    /// Some thread is taking or releasing the lock.
    Changing,
    /// From here on, the target is open.
    Started,
    /// From here on, it is locked. A shared lock is released in the phase that it was taken in.
    SharedEven,
    SharedOdd,
    Exclusive,
    /// A lock with `MPI_MODE_NOCHECK`, which is not really taken.
    Unchecked,
}

impl Epoch {
    /// That of `MPI_Win_lock_all`.
    pub fn all(assertions: Assertions) -> Self {
        if assertions.no_check() { Self::AllUnchecked } else { Self::AllLocked }
    }
}

impl Hold {
    #[inline(always)]
    pub fn of(held: Held) -> Self {
        match held {
            Held::Shared { phase: false } => Self::SharedEven,
            Held::Shared { phase: true } => Self::SharedOdd,
            Held::Exclusive => Self::Exclusive,
        }
    }

    #[inline(always)]
    pub fn held(self) -> Option<Held> {
        match self {
            Self::SharedEven => Some(Held::Shared { phase: false }),
            Self::SharedOdd => Some(Held::Shared { phase: true }),
            Self::Exclusive => Some(Held::Exclusive),
            _ => None,
        }
    }
}

pub struct Epochs {
    pub access: Atomic<Epoch>,
    /// If not, plain loads and stores replace the locked instructions that guard against races.
    pub is_multithreaded: bool,
    /// This rank's own block, which counts its locks and its entries through the gate.
    pub control: Control,
    /// The block that holds this host's gate.
    pub gate: Control,
    /// The side of the gates that exclusive locks have. The other is that of `MPI_Win_lock_all`.
    pub exclusive_side: Side,
}

impl Epochs {
    #[inline(always)]
    pub fn current(&self) -> Epoch {
        self.access.load(Relaxed)
    }

    /// Returns whether it was `from`.
    pub fn change(&self, from: Epoch, to: Epoch) -> bool {
        self.access.compare_exchange(from, to, Relaxed, Relaxed).is_ok()
    }

    #[inline(always)]
    pub fn is_open(&self, target: &Atomic<Hold>) -> bool {
        // Here and below, `|` spares the hot path a jump.
        (self.current() >= Epoch::FenceInUse) | (target.load(Relaxed) >= Hold::Started)
    }

    /// Admits an operation on `rank`. The first after a fence commits the window to that epoch.
    pub fn admit(&self, target: &Atomic<Hold>, rank: i32) -> Result {
        if !self.is_open(target) {
            self.change(Epoch::Fenced, Epoch::FenceInUse);
            if !self.is_open(target) {
                return Err(error!(RmaSync, "no access epoch is open at rank {rank}"));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_locked(&self, target: &Atomic<Hold>) -> bool {
        (self.current() >= Epoch::AllLocked) | (target.load(Relaxed) >= Hold::SharedEven)
    }

    #[inline(always)]
    pub fn is_any_locked(&self) -> bool {
        (self.current() >= Epoch::AllLocked) | self.control.has_locks()
    }

    /// Reserves a target for this thread to lock.
    #[inline(always)]
    pub fn begin_lock(&self, target: &Atomic<Hold>, rank: i32) -> Result {
        match self.current() {
            Epoch::Closed => {}
            Epoch::Fenced => self.access.store(Epoch::Closed, Relaxed),
            _ => return Err(self.conflict("MPI_Win_lock")),
        }
        self.reserve_for_lock(target, rank)
    }

    /// The same, whatever the window's epoch.
    #[inline(always)]
    pub fn reserve_for_lock(&self, target: &Atomic<Hold>, rank: i32) -> Result {
        if !self.reserve(target, Hold::Nothing) {
            return Err(error!(RmaSync, "this rank has locked rank {rank} already"));
        }
        self.count_locks(1, self.is_multithreaded);
        Ok(())
    }

    /// Reserves a target for this thread to unlock, and returns what it held.
    #[inline(always)]
    pub fn begin_unlock(&self, target: &Atomic<Hold>, rank: i32) -> Result<Hold> {
        let hold = target.load(Relaxed);
        if hold < Hold::SharedEven || !self.reserve(target, hold) {
            return Err(error!(RmaSync, "MPI_Win_unlock without MPI_Win_lock on rank {rank}"));
        }
        Ok(hold)
    }

    #[inline(always)]
    pub fn end_lock(&self, target: &Atomic<Hold>) {
        target.store(Hold::Nothing, Relaxed);
        self.count_locks(-1, self.is_multithreaded);
    }

    #[inline(always)]
    fn reserve(&self, target: &Atomic<Hold>, from: Hold) -> bool {
        if self.is_multithreaded {
            return target.compare_exchange(from, Hold::Changing, Relaxed, Relaxed).is_ok();
        }
        target.load(Relaxed) == from
    }

    #[inline(always)]
    pub fn count_locks(&self, change: isize, is_multithreaded: bool) {
        let locks = &self.control.own.locks;
        if is_multithreaded {
            locks.fetch_add(change, Relaxed);
        } else {
            locks.store(locks.load(Relaxed) + change, Relaxed);
        }
    }

    /// Begins an epoch of the whole window, for `call`.
    pub fn open(&self, epoch: Epoch, call: &str) -> Result {
        let opened = !self.control.has_locks()
            && [Epoch::Closed, Epoch::Fenced].iter().any(|&idle| self.change(idle, epoch));
        if opened { Ok(()) } else { Err(self.conflict(call)) }
    }

    /// Checks that no access epoch is open but one that a fence would close.
    pub fn allow_fence(&self, call: &str) -> Result {
        match self.current() {
            Epoch::Closed | Epoch::Fenced | Epoch::FenceInUse if !self.control.has_locks() => {
                Ok(())
            }
            _ => Err(self.conflict(call)),
        }
    }

    #[cold]
    fn conflict(&self, call: &str) -> Error {
        let open = match self.current() {
            Epoch::Closed | Epoch::Fenced => "MPI_Win_lock",
            Epoch::Started => "MPI_Win_start",
            Epoch::FenceInUse => "MPI_Win_fence",
            Epoch::AllLocked | Epoch::AllUnchecked => "MPI_Win_lock_all",
        };
        error!(RmaSync, "{call} inside the access epoch of {open}")
    }
}
