//! What an origin tells the ledger of a target. Runs or text may follow a note.

use crate::clock::STEP;
use ferry_ffi::{Assertions, ReduceOp};
use ferry_osc::tool::{Action, Element, Op};
use ferry_stacks::Site;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Kind {
    /// The encoded `CodeLocation` of the site follows. It comes before any other note with that site.
    #[default]
    CodeLocation,
    /// Entries of the sender's clock follow. From here to `Changed` they are about operations.
    Clock,
    /// One has been called on the runs.
    Access,
    /// The same, from another host. The ledger copies the bytes, until `Compare`.
    Watch,
    /// The sender is about to carry out operations, so its watched bytes are compared and let go.
    Compare,
    /// An operation is about to write the runs.
    Write,
    /// A fetch from the runs is about to be complete.
    Fetch,
    /// All the sender's operations are about to be carried out, and then are complete.
    Complete,
    /// What the sender was about to write is in place.
    Written,
    /// The run has changed while the operation of the site was held back.
    Changed,
    /// For the window's first rank: the text of a report, with its key as the number.
    Report,
    Hint,
    /// For the same: the sender is about to enter a barrier of the window.
    Barrier,
    /// For the same: the sender has taken a lock on the rank of that number, or on [`ALL_RANKS`].
    SharedLock,
    ExclusiveLock,
    /// It is about to release that lock. The access is atomic if the epoch has had just one operation,
    /// and that is.
    Unlock,
    /// It is about to call `MPI_Win_start` on this rank.
    Start,
    /// It is about to post to this rank, or to complete its access to it.
    Signal,
    /// The previous rank has entered a fence with assertions that every rank must give.
    Fence,
}

pub const ALL_RANKS: u64 = u64::MAX;

/// The locks of ranks that lie this far apart count as one, which bounds the clocks that are kept.
const LOCK_CHANNELS: u64 = 256;
/// A put or get of more is no flag. An atomic operation may be on a word for each rank.
const FLAG_BYTES: usize = 16;

/// Whoever acquires one follows all that have released it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    Barrier,
    /// Of one rank's lock. An exclusive one is released on [`ALL_RANKS`] too.
    Unlock {
        rank: u64,
        is_exclusive: bool,
    },
}

impl Channel {
    fn of_lock(rank: u64, is_exclusive: bool) -> Self {
        Self::Unlock {
            rank: if rank == ALL_RANKS { rank } else { rank % LOCK_CHANNELS },
            is_exclusive,
        }
    }

    pub fn released_by_unlock(rank: u64, is_exclusive: bool) -> impl Iterator<Item = Self> {
        [rank]
            .into_iter()
            .chain(is_exclusive.then_some(ALL_RANKS))
            .map(move |it| Self::of_lock(it, is_exclusive))
    }

    /// Those of the locks that it must wait for.
    pub fn acquired_by_lock(rank: u64, is_exclusive: bool) -> Vec<Self> {
        let shared = [rank, ALL_RANKS].into_iter().filter(|_| is_exclusive);
        shared.map(|it| Self::of_lock(it, false)).chain([Self::of_lock(rank, true)]).collect()
    }
}

/// It asks a ledger for entries of a clock.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Releases(Vec<Channel>),
    /// Of those who have written the flags that the asker has just fetched.
    Flags {
        spans: Vec<Range<usize>>,
        only_reads: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Epoch {
    #[default]
    Lock,
    Fence,
    Start,
}

/// How an operation uses its target bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub epoch: Epoch,
    pub writes: bool,
    pub is_atomic: bool,
    /// The code of an atomic operation's one type of element, if it has one.
    pub element: u8,
    /// Whether it replaces or reads single bytes, which stand in for any type.
    pub moves_bytes: bool,
    /// Whether it is small, and under a lock.
    pub may_be_flag: bool,
    /// Whether it is such a write, and may be meant to tell of its origin's last operation.
    pub follows_data: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Note {
    pub kind: Kind,
    pub modes: Assertions,
    pub access: Access,
    pub sender: usize,
    pub site: Site,
    pub number: u64,
    /// The sender's own entry of its clock.
    pub tick: u64,
}

impl Note {
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn of_call(kind: Kind, site: Site, assertions: Assertions) -> Self {
        Self { site, modes: assertions, ..Self::new(kind) }
    }
}

impl Access {
    /// `swapped` is the type of a compare-and-swap.
    pub fn of<P>(op: &Op<P>, epoch: Epoch, swapped: Option<Element>) -> Self {
        let reduction = op.action.reduction();
        let element = reduction.map(|it| it.element).or(swapped).filter(|_| op.record.is_none());
        Self {
            epoch,
            writes: !matches!(op.action, Action::Get)
                && reduction.is_none_or(|it| it.op != ReduceOp::NoOp),
            moves_bytes: reduction.is_some_and(|it| {
                it.size() == 1 && matches!(it.op, ReduceOp::NoOp | ReduceOp::Replace)
            }),
            is_atomic: op.action.is_atomic(),
            element: element.map_or(u8::MAX, Element::code),
            ..Self::default()
        }
    }

    /// Says whether an operation on so many bytes, in a window of so many ranks, may be on a flag.
    pub fn with_size(self, bytes: usize, ranks: usize, is_real: bool, follows_data: bool) -> Self {
        let most = if self.is_atomic && !is_real { 8 * ranks.max(32) } else { FLAG_BYTES };
        // Asking who has written a flag takes a round trip, which a get of numbers is spared.
        let may_be_flag =
            self.is_passive() && bytes <= most && (self.writes || self.is_atomic || !is_real);
        Self {
            may_be_flag,
            follows_data: follows_data && may_be_flag && self.writes && !is_real,
            ..self
        }
    }

    /// Whether it is an atomic read of a flag, which the owner may set by a store.
    pub fn polls(self) -> bool {
        self.may_be_flag && self.is_atomic && !self.writes
    }

    /// Its value within the tick that completes it. A flag stands for the smaller and equal ones, so that
    /// it does not stand for data that the same flush completes, unless that could be a flag too.
    pub fn completed_at(self, tick: u64) -> u64 {
        let rank = match (self.is_atomic, self.may_be_flag) {
            (true, _) => 1,
            (false, true) => 2,
            (false, false) => 3,
        };
        tick / STEP * STEP + rank
    }

    pub fn element(self) -> Option<Element> {
        Element::from_code(self.element)
    }

    pub fn is_passive(self) -> bool {
        self.epoch == Epoch::Lock
    }
}
