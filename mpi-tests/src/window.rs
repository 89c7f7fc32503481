//! A window of any flavor, addressed in bytes.

use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi_sys::*;
use std::mem::zeroed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Dynamic,
}

pub struct Window {
    pub raw: MPI_Win,
    pub flavor: Flavor,
    base: *mut u8,
    bytes: usize,
    /// The displacement of each rank's first byte.
    firsts: Vec<MPI_Aint>,
    _given: Vec<u64>,
}

impl Window {
    /// Collective. Panics unless ferry serves the window.
    pub fn new(world: &SimpleCommunicator, flavor: Flavor, bytes: usize) -> Self {
        let mut given = vec![0_u64; bytes.div_ceil(8)];
        let (mut base, size, comm) = (given.as_mut_ptr().cast(), bytes as MPI_Aint, world.as_raw());
        // SAFETY: the outputs are writable, and `given` outlives the window.
        let raw = unsafe {
            let (mut raw, mut info, mut found, mut value) = (zeroed(), zeroed(), 0, [0; 64]);
            match flavor {
                Flavor::Create => MPI_Win_create(base, size, 1, RSMPI_INFO_NULL, comm, &mut raw),
                Flavor::Allocate => MPI_Win_allocate(
                    size,
                    1,
                    RSMPI_INFO_NULL,
                    comm,
                    (&raw mut base).cast(),
                    &mut raw,
                ),
                Flavor::Dynamic => {
                    MPI_Win_create_dynamic(RSMPI_INFO_NULL, comm, &mut raw);
                    MPI_Win_attach(raw, base, size)
                }
            };
            MPI_Win_get_info(raw, &mut info);
            MPI_Info_get(info, c"ferry_transports".as_ptr(), 63, value.as_mut_ptr(), &mut found);
            MPI_Info_free(&mut info);
            assert!(found != 0, "ferry does not serve the window");
            raw
        };
        let first = if flavor == Flavor::Dynamic { base as MPI_Aint } else { 0 };
        let mut firsts = vec![0; world.size() as usize];
        world.all_gather_into(&first, &mut firsts[..]);
        Self { raw, flavor, base: base.cast(), bytes, firsts, _given: given }
    }

    pub fn displacement(&self, rank: i32, offset: usize) -> MPI_Aint {
        self.firsts[rank as usize] + offset as MPI_Aint
    }

    /// This rank's memory, between epochs.
    pub fn memory(&mut self) -> &mut [u8] {
        // SAFETY: the window has that many bytes, and no epoch is open.
        unsafe { std::slice::from_raw_parts_mut(self.base, self.bytes) }
    }

    /// Runs `access` between two fences.
    pub fn fenced(&self, access: impl FnOnce()) {
        // SAFETY: the window is live.
        unsafe { MPI_Win_fence(0, self.raw) };
        access();
        // SAFETY: likewise.
        unsafe { MPI_Win_fence(MPI_MODE_NOSUCCEED as i32, self.raw) };
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the window is live, and every rank drops it.
        unsafe { MPI_Win_free(&mut self.raw) };
    }
}
