//! How the ranks agree on whether a step of creating a window has worked.

use ferry_ffi::{Class, Error, Result, error};
use ferry_transport::shm::Fit;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How a step went on one rank.
#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Outcome(u16);

/// Why an attempt has failed. It fails on every rank, and for the same one of these reasons.
pub enum Failure {
    /// Some rank had no memory or address space, and there is more to be had with [`Fit::Exact`].
    NoRoom,
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Outcome {
    const OK: Self = Self(0);
    const NO_ROOM: Self = Self(1);
    const NO_MEMORY: Self = Self(2);
    const FAILED: Self = Self(3);

    /// Prints a final failure now, since Open MPI turns most into a bare `MPI_ERR_WIN`, and since
    /// another rank may abort the job as soon as it hears.
    pub fn of<T>(step: &Result<T>, fit: Fit) -> Self {
        let Err(error) = step else { return Self::OK };
        if (error.class(), fit) == (Class::NoMem, Fit::Roomy) {
            return Self::NO_ROOM;
        }
        error.print();
        if error.class() == Class::NoMem { Self::NO_MEMORY } else { Self::FAILED }
    }

    /// This rank's own result, unless the step failed only elsewhere.
    pub fn of_all<T>(mine: Result<T>, all: impl Iterator<Item = Self>) -> Result<T, Failure> {
        let worst = all.enumerate().min_by_key(|(_, outcome)| std::cmp::Reverse(outcome.0));
        let elsewhere = match worst {
            None | Some((_, Self::OK)) => return Ok(mine?),
            Some((_, Self::NO_ROOM)) => return Err(Failure::NoRoom),
            Some((rank, Self::NO_MEMORY)) => {
                error!(NoMem, "rank {rank} has no memory for the window")
            }
            Some((rank, _)) => error!(Other, "rank {rank} could not create the window"),
        };
        Err(mine.err().unwrap_or(elsewhere).into())
    }
}
