//! The stack of the program's call, under a number of this process's.

use super::location::{CodeLocation, Frame};
use super::python;
use super::recent::{Recent, Trail};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Arc, LazyLock};

/// Of the frames outside MPI. Each takes time to unwind, and calls that differ only further out count as one.
const DEEPEST: usize = 16;

/// Zero stands for none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Site(u32);

/// Return addresses, innermost first.
#[derive(Default, PartialEq, Eq, Hash)]
struct Stack {
    /// Into the MPI function, or zero.
    entry: usize,
    /// What was done there, if it is no MPI function that is on the stack.
    action: &'static str,
    callers: Vec<usize>,
    /// They take the place of the interpreter's own.
    python: Vec<Frame>,
}

#[derive(Default)]
struct Known {
    /// Asking the loader takes many times as long as unwinding.
    owners: FxHashMap<usize, Owner>,
    recent: Recent<(Site, &'static str)>,
    sites: FxHashMap<Stack, Site>,
    locations: Vec<Arc<CodeLocation>>,
}

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

impl Site {
    /// That of the MPI call that this thread is in.
    pub fn here() -> Self {
        Self::before("an MPI call")
    }

    /// The same for a call that has yet to reach MPI's library.
    #[inline(never)]
    pub fn before(action: &'static str) -> Self {
        let local = 0_u8;
        let pointer = std::hint::black_box(&raw const local).addr();
        // SAFETY: it is the address of a local here.
        let recent = unsafe { KNOWN.lock().recent.find(pointer) };
        if let Some((site, _)) = recent.filter(|it| it.1 == action) {
            return site;
        }
        let (mut stack, trail) = unwind(action);
        let Some(trail) = trail else {
            stack.python = python::frames(DEEPEST);
            return Self::of(stack);
        };
        let site = Self::of(stack);
        // SAFETY: likewise, and the trail is this call's.
        unsafe { KNOWN.lock().recent.add(pointer, trail, (site, action)) };
        site
    }

    /// Of something that is no MPI call, from its return addresses.
    pub fn at(action: &'static str, addresses: &[usize]) -> Self {
        let callers = addresses.iter().copied().filter(|&it| matches!(owner(it), Owner::Program));
        Self::of(Stack { action, callers: callers.take(DEEPEST).collect(), ..Stack::default() })
    }

    fn of(stack: Stack) -> Self {
        let Known { sites, locations, .. } = &mut *KNOWN.lock();
        *sites.entry(stack).or_insert_with_key(|stack| {
            let call = mpi_function(stack.entry).unwrap_or(stack.action.into());
            let frames = stack
                .callers
                .iter()
                .filter_map(|&it| frame_at(it))
                .chain(stack.python.iter().cloned());
            locations.push(Arc::new(CodeLocation { call, frames: frames.collect() }));
            Self(locations.len() as u32)
        })
    }

    pub fn locate(self) -> Arc<CodeLocation> {
        KNOWN.lock().locations.get((self.0 as usize).wrapping_sub(1)).cloned().unwrap_or_default()
    }
}

/// The return addresses in the program, innermost first.
pub fn callers() -> Vec<usize> {
    unwind("").0.callers
}

/// There is no trail if it has ended in Python's interpreter, whose own frames are not on the stack.
fn unwind(action: &'static str) -> (Stack, Option<Trail>) {
    let (mut stack, mut is_python) = (Stack { action, ..Stack::default() }, false);
    let mut trail = Trail::default();
    backtrace::trace(|frame| {
        trail.push(frame);
        let address = frame.ip().addr();
        match *KNOWN.lock().owners.entry(address).or_insert_with(|| owner(address)) {
            Owner::Entry if stack.entry == 0 => stack.entry = address,
            Owner::Program => stack.callers.push(address),
            Owner::Python => is_python = true,
            _ => {}
        }
        !is_python && stack.callers.len() < DEEPEST
    });
    (stack, (!is_python).then_some(trail))
}

fn frame_at(return_address: usize) -> Option<Frame> {
    let Loaded { mut path, bias, .. } = Loaded::at(return_address)?;
    if path.is_empty() {
        path = std::env::current_exe().unwrap_or_default().to_string_lossy().into();
    }
    Some(Frame::Native { object: path, address: (return_address - 1).wrapping_sub(bias) as u64 })
}

/// Whose code an address is.
#[derive(Clone, Copy)]
enum Owner {
    /// One of MPI's own functions, such as `MPI_Put`.
    Entry,
    /// ferry, Open MPI, a sanitizer, or a library that starts the program or its threads.
    System,
    /// mpi4py, or the interpreter.
    Python,
    Program,
}

fn owner(address: usize) -> Owner {
    let Some(Loaded { path, function, .. }) = Loaded::at(address) else { return Owner::System };
    let is_named = |names: &[&str]| {
        names.iter().any(|it| path.rsplit('/').next().is_some_and(|file| file.starts_with(it)))
    };
    if is_named(&["libmpi.", "libmpi_", "libopen_mpi."]) {
        mpi_function(address).map_or(Owner::System, |_| Owner::Entry)
    } else if is_named(&["mca_", "libopen-pal.", "libc.so", "libpthread."])
        || is_named(&["libgomp.", "libomp.", "libtsan."])
    {
        Owner::System
    } else if path.contains("/mpi4py/") || function.is_some_and(|it| it.starts_with("_PyEval_")) {
        Owner::Python
    } else {
        Owner::Program
    }
}

fn mpi_function(address: usize) -> Option<String> {
    let name = Loaded::at(address)?.function?;
    Some(name.trim_start_matches('P').to_owned()).filter(|name| name.starts_with("MPI_"))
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
