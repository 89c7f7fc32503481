//! Every rank draws a ticket from a counter on rank 0, without rank 0's help.
//!
//! The `mpi` crate has no one-sided calls of its own, so they come from its `ffi` module.

use mpi::ffi::*;
use mpi::traits::{AsRaw, Communicator};
use std::ffi::CStr;
use std::mem::zeroed;

fn main() {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    let (mut counter, one, mut ticket) = (0_i32, 1_i32, 0_i32);
    let (mut transports, mut found) = ([0_u8; 32], 0);

    // SAFETY: the buffers have the sizes given and outlive the window. A failure ends the job.
    unsafe {
        let (mut window, mut info) = (zeroed(), zeroed());
        let base = (&raw mut counter).cast();
        MPI_Win_create(base, 4, 4, RSMPI_INFO_NULL, world.as_raw(), &mut window);

        let (operand, result) = ((&raw const one).cast(), (&raw mut ticket).cast());
        MPI_Win_lock(MPI_LOCK_SHARED as i32, 0, 0, window);
        MPI_Fetch_and_op(operand, result, RSMPI_INT32_T, 0, 0, RSMPI_SUM, window);
        MPI_Win_unlock(0, window);

        let (key, value) = (c"ferry_transports".as_ptr(), transports.as_mut_ptr().cast());
        MPI_Win_get_info(window, &mut info);
        MPI_Info_get(info, key, 31, value, &mut found);
        MPI_Info_free(&mut info);
        MPI_Win_free(&mut window);
    }

    let transports = CStr::from_bytes_until_nul(&transports).expect("MPI ends the string");
    let transports = if found == 0 { c"not in use" } else { transports }.to_string_lossy();
    println!("rank {} drew ticket {ticket} (ferry: {transports})", world.rank());
}
