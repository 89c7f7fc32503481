//! Where in the program a call was made.

use addr2line::Loader;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Two return addresses of this process. Either is zero if it was not found.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Site {
    /// Into the MPI function.
    entry: usize,
    /// Into the first function outside ferry and Open MPI.
    caller: usize,
}

/// The same in terms that any process can look up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeLocation {
    /// Such as `MPI_Put`.
    pub call: String,
    object: String,
    /// An address in the call instruction, as the object's file numbers it.
    address: u64,
}

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    path: *const c_char,
}

impl Site {
    /// That of the MPI call that this thread is in.
    pub fn here() -> Self {
        /// Asking the loader takes many times as long as unwinding.
        static OWNERS: Mutex<BTreeMap<usize, Owner>> = Mutex::new(BTreeMap::new());
        let mut site = Self::default();
        backtrace::trace(|frame| {
            let address = frame.ip().addr();
            match *OWNERS.lock().entry(address).or_insert_with(|| owner(address)) {
                Owner::Entry if site.entry == 0 => site.entry = address,
                Owner::Program => site.caller = address,
                _ => {}
            }
            site.caller == 0
        });
        site
    }

    /// Of an instruction that is no MPI call.
    pub fn at(instruction: usize) -> Self {
        Self { entry: 0, caller: instruction + 1 }
    }

    pub fn locate(self) -> Arc<CodeLocation> {
        static KNOWN: Mutex<BTreeMap<Site, Arc<CodeLocation>>> = Mutex::new(BTreeMap::new());
        KNOWN.lock().entry(self).or_insert_with(|| self.look_up().into()).clone()
    }

    fn look_up(self) -> CodeLocation {
        let call = mpi_function(self.entry).unwrap_or("an MPI call".into());
        let Some(Loaded { mut path, bias, .. }) = Loaded::at(self.caller) else {
            return CodeLocation { call, ..CodeLocation::default() };
        };
        if path.is_empty() {
            path = std::env::current_exe().unwrap_or_default().to_string_lossy().into();
        }
        CodeLocation { call, object: path, address: (self.caller - 1).wrapping_sub(bias) as u64 }
    }
}

/// Whose code an address is.
#[derive(Clone, Copy)]
enum Owner {
    /// One of MPI's own functions, such as `MPI_Put`.
    Entry,
    FerryOrOpenMpi,
    Program,
}

fn owner(address: usize) -> Owner {
    let path = |address| Loaded::at(address).map(|it| it.path).unwrap_or_default();
    let (own, path) = (path(owner as *const () as usize), path(address));
    let file = path.rsplit('/').next().unwrap_or_default();
    if path == own {
        Owner::FerryOrOpenMpi
    } else if ["libmpi.", "libmpi_", "libopen_mpi."].iter().any(|it| file.starts_with(it)) {
        if mpi_function(address).is_some() { Owner::Entry } else { Owner::FerryOrOpenMpi }
    } else {
        Owner::Program
    }
}

fn mpi_function(address: usize) -> Option<String> {
    let name = Loaded::at(address)?.function?;
    Some(name.trim_start_matches('P').to_owned()).filter(|name| name.starts_with("MPI_"))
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

impl CodeLocation {
    /// The file and line, or else the function and offset, or else the object and address.
    pub fn location(&self) -> String {
        static OBJECTS: Mutex<BTreeMap<String, Option<Loader>>> = Mutex::new(BTreeMap::new());
        if self.object.is_empty() {
            return "an unknown place".into();
        }
        let mut objects = OBJECTS.lock();
        let loader = objects.entry(self.object.clone());
        let loader = loader.or_insert_with(|| Loader::new(&self.object).ok()).as_ref();
        let line = loader.and_then(|it| {
            let location = it.find_location(self.address).ok()??;
            Some(format!("{}:{}", location.file?, location.line?))
        });
        let object = Path::new(&self.object).file_name().unwrap_or_default().to_string_lossy();
        line.unwrap_or_else(|| match loader.and_then(|it| it.find_symbol_info(self.address)) {
            Some(function) => {
                let name = addr2line::demangle_auto(function.name().into(), None);
                format!("{name}+{:#x} ({object})", self.address - function.address())
            }
            None => format!("{object}+{:#x}", self.address),
        })
    }
}

impl fmt::Display for CodeLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {}", self.call, self.location())
    }
}
