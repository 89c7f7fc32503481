//! Why a call has taken its time. All ranks are those of `MPI_COMM_WORLD`, and `None` is one that is not known.

use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    Rank(Why, Option<u32>),
    /// Until `holders` finds a rank.
    Lock(Option<Lock>),
    /// Operations were completed, or a lock was asked for, as fast as that goes.
    Transfer(Route),
    /// The call's own work.
    Own,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Why {
    CameLate,
    PostedLate,
    CompletedLate,
    HeldLock,
    MovedData,
    AnsweredLate,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lock {
    /// `None` for `MPI_Win_lock_all`.
    pub target: Option<u32>,
    pub is_exclusive: bool,
}

/// The way that operations have taken, as far as advice depends on it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Route {
    /// See `counts`.
    pub row: u8,
    /// Whether the call has waited for the target, and not only started them.
    pub is_round_trip: bool,
    pub is_atomic: bool,
    pub is_same_host: bool,
    /// Whether the window is on the host's memory, and the program has given that.
    pub has_given_memory: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sums {
    pub time: u64,
    pub calls: u64,
    pub operations: u64,
    pub bytes: u64,
}

impl Cause {
    /// With less detail, for a table that is full.
    pub fn vague(self) -> Self {
        match self {
            Self::Rank(why, _) => Self::Rank(why, None),
            Self::Lock(_) => Self::Lock(None),
            other => other,
        }
    }
}

impl Sums {
    pub fn of_call(time: u64) -> Self {
        Self { time, calls: 1, ..Self::default() }
    }

    /// Whether the calls have taken their time for their number, and not for their bytes.
    pub fn is_short(&self) -> bool {
        self.bytes / self.calls.max(1) < 16 << 10
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.calls += other.calls;
        self.operations += other.operations;
        self.bytes += other.bytes;
    }
}
