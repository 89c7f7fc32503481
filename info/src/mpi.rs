//! A few calls of an Open MPI that is loaded at run time, so that one binary serves every version.
//!
//! A call that fails ends the job, through MPI's default error handlers.

use crate::Result;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null_mut;

/// Every kind of handle is a pointer in Open MPI.
type Handle = *mut c_void;

const LOCK_EXCLUSIVE: c_int = 1;

/// Calls a function whose parameters have the types given. Needs an `unsafe` block.
macro_rules! call {
    ($mpi:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        let function = $mpi.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes())?;
        match function($($argument),*) {
            0 => {}
            code => return Err(format!("{name} failed with code {code}").into()),
        }
    }};
}

/// Never unloaded, since Open MPI's threads may outlive a failure.
pub struct Mpi(ManuallyDrop<Library>);

pub struct Window<'a> {
    mpi: &'a Mpi,
    handle: Handle,
}

impl Mpi {
    pub fn start(libraries: &Path) -> Result<Self> {
        // 4.1 and 5.0 share the number. Debian keeps the library outside Open MPI's own folder,
        // where the loader finds it.
        let own = ["libmpi.so.40", "libmpi.so"].map(|name| libraries.join(name));
        let file = own.into_iter().find(|file| file.exists()).unwrap_or("libmpi.so.40".into());
        // SAFETY: Open MPI is made to be loaded, globally so that its components find it. MPI_Init
        // accepts null arguments.
        unsafe {
            let mpi = Self(ManuallyDrop::new(Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL)?));
            call!(mpi, MPI_Init(null_mut() => *mut c_int, null_mut() => *mut c_void));
            Ok(mpi)
        }
    }

    pub fn finalize(self) -> Result {
        // SAFETY: no window borrows `self` any more.
        unsafe { call!(self, MPI_Finalize()) };
        Ok(())
    }

    pub fn rank(&self) -> Result<c_int> {
        let (world, mut rank) = (self.predefined("comm_world")?, 0);
        // SAFETY: the output is writable.
        unsafe { call!(self, MPI_Comm_rank(world => Handle, &mut rank => *mut c_int)) };
        Ok(rank)
    }

    /// Collective. Whether `condition` holds on every rank.
    pub fn all(&self, condition: bool) -> Result<bool> {
        let mut everywhere = false;
        // SAFETY: each buffer is one C bool.
        unsafe {
            call!(self, MPI_Allreduce(
                &condition => *const bool, &mut everywhere => *mut bool, 1 => c_int,
                self.predefined("c_bool")? => Handle, self.predefined("op_land")? => Handle,
                self.predefined("comm_world")? => Handle
            ));
        }
        Ok(everywhere)
    }

    pub fn create_window(&self, memory: &'static mut [u8]) -> Result<Window<'_>> {
        let mut handle = null_mut();
        // SAFETY: the output is writable, and the memory is the window's for good.
        unsafe {
            call!(self, MPI_Win_create(
                memory.as_mut_ptr() => *mut u8, memory.len().try_into()? => isize, 1 => c_int,
                self.predefined("info_null")? => Handle, self.predefined("comm_world")? => Handle,
                &mut handle => *mut Handle
            ));
        }
        Ok(Window { mpi: self, handle })
    }

    /// Such a handle is the address of a global.
    fn predefined(&self, name: &str) -> Result<Handle> {
        // SAFETY: the address is not dereferenced here.
        Ok(*unsafe { self.0.get::<Handle>(format!("ompi_mpi_{name}").as_bytes()) }?)
    }
}

impl Window<'_> {
    pub fn put(&self, bytes: &[u8], rank: c_int) -> Result {
        let (count, byte) = (bytes.len().try_into()?, self.mpi.predefined("byte")?);
        self.locked(rank, || {
            // SAFETY: the buffer has `count` bytes, and is borrowed until the unlock.
            unsafe {
                call!(self.mpi, MPI_Put(
                    bytes.as_ptr() => *const u8, count => c_int, byte => Handle,
                    rank => c_int, 0 => isize, count => c_int, byte => Handle, self.handle => Handle
                ));
            }
            Ok(())
        })
    }

    pub fn get(&self, bytes: &mut [u8], rank: c_int) -> Result {
        let (count, byte) = (bytes.len().try_into()?, self.mpi.predefined("byte")?);
        self.locked(rank, || {
            // SAFETY: the buffer has `count` bytes, and is borrowed until the unlock.
            unsafe {
                call!(self.mpi, MPI_Get(
                    bytes.as_mut_ptr() => *mut u8, count => c_int, byte => Handle,
                    rank => c_int, 0 => isize, count => c_int, byte => Handle, self.handle => Handle
                ));
            }
            Ok(())
        })
    }

    pub fn info(&self, key: &CStr) -> Result<Option<String>> {
        let (mut info, mut value, mut found) = (null_mut(), [0_u8; 256], 0);
        // SAFETY: the outputs are writable, and `value` has room for a terminator.
        unsafe {
            call!(self.mpi, MPI_Win_get_info(self.handle => Handle, &mut info => *mut Handle));
            call!(self.mpi, MPI_Info_get(
                info => Handle, key.as_ptr() => *const c_char, value.len() as c_int - 1 => c_int,
                value.as_mut_ptr() => *mut u8, &mut found => *mut c_int
            ));
            call!(self.mpi, MPI_Info_free(&mut info => *mut Handle));
        }
        let value = CStr::from_bytes_until_nul(&value)?.to_string_lossy();
        Ok((found != 0).then(|| value.into()))
    }

    /// Collective.
    pub fn free(mut self) -> Result {
        // SAFETY: the window is live, and is not used again.
        unsafe { call!(self.mpi, MPI_Win_free(&mut self.handle => *mut Handle)) };
        Ok(())
    }

    fn locked(&self, rank: c_int, access: impl FnOnce() -> Result) -> Result {
        // SAFETY: the window is live, and MPI checks the rank.
        unsafe {
            call!(self.mpi, MPI_Win_lock(
                LOCK_EXCLUSIVE => c_int, rank => c_int, 0 => c_int, self.handle => Handle
            ));
        }
        access()?;
        // SAFETY: likewise.
        unsafe { call!(self.mpi, MPI_Win_unlock(rank => c_int, self.handle => Handle)) };
        Ok(())
    }
}
