//! The errors of MPI calls whose handler returns them.

use mpi_sys::*;
use std::ffi::CStr;

/// The error is the text of `MPI_Error_string`.
pub type Result<T = ()> = std::result::Result<T, String>;

pub fn checked(code: i32) -> Result {
    if code == MPI_SUCCESS as i32 {
        return Ok(());
    }
    let mut text = [0; MPI_MAX_ERROR_STRING as usize];
    // SAFETY: the buffer has the room that MPI asks for, and MPI ends the string.
    unsafe {
        MPI_Error_string(code, text.as_mut_ptr(), &mut 0);
        Err(CStr::from_ptr(text.as_ptr()).to_string_lossy().into())
    }
}
