//! MPI_T performance variables.

use crate::error::catch_panic;
use crate::library::abi::{self, BaseComponent, Handle};
use crate::library::symbols::Registry;
use crate::window::module;
use crate::window::module::timer::TIMERS;
use std::ffi::{CString, c_int};
use std::ptr;
use std::sync::atomic::AtomicU64;

/// One `osc_<component>_<name>` variable. It only grows, and tools see by how much since they
/// allocated their handle. It needs to grow only while [`is_watched`](crate::is_watched).
pub struct Counter {
    pub name: String,
    pub help: String,
    pub measure: Measure,
    pub value: &'static AtomicU64,
}

pub enum Measure {
    Events,
    Bytes,
    /// The value holds the bits of an `f64`.
    Seconds,
}

pub fn timers() -> impl Iterator<Item = Counter> {
    TIMERS.iter().map(|(name, calls, value)| Counter {
        name: format!("{name}_time"),
        help: format!("Seconds that this process has spent in {calls}"),
        measure: Measure::Seconds,
        value,
    })
}

impl Counter {
    pub(crate) fn register(self, registry: &Registry, component: *const BaseComponent) {
        let [name, help] = [self.name, self.help].map(|it| CString::new(it).unwrap_or_default());
        let (class, datatype) = match self.measure {
            Measure::Events => (abi::PVAR_CLASS_COUNTER, abi::VAR_TYPE_UNSIGNED_LONG_LONG),
            Measure::Bytes => (abi::PVAR_CLASS_AGGREGATE, abi::VAR_TYPE_UNSIGNED_LONG_LONG),
            Measure::Seconds => (abi::PVAR_CLASS_TIMER, abi::VAR_TYPE_DOUBLE),
        };
        // SAFETY: Open MPI copies the strings. Without a getter it reads the value, which is static.
        unsafe {
            (registry.mca_base_component_pvar_register)(
                component,
                name.as_ptr(),
                help.as_ptr(),
                abi::VAR_LEVEL_USER_DETAIL,
                class,
                datatype,
                ptr::null_mut(),
                abi::PVAR_BOUND_TO_NO_OBJECT,
                abi::PVAR_READ_ONLY | abi::PVAR_CONTINUOUS,
                ptr::null(),
                ptr::null(),
                on_event,
                self.value.as_ptr().cast(),
            );
        }
    }
}

unsafe extern "C" fn on_event(_: Handle, event: c_int, _: Handle, count: *mut c_int) -> c_int {
    let note = || {
        if event == abi::PVAR_HANDLE_BIND {
            // SAFETY: for this event it is an output, the number of values in the variable.
            unsafe { *count = 1 };
            module::change_watchers(1);
        } else if event == abi::PVAR_HANDLE_UNBIND {
            module::change_watchers(-1);
        }
        Ok(abi::SUCCESS)
    };
    catch_panic(note).unwrap_or(abi::ERR_NOT_AVAILABLE)
}
