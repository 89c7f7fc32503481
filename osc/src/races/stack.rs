//! Finds the present MPI call on this thread's stack.
//!
//! Unwinding takes over a microsecond. So the thread remembers where it has found the return addresses
//! of ferry and Open MPI. If the same ones lie there again, the frames are the same, and the program's
//! return address is in its old slot too.

use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ffi::{c_int, c_void};

/// Whose code an address is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Ferry,
    /// One of MPI's own functions, such as `MPI_Put`.
    Entry,
    OpenMpi,
    Program,
}

/// A frame that aligns itself, to this at most, has a size that depends on where it begins.
const WIDEST_ALIGNMENT: usize = 64;
/// There is one for each MPI function, language and alignment.
const MOST_CHAINS: usize = 64;

/// The frames from [`find_call`] to the program. Slots count from a variable of that function.
#[derive(Default)]
struct Chain {
    alignment: usize,
    /// The slots and their return addresses, innermost first.
    frames: Vec<(usize, usize)>,
    entry: usize,
    caller_slot: usize,
}

#[derive(Default)]
struct Known {
    owners: FxHashMap<usize, Owner>,
    chains: Vec<Chain>,
}

struct Walk<'a> {
    owner: &'a mut dyn FnMut(usize) -> Owner,
    anchor: usize,
    chain: Chain,
    caller: usize,
    /// Whether each return address lies just below its frame, as on x86-64.
    has_slots: bool,
}

// From libgcc_s, which Rust's own unwinding links. It can stop after a few frames.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        walk: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

/// The return addresses into the MPI function and into the program. Either is zero if it is not found.
#[inline(never)]
pub fn find_call(owner: fn(usize) -> Owner) -> (usize, usize) {
    thread_local!(static KNOWN: RefCell<Known> = RefCell::default());
    let variable = 0_u8;
    let anchor = std::hint::black_box(&raw const variable) as usize;
    // A program may call MPI from an exit handler, after the thread's variables are gone.
    KNOWN
        .try_with(|known| known.borrow_mut().find(anchor, owner))
        .unwrap_or_else(|_| Known::default().find(anchor, owner))
}

/// # Safety
/// The address must be in this thread's stack, and aligned.
unsafe fn word_at(address: usize) -> usize {
    // SAFETY: passed on.
    unsafe { (address as *const usize).read_volatile() }
}

impl Known {
    fn find(&mut self, anchor: usize, owner: fn(usize) -> Owner) -> (usize, usize) {
        self.recall(anchor).unwrap_or_else(|| self.unwind(anchor, owner))
    }

    fn recall(&self, anchor: usize) -> Option<(usize, usize)> {
        // SAFETY: a slot is read only if the frames below it are those that it was found above.
        let at = |slot: usize| unsafe { word_at(anchor + slot) };
        let chain = self.chains.iter().find(|chain| {
            chain.alignment == anchor % WIDEST_ALIGNMENT
                && chain.frames.iter().all(|&(slot, address)| at(slot) == address)
                && self.owners.get(&at(chain.caller_slot)) == Some(&Owner::Program)
        })?;
        Some((chain.entry, at(chain.caller_slot)))
    }

    fn unwind(&mut self, anchor: usize, owner: fn(usize) -> Owner) -> (usize, usize) {
        let owner = &mut |address| *self.owners.entry(address).or_insert_with(|| owner(address));
        let chain = Chain { alignment: anchor % WIDEST_ALIGNMENT, ..Chain::default() };
        let mut walk = Walk { owner, anchor, chain, caller: 0, has_slots: true };
        // SAFETY: `visit` takes a walk.
        unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
        let Walk { chain, caller, has_slots, .. } = walk;
        let call = (chain.entry, caller);
        let is_same = |it: &Chain| (it.alignment, &it.frames) == (chain.alignment, &chain.frames);
        let is_new = self.chains.len() < MOST_CHAINS && !self.chains.iter().any(is_same);
        if has_slots && caller != 0 && is_new {
            self.chains.push(chain);
        }
        call
    }
}

unsafe extern "C" fn visit(frame: *mut c_void, walk: *mut c_void) -> c_int {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;
    // SAFETY: the unwinder passes its frame, and the argument from `unwind`.
    let (address, bottom, walk) =
        unsafe { (_Unwind_GetIP(frame), _Unwind_GetCFA(frame), &mut *walk.cast::<Walk>()) };
    let below = bottom.wrapping_sub(size_of::<usize>());
    // The frames under the anchor are this file's.
    let Some(slot) = below.checked_sub(walk.anchor) else { return GO_ON };
    // SAFETY: the word lies between the anchor and a live frame.
    walk.has_slots &= cfg!(target_arch = "x86_64") && unsafe { word_at(below) } == address;
    match (walk.owner)(address) {
        Owner::Program => {
            (walk.caller, walk.chain.caller_slot) = (address, slot);
            return STOP;
        }
        Owner::Entry if walk.chain.entry == 0 => walk.chain.entry = address,
        Owner::Ferry | Owner::Entry | Owner::OpenMpi => {}
    }
    walk.chain.frames.push((slot, address));
    GO_ON
}
