//! Communicators.

use super::group::OwnedGroup;
use super::two_sided::CommHandle;
use crate::Result;
use crate::error::checked;
use crate::library::abi::{Handle, ProcessName};
use crate::library::ompi;
use std::ffi::c_int;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The user's communicator, for the length of the collective call that creates a window.
///
/// No other is made from it. That is slow, a duplicate runs the user's attribute callbacks, and
/// freeing one can crash pml/ob1 in another thread that has just delivered its last message.
pub struct Comm {
    handle: Handle,
    pub rank: usize,
    pub size: usize,
}

impl Comm {
    /// # Safety
    /// `handle` must be an intracommunicator that outlives the result.
    pub(crate) unsafe fn new(handle: Handle) -> Self {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the handle is valid, so neither call fails.
        unsafe {
            (ompi().symbols.PMPI_Comm_rank)(handle, &mut rank);
            (ompi().symbols.PMPI_Comm_size)(handle, &mut size);
        }
        Self { handle, rank: rank as usize, size: size as usize }
    }

    /// Tells live communicators apart. A later one may get the same number.
    pub fn address(&self) -> usize {
        self.handle.addr()
    }

    pub fn handle(&self) -> CommHandle {
        CommHandle(self.address())
    }

    /// Every rank's value, in rank order. Collective.
    pub fn all_gather<T: FromBytes + IntoBytes + Immutable + Copy>(
        &self,
        mine: T,
    ) -> Result<Vec<T>> {
        let mut all = vec![mine; self.size];
        if self.size > 1 {
            let symbols = &ompi().symbols;
            let (bytes, byte) = (size_of::<T>() as c_int, symbols.ompi_mpi_byte);
            let (from, to) = (mine.as_bytes().as_ptr(), all.as_mut_bytes().as_mut_ptr());
            // SAFETY: `all` has room for `bytes` from each rank, and any bytes make a `T`.
            let code = unsafe {
                (symbols.PMPI_Allgather)(from, bytes, byte, to, bytes, byte, self.handle)
            };
            checked("MPI_Allgather", code)?;
        }
        Ok(all)
    }

    /// The launcher's names for the ranks, in order. Empty in the few builds that have sparse groups.
    pub fn names(&self) -> Result<Vec<ProcessName>> {
        Ok(self.group()?.names().collect())
    }

    /// Whether Open MPI places any rank on another host than this one's.
    pub fn spans_hosts(&self) -> Result<bool> {
        Ok(self.group()?.has_remote_members())
    }

    pub fn is_alone_on_host(&self) -> Result<bool> {
        // SAFETY: the group is live.
        Ok(unsafe { (ompi().symbols.ompi_group_count_local_peers)(self.group()?.0) } <= 1)
    }

    /// The lowest rank on this rank's host.
    pub fn first_rank_on_host(&self) -> Result<usize> {
        let group = self.group()?;
        for rank in 0..self.rank {
            let (include, mut one) = (ompi().symbols.PMPI_Group_incl, std::ptr::null_mut());
            // SAFETY: the group is live, and the list has one rank.
            checked("MPI_Group_incl", unsafe { include(group.0, 1, &(rank as i32), &mut one) })?;
            if !OwnedGroup(one).has_remote_members() {
                return Ok(rank);
            }
        }
        Ok(self.rank)
    }

    /// Each rank's in `MPI_COMM_WORLD`, which must exist. Negative if it has none.
    pub(crate) fn world_ranks(&self) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        // SAFETY: it exists, and the other group is held.
        unsafe {
            OwnedGroup::of(ompi().symbols.ompi_mpi_comm_world)?.find(self.group()?.0, &mut ranks)
        }?;
        Ok(ranks)
    }

    fn group(&self) -> Result<OwnedGroup> {
        // SAFETY: the handle is valid.
        unsafe { OwnedGroup::of(self.handle) }
    }
}
