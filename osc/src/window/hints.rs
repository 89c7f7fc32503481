//! Info keys.
//!
//! The standard hints are promises by the program. ferry gives the strongest semantics whatever
//! they say, so it only checks and reports them. A value that is not valid gives way to the default.

use super::Window;
use crate::path::NicUse;
use ferry_ffi::{Creation, Flavor, Hinted, Result, Win, has_mpi_4_1};
use std::ffi::CStr;

struct Hint {
    key: &'static CStr,
    default: &'static CStr,
    is_valid: fn(&str) -> bool,
}

const fn hint(key: &'static CStr, default: &'static CStr, is_valid: fn(&str) -> bool) -> Hint {
    Hint { key, default, is_valid }
}

const fn flag(key: &'static CStr) -> Hint {
    hint(key, c"false", |value| matches!(value, "true" | "false"))
}

static STANDARD: [Hint; 5] = [
    flag(c"no_locks"),
    flag(c"same_size"),
    flag(c"same_disp_unit"),
    hint(c"accumulate_ordering", c"rar,raw,war,waw", |value| {
        value == "none"
            || value.split(',').all(|order| matches!(order.trim(), "rar" | "raw" | "war" | "waw"))
    }),
    hint(c"accumulate_ops", c"same_op_no_op", |value| matches!(value, "same_op" | "same_op_no_op")),
];
static GRANULARITY: Hint =
    hint(c"mpi_accumulate_granularity", c"0", |value| value.parse::<u64>().is_ok());
/// MPI's default, for programs that have asked for no kinds. A window's hints cannot change it.
static MEMORY_KINDS: Hint = hint(c"mpi_memory_alloc_kinds", c"mpi,system", |_| false);
static NONCONTIGUOUS: Hint = flag(c"alloc_shared_noncontig");
static ALIGNMENT: Hint = hint(c"mpi_minimum_memory_alignment", c"1", |value| {
    value.parse().is_ok_and(usize::is_power_of_two)
});
static NIC_ATOMICS: Hint = flag(c"acc_single_intrinsic");
static NIC_LOCKS: Hint = flag(c"ferry_nic_locks");
static OTHERS: [&Hint; 6] =
    [&GRANULARITY, &MEMORY_KINDS, &NONCONTIGUOUS, &ALIGNMENT, &NIC_ATOMICS, &NIC_LOCKS];
const TRANSPORTS: &CStr = c"ferry_transports";

/// The hints that decide how a window is made.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub nic: NicUse,
    /// Zero for none.
    pub alignment: usize,
    pub noncontiguous: bool,
}

/// Declares the hints that the user may give.
pub fn declare(creation: &Creation) -> Result<Hints> {
    let declare = |hint: &Hint| creation.win.declare_hint::<Window>(hint.key, hint.default);
    let of_4_1 = [Some(&GRANULARITY), creation.memory_kinds.is_none().then_some(&MEMORY_KINDS)];
    for hint in STANDARD.iter().chain(of_4_1.into_iter().flatten().filter(|_| has_mpi_4_1())) {
        declare(hint)?;
    }
    let mut hints = Hints::default();
    if matches!(creation.flavor, Flavor::Allocate | Flavor::Shared) {
        hints.alignment = declare(&ALIGNMENT)?.parse().unwrap_or(0);
    }
    hints.noncontiguous = creation.flavor == Flavor::Shared && declare(&NONCONTIGUOUS)? == "true";
    hints.nic.atomics = creation.has_info && declare(&NIC_ATOMICS)? == "true";
    hints.nic.locks = creation.has_info && declare(&NIC_LOCKS)? == "true";
    Ok(hints)
}

/// Declares what is known only once the window is made.
pub fn declare_outcomes(window: &Window, win: Win) -> Result {
    let (keys, transports) = (window.keys.lock().take(), window.peers.table.transports);
    for hint in [&NIC_ATOMICS, &NIC_LOCKS].into_iter().filter(|_| window.has_nic_hints) {
        win.declare_hint::<Window>(hint.key, hint.default)?;
    }
    let former = keys.as_ref().and_then(|keys| keys.declared.as_ref()).map(|it| it.0);
    if former != Some(transports) {
        win.declare_hint::<Window>(TRANSPORTS, transports.names())?;
    }
    // A key that was declared twice would pile up.
    if let Some(mut keys) = keys.filter(|_| former.is_none_or(|it| it == transports)) {
        keys.declared = win.key_list().map(|list| (transports, list));
        *window.keys.lock() = Some(keys);
    }
    Ok(())
}

impl Hinted for Window {
    fn overrule_hint(window: Option<&Self>, key: &CStr, requested: &CStr) -> Option<&'static CStr> {
        // The program may be changing them.
        window.inspect(|window| *window.keys.lock() = None);
        let truth = |is_on| Some(if is_on { c"true" } else { c"false" });
        match window {
            _ if key == TRANSPORTS => window.map(|window| window.peers.table.transports.names()),
            Some(window) if key == NIC_ATOMICS.key => truth(window.peers.nic.atomics),
            Some(window) if key == NIC_LOCKS.key => truth(window.peers.nic.locks),
            _ => {
                let hint = STANDARD.iter().chain(OTHERS).find(|hint| hint.key == key)?;
                (!requested.to_str().is_ok_and(hint.is_valid)).then_some(hint.default)
            }
        }
    }
}
