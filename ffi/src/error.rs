//! MPI errors, and how their details reach the user.

use crate::library::{abi, ompi};
use std::ffi::{CStr, c_int};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The `MPI_ERR_*` classes that ferry raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Buffer = 1,
    Count = 2,
    Type = 3,
    Rank = 6,
    Group = 9,
    Op = 10,
    Arg = 13,
    Other = 16,
    Intern = 17,
    Base = 24,
    Disp = 26,
    LockType = 37,
    NoMem = 39,
    RmaSync = 47,
    Size = 49,
    RmaRange = 68,
    RmaFlavor = 70,
    RmaShared = 71,
}

/// One word wide, so that a `Result<()>` comes back in a register.
#[derive(Clone, Debug)]
pub struct Error(Box<(Class, String)>);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Builds an [`Error`] from a [`Class`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)*) => {
        $crate::Error::new($crate::Class::$class, move || format!($($message)*))
    };
}

impl Error {
    /// Takes a closure, so that no formatting code lands in the caller.
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, message: impl FnOnce() -> String) -> Self {
        Self(Box::new((class, message())))
    }

    pub fn class(&self) -> Class {
        self.0.0
    }

    pub fn print(&self) {
        crate::say!("{self}");
    }

    /// Puts the message into `MPI_Error_string` of the class, and returns the class as the code.
    ///
    /// A code of ferry's own would break programs that compare with `MPI_ERR_*` directly.
    pub(crate) fn publish(&self) -> c_int {
        const MAX_ERROR_STRING: usize = 256;
        const SEPARATOR: &str = "; latest from ferry: ";
        let code = self.class() as c_int;
        if ompi().is_finalizing() {
            return code;
        }
        let symbols = &ompi().symbols;
        let mut buffer = [0_u8; MAX_ERROR_STRING + 1];
        // SAFETY: the buffer has the size that the call needs.
        unsafe { (symbols.PMPI_Error_string)(code, buffer.as_mut_ptr().cast(), &mut 0) };
        let current = CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy();
        let text = format!("{}{SEPARATOR}{self}", current.split(SEPARATOR).next().unwrap_or(""));
        let length = text.len().min(MAX_ERROR_STRING - 1);
        buffer.fill(0);
        buffer[..length].copy_from_slice(&text.as_bytes()[..length]);
        // SAFETY: Open MPI copies at most MAX_ERROR_STRING bytes of the terminated buffer.
        unsafe {
            (symbols.ompi_mpi_errnum_add_string)(code, buffer.as_ptr().cast(), length as c_int)
        };
        code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Writes a line to standard error in one piece, so that those of ranks do not interleave. There is nowhere
/// left to report a failure.
#[macro_export]
macro_rules! say {
    ($($message:tt)*) => {{
        let line = format!("ferry: {}\n", format_args!($($message)*));
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

/// [`say`], the first time that this line of code is reached.
#[macro_export]
macro_rules! say_once {
    ($($message:tt)*) => {{
        static SAID: std::sync::Once = std::sync::Once::new();
        SAID.call_once(|| $crate::say!($($message)*));
    }};
}

/// Turns the code from one of Open MPI's calls into a result.
pub(crate) fn checked(call: &str, code: c_int) -> Result {
    match code {
        abi::SUCCESS => Ok(()),
        _ => Err(error!(Intern, "{call} failed with code {code}")),
    }
}

/// Keeps a panic from crossing into C.
#[inline(always)]
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(error!(Intern, "internal error; see the panic message above")))
}
