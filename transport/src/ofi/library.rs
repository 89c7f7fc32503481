//! libfabric, loaded when first needed, so that the plugin loads without it.

use super::abi::*;
use crate::{Error, Result};
use ferry_cabi::{Library, RTLD_GLOBAL, RTLD_LAZY, symbols};

use std::ffi::{CStr, c_char, c_int, c_void};

use std::sync::LazyLock;

symbols! { Libfabric {
    fi_version() -> u32;
    fi_getinfo(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
    fi_dupinfo(*const fi_info) -> *mut fi_info;
    fi_freeinfo(*mut fi_info);
    fi_fabric(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;
    fi_strerror(c_int) -> *const c_char;
}}

impl Libfabric {
    /// It is the copy that Open MPI uses, if that has one, and it stays loaded.
    pub fn load() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Libfabric, String>> = LazyLock::new(|| {
            // SAFETY: its initialisers may run at any time.
            let opened = unsafe { Library::open(Some("libfabric.so.1"), RTLD_LAZY | RTLD_GLOBAL) };
            opened.map_err(|error| error.to_string())?.into_raw();
            let library = Libfabric::resolve(|name| ferry_cabi::find(&Library::this(), name))
                .map_err(|name| format!("it lacks {name}"))?;
            // SAFETY: the call has no preconditions.
            match unsafe { (library.fi_version)() } {
                API_VERSION.. => Ok(library),
                old => {
                    Err(format!("it is version {}.{}, and ferry needs 1.17", old >> 16, old as u16))
                }
            }
        });
        LOADED.as_ref().map_err(|why| Error::Libfabric(why.clone()))
    }

    /// Of an error number of either sign.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: it gives a string for any number.
        unsafe { text((self.fi_strerror)(code.abs())) }
    }

    pub fn check(&self, call: &str, code: c_int) -> Result {
        let error = || Error::Libfabric(format!("{call} failed: {}", self.describe(code)));
        (code >= 0).then_some(()).ok_or_else(error)
    }
}

/// # Safety
/// It must be null or a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: it is not null there.
    unsafe { string.as_ref().map(|it| CStr::from_ptr(it).to_string_lossy().into()) }
        .unwrap_or_default()
}
