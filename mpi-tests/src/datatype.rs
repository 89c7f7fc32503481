//! Committed datatypes that free themselves.

use mpi_sys::*;
use std::ops::Range;

pub struct Datatype(pub MPI_Datatype);

impl Datatype {
    /// `construct` must store a new type.
    pub fn new(construct: impl FnOnce(*mut MPI_Datatype) -> i32) -> Self {
        // SAFETY: a handle may be null, and is not once it has been constructed.
        unsafe {
            let mut raw = std::mem::zeroed();
            construct(&mut raw);
            MPI_Type_commit(&mut raw);
            Self(raw)
        }
    }

    pub fn size(&self) -> usize {
        let mut size = 0;
        // SAFETY: the type is live.
        unsafe { MPI_Type_size(self.0, &mut size) };
        size as usize
    }

    pub fn extent(&self) -> MPI_Aint {
        let mut extent = 0;
        // SAFETY: the type is live.
        unsafe { MPI_Type_get_extent(self.0, &mut 0, &mut extent) };
        extent
    }

    /// The offsets that enclose the bytes of `count` instances.
    pub fn span(&self, count: i32) -> Range<MPI_Aint> {
        let (mut low, mut length) = (0, 0);
        // SAFETY: the type is live.
        unsafe { MPI_Type_get_true_extent(self.0, &mut low, &mut length) };
        let reach = (count - 1) as MPI_Aint * self.extent();
        low + reach.min(0)..low + length + reach.max(0)
    }
}

impl Drop for Datatype {
    fn drop(&mut self) {
        // SAFETY: the type is live, and this is its only owner.
        unsafe { MPI_Type_free(&mut self.0) };
    }
}
