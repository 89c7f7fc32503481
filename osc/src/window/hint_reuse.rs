//! A window that was given no hints leaves its declared info keys to the next such window.

use ferry_ffi::{Creation, Flavor, HintState, KeyList, Win};
use ferry_transport::api::Transports;
use parking_lot::Mutex;
use std::ffi::CString;

const KEPT: usize = 16;

static SPARES: Mutex<Vec<ReusableKeys>> = Mutex::new(Vec::new());

pub struct ReusableKeys {
    flavor: Flavor,
    /// They are among the keys, and differ between sessions.
    memory_kinds: Option<CString>,
    /// Once a window has declared them all: what `ferry_transports` says, and the keys as they were then.
    pub declared: Option<(Transports, KeyList)>,
    /// The keys, or while a window has those, the empty state that they replaced. The first window has none.
    state: Option<HintState>,
}

impl ReusableKeys {
    /// Gives the window a freed one's keys, if there are any.
    pub fn inherit(creation: &Creation) -> Option<Self> {
        (!creation.has_info).then_some(())?;
        let (flavor, memory_kinds) = (creation.flavor, creation.memory_kinds.clone());
        let mut spares = SPARES.lock();
        let fits = |it: &Self| it.flavor == flavor && it.memory_kinds == memory_kinds;
        let Some(index) = spares.iter().rposition(fits) else {
            return Some(Self { flavor, memory_kinds, declared: None, state: None });
        };
        let mut keys = spares.swap_remove(index);
        creation.win.swap_hints(keys.state.as_mut()?);
        Some(keys)
    }

    pub fn pass_on(mut self, win: Win) {
        if self.declared.as_ref().is_some_and(|(_, keys)| Some(keys) == win.key_list().as_ref()) {
            win.swap_hints(self.state.get_or_insert_with(HintState::empty));
            let mut spares = SPARES.lock();
            if spares.len() == KEPT {
                spares.remove(0);
            }
            spares.push(self);
        }
    }

    /// Open MPI's objects must not outlive it.
    pub fn forget_all() {
        *SPARES.lock() = Vec::new();
    }
}
