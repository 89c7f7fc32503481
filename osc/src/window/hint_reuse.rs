//! A window that was given no hints leaves its declared info keys to the next such window.

use ferry_ffi::{Creation, Flavor, HintState, KeyList, Win};
use ferry_transport::api::Transports;
use parking_lot::Mutex;
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const KEPT: usize = 16;

static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

struct Spare {
    flavor: Flavor,
    memory_kinds: Option<CString>,
    transports: Transports,
    state: HintState,
}

#[derive(Default)]
pub struct HintReuse {
    /// What the inherited keys report, and the empty state that they replaced.
    inherited: Option<(Transports, HintState)>,
    /// The keys as they were declared, if they are fit to pass on.
    declared: Option<KeyList>,
    may_pass_on: bool,
    /// They are among the keys, and differ between sessions.
    memory_kinds: Option<CString>,
    /// Relaxed: the user orders `MPI_Win_set_info` before `MPI_Win_free`.
    is_changed: AtomicBool,
}

impl HintReuse {
    pub fn inherit(creation: &Creation) -> Self {
        if creation.has_info {
            return Self::default();
        }
        let mut spares = SPARES.lock();
        let spare = spares.iter().rposition(|spare| {
            spare.flavor == creation.flavor && spare.memory_kinds == creation.memory_kinds
        });
        let inherited = spare.map(|index| {
            let Spare { transports, mut state, .. } = spares.swap_remove(index);
            creation.win.swap_hints(&mut state);
            (transports, state)
        });
        let memory_kinds = creation.memory_kinds.clone();
        Self { inherited, may_pass_on: true, memory_kinds, ..Self::default() }
    }

    /// What `ferry_transports` says, if the window has inherited its keys.
    pub fn inherited(&self) -> Option<Transports> {
        self.inherited.as_ref().map(|&(transports, _)| transports)
    }

    /// To be called once every key is declared. One that was declared twice would pile up.
    pub fn seal(&mut self, win: Win, transports: Transports) {
        let is_fit = self.may_pass_on && self.inherited().is_none_or(|former| former == transports);
        (self.declared, self.is_changed) = (win.key_list().filter(|_| is_fit), false.into());
    }

    pub fn note_change(&self) {
        self.is_changed.store(true, Relaxed);
    }

    pub fn pass_on(&mut self, win: Win, flavor: Flavor, transports: Transports) {
        if !self.is_changed.load(Relaxed)
            && self.declared.is_some()
            && self.declared == win.key_list()
        {
            let mut state = self.inherited.take().map_or_else(HintState::empty, |(_, state)| state);
            win.swap_hints(&mut state);
            let mut spares = SPARES.lock();
            if spares.len() == KEPT {
                spares.remove(0);
            }
            spares.push(Spare {
                flavor,
                memory_kinds: self.memory_kinds.take(),
                transports,
                state,
            });
        }
    }

    /// Open MPI's objects must not outlive it.
    pub fn forget_all() {
        *SPARES.lock() = Vec::new();
    }
}
