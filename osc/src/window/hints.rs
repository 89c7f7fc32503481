//! Info keys.
//!
//! The standard hints are promises by the program. ferry gives the strongest semantics whatever
//! they say, so it only checks and reports them. A value that is not valid gives way to the default.

use super::Window;
use ferry_ffi::{Creation, Flavor, Result, Win};
use std::ffi::CStr;

struct Hint {
    key: &'static CStr,
    default: &'static CStr,
    is_valid: fn(&str) -> bool,
}

const fn flag(key: &'static CStr) -> Hint {
    Hint { key, default: c"false", is_valid: |value| matches!(value, "true" | "false") }
}

static STANDARD: [Hint; 5] = [
    flag(c"no_locks"),
    flag(c"same_size"),
    flag(c"same_disp_unit"),
    Hint {
        key: c"accumulate_ordering",
        default: c"rar,raw,war,waw",
        is_valid: |value| {
            value == "none"
                || value
                    .split(',')
                    .all(|order| matches!(order.trim(), "rar" | "raw" | "war" | "waw"))
        },
    },
    Hint {
        key: c"accumulate_ops",
        default: c"same_op_no_op",
        is_valid: |value| matches!(value, "same_op" | "same_op_no_op"),
    },
];
static NONCONTIGUOUS: Hint = flag(c"alloc_shared_noncontig");
static ALIGNMENT: Hint = Hint {
    key: c"mpi_minimum_memory_alignment",
    default: c"1",
    is_valid: |value| value.parse().is_ok_and(usize::is_power_of_two),
};
const TRANSPORTS: &CStr = c"ferry_transports";

/// The hints that decide where a window's memory goes.
#[derive(Clone, Copy)]
pub struct MemoryHints {
    pub alignment: usize,
    pub noncontiguous: bool,
}

impl Default for MemoryHints {
    fn default() -> Self {
        Self { alignment: 1, noncontiguous: false }
    }
}

impl Hint {
    fn declare<T>(&self, creation: &Creation, read: impl FnOnce(&str) -> T) -> Result<T> {
        creation.win.declare_hint::<Window, T>(self.key, self.default, read)
    }
}

/// Declares the hints that the user may give.
pub fn declare(creation: &Creation) -> Result<MemoryHints> {
    STANDARD.iter().try_for_each(|hint| hint.declare(creation, |_| ()))?;
    let mut hints = MemoryHints::default();
    if matches!(creation.flavor, Flavor::Allocate | Flavor::Shared) {
        hints.alignment = ALIGNMENT.declare(creation, |value| value.parse().unwrap_or(1))?;
    }
    if creation.flavor == Flavor::Shared {
        hints.noncontiguous = NONCONTIGUOUS.declare(creation, |value| value == "true")?;
    }
    Ok(hints)
}

/// Declares the key that only ferry sets.
pub fn declare_transports(window: &Window, win: Win) -> Result {
    win.declare_hint::<Window, ()>(TRANSPORTS, window.team.transports.names(), |_| ())
}

pub fn overrule(window: Option<&Window>, key: &CStr, requested: &CStr) -> Option<&'static CStr> {
    if key == TRANSPORTS {
        return window.map(|window| window.team.transports.names());
    }
    let hint = STANDARD.iter().chain([&NONCONTIGUOUS, &ALIGNMENT]).find(|hint| hint.key == key)?;
    (!requested.to_str().is_ok_and(hint.is_valid)).then_some(hint.default)
}
