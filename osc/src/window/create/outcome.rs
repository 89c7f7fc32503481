//! How the ranks agree on whether a step of creating a window has worked.

use super::step_aside::Reason;
use ferry_ffi::{Class, Creation, Error, Result, error};
use ferry_transport::memory::{Fit, Limits};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How a step went on one rank.
#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Outcome(u16);

/// Why an attempt has failed. It fails on every rank, and for the same one of these reasons.
pub enum Failure {
    /// Some rank had no memory or address space, and there is more to be had with [`Fit::Exact`].
    NoRoom,
    /// For a reason of ferry's own, which another component may not have. Nothing has been printed.
    Unable {
        error: Error,
        /// Whether it arose on this rank.
        is_own: bool,
    },
    /// Nothing is wrong, but other components come first.
    Declined(Reason),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Failure {
    /// Collective. For a window that nobody builds.
    pub fn report(self, creation: &Creation) -> Error {
        match self {
            Self::Unable { error, is_own } => {
                if is_own {
                    error.print();
                }
                // No rank may abort the job before that.
                creation.comm.all_gather(0_u8).err().unwrap_or(error)
            }
            Self::Final(error) => error,
            Self::NoRoom | Self::Declined(_) => {
                unreachable!("the last attempt spares no room, and does not decline")
            }
        }
    }
}

impl Outcome {
    const OK: Self = Self(0);
    const NO_ROOM: Self = Self(1);
    const NO_MEMORY: Self = Self(2);
    const UNABLE: Self = Self(3);
    /// More than the host has, which other components hang or crash on.
    const OVERSIZED: Self = Self(4);
    const REFUSED: Self = Self(5);

    /// Prints a final failure now, since Open MPI turns most into a bare `MPI_ERR_WIN`, and since
    /// another rank may abort the job as soon as it hears. `block` is what this rank allocates.
    pub fn of<T>(step: &Result<T>, fit: Fit, block: Option<usize>) -> Self {
        let Err(error) = step else { return Self::OK };
        let is_oversized = |bytes| bytes as u64 > Limits::of_this_process().host();
        let outcome = match error.class() {
            Class::Arg | Class::Disp | Class::Size | Class::RmaShared => Self::REFUSED,
            Class::NoMem if block.is_some_and(is_oversized) => Self::OVERSIZED,
            Class::NoMem if fit == Fit::Roomy => return Self::NO_ROOM,
            Class::NoMem => return Self::NO_MEMORY,
            _ => return Self::UNABLE,
        };
        error.print();
        outcome
    }

    /// This rank's own result, unless the step failed only elsewhere.
    pub fn of_all<T>(mine: Result<T>, all: impl Iterator<Item = Self>) -> Result<T, Failure> {
        let worst = all.enumerate().min_by_key(|(_, outcome)| std::cmp::Reverse(outcome.0));
        let (rank, worst) = worst.unwrap_or_default();
        let elsewhere = match worst {
            Self::OK => return Ok(mine?),
            Self::NO_ROOM => return Err(Failure::NoRoom),
            Self::NO_MEMORY | Self::OVERSIZED => {
                error!(NoMem, "rank {rank} has no memory for the window")
            }
            _ => error!(Other, "rank {rank} could not create the window"),
        };
        let (is_own, error) = (mine.is_err(), mine.err().unwrap_or(elsewhere));
        Err(if worst.0 < Self::OVERSIZED.0 {
            Failure::Unable { error, is_own }
        } else {
            error.into()
        })
    }
}
