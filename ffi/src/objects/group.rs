//! Groups, and their members' ranks in a window.

use crate::error::checked;
use crate::library::abi::{self, Handle, Object, ProcessName};
use crate::library::ompi;
use crate::{Result, error};
use std::ptr;
use std::sync::atomic::Ordering;

/// One reference to a group.
pub(crate) struct OwnedGroup(pub Handle);

// SAFETY: any thread inside MPI may free a group.
unsafe impl Send for OwnedGroup {}

impl OwnedGroup {
    /// # Safety
    /// `comm` must be a live communicator.
    pub unsafe fn of(comm: Handle) -> Result<Self> {
        let mut group = ptr::null_mut();
        // SAFETY: the communicator is live, and the group is an output.
        checked("MPI_Comm_group", unsafe { (ompi().symbols.PMPI_Comm_group)(comm, &mut group) })?;
        Ok(Self(group))
    }

    /// Replaces the contents of `ranks` with the rank in this group of each member of
    /// `other`. It is negative for one that this group lacks.
    ///
    /// # Safety
    /// `other` must be a live group.
    pub unsafe fn find(&self, other: Handle, ranks: &mut Vec<i32>) -> Result {
        let (symbols, mut size) = (&ompi().symbols, 0);
        // SAFETY: the group is live.
        checked("MPI_Group_size", unsafe { (symbols.PMPI_Group_size)(other, &mut size) })?;
        ranks.clear();
        ranks.extend((0..size).chain(0..size));
        let (translated, members) = ranks.split_at_mut(size as usize);
        let (from, to) = (members.as_ptr(), translated.as_mut_ptr());
        // SAFETY: both arrays hold `size` ranks.
        let code = unsafe { (symbols.PMPI_Group_translate_ranks)(other, size, from, self.0, to) };
        ranks.truncate(size as usize);
        checked("MPI_Group_translate_ranks", code)
    }

    /// In rank order. Empty for a sparse group.
    pub fn names(&self) -> impl Iterator<Item = ProcessName> {
        // SAFETY: the group is live.
        let group = unsafe { &*self.0.cast::<abi::Group>() };
        let size = if group.flags & abi::GROUP_DENSE != 0 { group.size as usize } else { 0 };
        // SAFETY: a dense group has that many members, and keeps their objects. Another thread may
        // replace a packed name by an object, in one store.
        (0..size).map(|rank| unsafe {
            match group.members.add(rank).read_volatile() {
                object if object & 1 == 0 => (*(object as *const abi::Process)).name,
                packed => ProcessName {
                    job: packed as u32 & 0xffff_0000 | (packed as u32 & 0xffff) >> 1,
                    rank: (packed >> 32) as u32,
                },
            }
        })
    }

    /// Whether Open MPI places any member on another host than this process's.
    pub fn has_remote_members(&self) -> bool {
        // SAFETY: the group is live.
        unsafe { (ompi().symbols.ompi_group_have_remote_peers)(self.0) }
    }
}

impl Drop for OwnedGroup {
    fn drop(&mut self) {
        if !ompi().is_finalizing() {
            // SAFETY: this holds one reference to the group.
            unsafe { (ompi().symbols.PMPI_Group_free)(&mut self.0) };
        }
    }
}

/// The group given to `MPI_Win_post` or `MPI_Win_start`, for the length of that call.
pub struct Group {
    pub(crate) handle: Handle,
    pub(crate) win: Handle,
}

/// A group's members, by their ranks in one window. Open MPI searches the window's whole group for
/// each, and programs use the same group again and again.
#[derive(Default)]
pub struct Ranks {
    ranks: Vec<i32>,
    /// Held, so that no other group gets its address.
    group: Option<OwnedGroup>,
}

impl Ranks {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.ranks.iter().map(|&rank| rank as usize)
    }

    /// Makes these the ranks of `group`.
    pub fn update(&mut self, group: &Group) -> Result {
        if self.group.as_ref().is_none_or(|known| known.0 != group.handle) {
            self.group = None;
            group.translate(&mut self.ranks)?;
            // Relaxed: as Open MPI's own `OBJ_RETAIN`; the user holds a reference meanwhile.
            // SAFETY: the group is live, and begins with an object.
            unsafe { (*group.handle.cast::<Object>()).references.fetch_add(1, Ordering::Relaxed) };
            self.group = Some(OwnedGroup(group.handle));
        }
        Ok(())
    }
}

impl Group {
    /// Replaces the contents of `ranks` with the members' ranks in the window.
    fn translate(&self, ranks: &mut Vec<i32>) -> Result {
        let symbols = &ompi().symbols;
        if self.handle.is_null() || self.handle == symbols.ompi_mpi_group_null {
            return Err(error!(Group, "the group is MPI_GROUP_NULL"));
        }
        let mut whole = ptr::null_mut();
        // SAFETY: the window is the live argument of the user's call.
        checked("MPI_Win_get_group", unsafe {
            (symbols.PMPI_Win_get_group)(self.win, &mut whole)
        })?;
        // SAFETY: the group is the live argument of the user's call.
        unsafe { OwnedGroup(whole).find(self.handle, ranks) }?;
        match ranks.iter().position(|&rank| rank < 0) {
            Some(member) => Err(error!(Group, "member {member} of the group is not in the window")),
            None => Ok(()),
        }
    }
}
