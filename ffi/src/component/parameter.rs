//! MCA parameters.

use crate::library::abi::{self, BaseComponent};
use crate::library::symbols::Registry;
use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// One `osc_<component>_<name>` parameter. All are text to Open MPI, which would read "1x" or "2"
/// as a number or a truth value without a word.
pub struct Parameter {
    pub name: &'static CStr,
    default: &'static CStr,
    help: &'static CStr,
    /// Open MPI points this at its copy of the value in effect.
    value: AtomicPtr<c_char>,
}

impl Parameter {
    pub const fn new(name: &'static CStr, default: &'static CStr, help: &'static CStr) -> Self {
        Self { name, default, help, value: AtomicPtr::new(ptr::null_mut()) }
    }

    pub fn value(&self) -> String {
        // Relaxed: written only while MPI starts, which precedes every other call.
        let value = self.value.load(Ordering::Relaxed);
        if value.is_null() {
            return String::new();
        }
        // SAFETY: Open MPI keeps the string until it unloads the component.
        unsafe { CStr::from_ptr(value) }.to_string_lossy().into_owned()
    }

    pub(crate) fn register(&'static self, registry: &Registry, component: *const BaseComponent) {
        // Relaxed: see `value`.
        self.value.store(self.default.as_ptr().cast_mut(), Ordering::Relaxed);
        // SAFETY: the strings and the storage are static. Open MPI copies the default.
        unsafe {
            (registry.mca_base_component_var_register)(
                component,
                self.name.as_ptr(),
                self.help.as_ptr(),
                abi::VAR_TYPE_STRING,
                ptr::null_mut(),
                0,
                0,
                abi::VAR_LEVEL_USER_DETAIL,
                abi::VAR_SCOPE_READ_ONLY,
                self.value.as_ptr().cast(),
            );
        }
    }
}
