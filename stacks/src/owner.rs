//! Whose code a return address is, by what the dynamic loader knows.

use crate::location::Frame;
use ferry_cabi::loader::{Code, is_named};
use std::sync::LazyLock;

pub enum Owner {
    /// One of MPI's own functions, such as `MPI_Put`.
    Entry(String),
    /// ferry, Open MPI, a sanitizer, or a library that starts the program or its threads.
    System,
    /// mpi4py, or the interpreter.
    Python,
    Program(Frame),
}

const MPI: [&str; 3] = ["libmpi.", "libmpi_", "libopen_mpi."];
const SYSTEM: [&str; 7] =
    ["mca_", "libopen-pal.", "libc.so", "libpthread.", "libgomp.", "libomp.", "libtsan."];

impl Owner {
    pub fn of(address: usize) -> Self {
        static EXECUTABLE: LazyLock<String> =
            LazyLock::new(|| std::env::current_exe().unwrap_or_default().to_string_lossy().into());
        // SAFETY: the program has just run there, and the strings are copied.
        let Some(code) = (unsafe { Code::at(address) }) else { return Self::System };
        let (path, function) = (code.path.to_string_lossy(), code.function.to_string_lossy());
        let is_one_of = |names: &[&str]| names.iter().any(|it| is_named(code.path, it));
        if is_one_of(&MPI) {
            let name = function.trim_start_matches('P');
            if name.starts_with("MPI_") { Self::Entry(name.into()) } else { Self::System }
        } else if is_one_of(&SYSTEM) {
            Self::System
        } else if path.contains("/mpi4py/") || function.starts_with("_PyEval_") {
            Self::Python
        } else {
            let object = if path.is_empty() { EXECUTABLE.clone() } else { path.into() };
            Self::Program(Frame::Native {
                object,
                address: (address - 1).wrapping_sub(code.bias) as u64,
            })
        }
    }
}
