//! Whose code a return address is, by what the dynamic loader knows.

use crate::location::Frame;
use std::ffi::{CStr, c_char, c_int};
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
        let Some(Loaded { path, bias, function }) = Loaded::at(address) else {
            return Self::System;
        };
        let is_named = |names: &[&str]| {
            names.iter().any(|it| path.rsplit('/').next().is_some_and(|file| file.starts_with(it)))
        };
        if is_named(&MPI) {
            let name = function.as_deref().unwrap_or_default().trim_start_matches('P');
            if name.starts_with("MPI_") { Self::Entry(name.into()) } else { Self::System }
        } else if is_named(&SYSTEM) {
            Self::System
        } else if path.contains("/mpi4py/") || function.is_some_and(|it| it.starts_with("_PyEval_"))
        {
            Self::Python
        } else {
            let object = if path.is_empty() { EXECUTABLE.clone() } else { path };
            Self::Program(Frame::Native {
                object,
                address: (address - 1).wrapping_sub(bias) as u64,
            })
        }
    }
}

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    path: *const c_char,
}

/// What the dynamic loader knows of an address.
struct Loaded {
    /// Empty for the executable.
    path: String,
    bias: usize,
    function: Option<String>,
}

impl Loaded {
    fn at(address: usize) -> Option<Self> {
        const RTLD_DL_LINKMAP: c_int = 2;
        // SAFETY: the outputs are writable. The loader's map and strings live as long as the object,
        // in which the program has just run.
        unsafe {
            let (mut info, mut map) = (std::mem::zeroed(), std::ptr::null_mut());
            (libc::dladdr1(address as _, &mut info, &mut map, RTLD_DL_LINKMAP) != 0)
                .then_some(())?;
            let text =
                |at: *const c_char| Some(CStr::from_ptr(at.as_ref()?).to_string_lossy().into());
            let LinkMap { bias, path } = *map.cast::<LinkMap>().as_ref()?;
            Some(Self { path: text(path)?, bias, function: text(info.dli_sname) })
        }
    }
}
