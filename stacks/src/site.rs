//! The stack of the program's call, under a number of this process's.

use super::location::{CodeLocation, Frame};
use super::owner::Owner;
use super::python;
use super::recent::{Recent, Trail};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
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

impl Known {
    fn owner(&mut self, address: usize) -> &Owner {
        self.owners.entry(address).or_insert_with(|| Owner::of(address))
    }
}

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
        let callers = addresses
            .iter()
            .copied()
            .filter(|&it| matches!(KNOWN.lock().owner(it), Owner::Program(_)));
        Self::of(Stack { action, callers: callers.take(DEEPEST).collect(), ..Stack::default() })
    }

    fn of(stack: Stack) -> Self {
        let Known { owners, sites, locations, .. } = &mut *KNOWN.lock();
        *sites.entry(stack).or_insert_with_key(|stack| {
            let call = match owners.get(&stack.entry) {
                Some(Owner::Entry(name)) => name.clone(),
                _ => stack.action.into(),
            };
            let frame = |address| match owners.get(address) {
                Some(Owner::Program(frame)) => Some(frame),
                _ => None,
            };
            let frames = stack.callers.iter().filter_map(frame).chain(&stack.python).cloned();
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
        match KNOWN.lock().owner(address) {
            Owner::Entry(_) if stack.entry == 0 => stack.entry = address,
            Owner::Program(_) => stack.callers.push(address),
            Owner::Python => is_python = true,
            _ => {}
        }
        !is_python && stack.callers.len() < DEEPEST
    });
    (stack, (!is_python).then_some(trail))
}
