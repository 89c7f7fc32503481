//! Decides which rank allocates what, and whether the host has that much memory.

use super::version;
use crate::path::Placement;
use crate::runtime::Runtime;
use ferry_ffi::{Creation, Flavor, Result, error};
use ferry_transport::memory::{self, Limits};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Reading how much memory is free costs more than a small window does.
const CHECK_FREE_MEMORY_FROM: usize = 64 << 20;

impl Placement {
    /// Collective for shared windows.
    pub fn choose(creation: &Creation, noncontiguous: bool) -> Result<Self> {
        match creation.flavor {
            Flavor::Create | Flavor::Dynamic => Ok(Self::Given),
            Flavor::Allocate => Ok(Self::Separate),
            Flavor::Shared => {
                let all =
                    version::all_gather(&creation.comm, [creation.size, noncontiguous.into()])?;
                if all.iter().all(|&[_, noncontiguous]| noncontiguous != 0) {
                    return Ok(Self::Separate);
                }
                Ok(Self::Together {
                    owner: all.iter().position(|&[size, _]| size > 0).unwrap_or(0),
                    total: all.iter().fold(0, |total, &[size, _]| size.saturating_add(total)),
                })
            }
        }
    }

    /// The size of the block that this rank allocates, if it allocates one.
    pub fn own_block(self, creation: &Creation) -> Option<usize> {
        match self {
            Self::Given => None,
            Self::Separate => Some(creation.size),
            Self::Together { owner, total } => (owner == creation.comm.rank).then_some(total),
        }
    }
}

/// What one rank asks of its host's memory, and what it believes the host to have.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Demand {
    new: u64,
    /// In all its windows, with the new one.
    total: u64,
    available: u64,
    limits: Limits,
}

impl Demand {
    /// Refuses at once what no sharing of limits could allow, so that it is never mapped.
    pub fn new(runtime: &Runtime, bytes: usize) -> Result<Self> {
        let (new, limits) = (bytes as u64, runtime.limits);
        if new > limits.host() {
            return Err(error!(
                NoMem,
                "cannot allocate a window of {new} bytes: the host has {}",
                limits.host()
            ));
        }
        let available =
            if bytes >= CHECK_FREE_MEMORY_FROM { memory::available() } else { u64::MAX };
        let room = (bytes > 0).then(|| runtime.heap.room_for_files()).flatten();
        let available = room.map_or(available, |room| room.min(available));
        Ok(Self {
            new,
            total: new.saturating_add(runtime.heap.live_bytes() as u64),
            available,
            limits,
        })
    }

    /// Checks the demands of the ranks on one host together.
    pub fn check(demands: impl Iterator<Item = Self> + Clone) -> Result {
        let sum = |part: fn(Self) -> u64| demands.clone().map(part).fold(0, u64::saturating_add);
        let (new, total) = (sum(|demand| demand.new), sum(|demand| demand.total));
        if new == 0 {
            return Ok(());
        }
        let limit = Limits::combined(demands.clone().map(|demand| demand.limits));
        let available = demands.map(|demand| demand.available).min().unwrap_or(u64::MAX);
        let obstacle = if total > limit {
            format!("windows would take {total}, and the job may use {limit}")
        } else if new > available {
            format!("{available} are available")
        } else {
            return Ok(());
        };
        Err(error!(NoMem, "cannot allocate a window of {new} bytes on one host: {obstacle}"))
    }
}
