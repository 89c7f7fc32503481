//! Moves a window's info keys, with their subscriptions, to another window.
//!
//! Subscribing to one key takes Open MPI a dozen allocations. That was most of a window's cost.

use crate::Win;
use crate::library::abi::{List, Object};
use crate::library::ompi;

const WORD: usize = size_of::<usize>();

/// An `opal_infosubscriber_t`, which holds only pointers to the heap, and so can be moved.
pub struct HintState(Box<[usize]>);

/// Differs once a key has been added to a window's info, or taken from it: the last, and their number.
pub type KeyList = (usize, usize);

impl HintState {
    /// With no info and no subscription.
    pub fn empty() -> Self {
        let class = ompi().symbols.opal_infosubscriber_t_class;
        let mut words = vec![0; class.size() / WORD].into_boxed_slice();
        // SAFETY: the memory has the class's size, and this constructor fills in all but the info.
        unsafe { ((*class.raw()).construct)(words.as_mut_ptr().cast()) };
        Self(words)
    }
}

impl Drop for HintState {
    fn drop(&mut self) {
        let class = ompi().symbols.opal_infosubscriber_t_class;
        // SAFETY: it holds a constructed state, which no window has.
        unsafe { ((*class.raw()).destruct)(self.0.as_mut_ptr().cast()) };
    }
}

impl Win<'_> {
    pub fn swap_hints(self, state: &mut HintState) {
        let skipped = size_of::<Object>() / WORD;
        let (own, theirs) = (self.0.cast::<usize>().wrapping_add(skipped), &mut state.0[skipped..]);
        // SAFETY: a window begins with an info subscriber. Its object header stays. This crate
        // hands out a `Win` only while no other thread may use the window.
        unsafe { std::ptr::swap_nonoverlapping(own, theirs.as_mut_ptr(), theirs.len()) };
    }

    /// `None` after a failed `MPI_Win_free`, which drops the info.
    pub fn key_list(self) -> Option<KeyList> {
        // SAFETY: an info begins with a list.
        let list = unsafe { self.info().cast::<List>().as_ref() }?;
        Some((list.sentinel.previous as usize, list.length))
    }
}
