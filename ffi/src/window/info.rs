//! A window's info keys.

use super::module;
use crate::error::{catch_panic, checked};
use crate::library::abi::Handle;
use crate::library::{Release, ompi};
use crate::{Result, Win};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// 4.1 keeps the requested value of a hint under the key with this prefix, and reports that one.
const REQUESTED_IN_4_1: &[u8] = b"_OMPI_IN_";
/// What the prefix leaves of `MPI_MAX_INFO_KEY`. Subscribing to a longer key crashes 4.1.
const LONGEST_KEY_IN_4_1: usize = 36 - REQUESTED_IN_4_1.len();
const MAX_INFO_VALUE: usize = 256;

thread_local! {
    /// The value that [`on_hint`] last chose on this thread, padded with zeros. It has no destructor,
    /// so exit handlers still have it.
    static CHOSEN: Cell<[u8; MAX_INFO_VALUE]> = const { Cell::new([0; MAX_INFO_VALUE]) };
}

/// A window that declares info keys.
pub trait Hinted: 'static {
    /// The value in effect, if it is not the one requested. There is no window for the hints that
    /// are declared during its creation, nor if another component has built it.
    fn overrule_hint(window: Option<&Self>, key: &CStr, requested: &CStr) -> Option<&'static CStr>;
}

impl Win<'_> {
    /// Makes `MPI_Win_get_info` report `key`, with the value that [`Hinted::overrule_hint`] leaves
    /// in effect now and after each `MPI_Win_set_info`. Returns the present value.
    pub fn declare_hint<W: Hinted>(self, key: &CStr, default: &CStr) -> Result<String> {
        if ompi().release == Release::V4_1 && key.count_bytes() > LONGEST_KEY_IN_4_1 {
            return Ok(self.declare_long_hint_in_4_1::<W>(key, default));
        }
        let subscribe = ompi().symbols.opal_infosubscribe_subscribe;
        // SAFETY: a window begins with an info subscriber. Open MPI copies both strings.
        let code = unsafe { subscribe(self.0, key.as_ptr(), default.as_ptr(), on_hint::<W>) };
        checked("opal_infosubscribe_subscribe", code)?;
        if ompi().release == Release::V4_1 {
            let key = CString::new([REQUESTED_IN_4_1, key.to_bytes()].concat()).unwrap_or_default();
            // SAFETY: Open MPI gives each new window an info. It fails only if the key is absent.
            unsafe { (ompi().symbols.opal_info_delete)(self.info(), key.as_ptr()) };
        }
        Ok(String::from_utf8_lossy(&CHOSEN.get()).trim_end_matches('\0').into())
    }

    fn declare_long_hint_in_4_1<W: Hinted>(self, key: &CStr, default: &CStr) -> String {
        let (mut buffer, mut found) = ([0_u8; MAX_INFO_VALUE + 1], 0);
        let (get, room) = (ompi().symbols.opal_info_get, MAX_INFO_VALUE as c_int);
        // SAFETY: this is 4.1, whose form of the call writes `room` bytes and a terminator at most.
        unsafe { get(self.info(), key.as_ptr(), room, buffer.as_mut_ptr().cast(), &mut found) };
        let requested =
            CStr::from_bytes_until_nul(&buffer).ok().filter(|_| found != 0).unwrap_or(default);
        let value = W::overrule_hint(None, key, requested).unwrap_or(requested);
        // SAFETY: Open MPI gives each new window an info, and copies both strings.
        unsafe { (ompi().symbols.opal_info_set)(self.info(), key.as_ptr(), value.as_ptr()) };
        value.to_string_lossy().into()
    }

    /// The `mpi_memory_alloc_kinds` of a new window. 6.0 sets it if the program has asked for any.
    pub(crate) fn memory_kinds(self) -> Option<CString> {
        let (get, key) = (ompi().of_6.as_ref()?.opal_info_get, c"mpi_memory_alloc_kinds");
        let (mut value, mut found) = (ptr::null(), 0);
        // SAFETY: Open MPI gives each new window an info. The call takes a reference to the value,
        // which is never the last, since the info holds one too.
        unsafe {
            get(self.info(), key.as_ptr(), &mut value, &mut found);
            (found != 0).then(|| {
                // Relaxed: as Open MPI's own `OBJ_RELEASE`.
                (*value).object.references.fetch_sub(1, Relaxed);
                CStr::from_ptr((&raw const (*value).text).cast()).to_owned()
            })
        }
    }

    pub(crate) fn info(self) -> Handle {
        // SAFETY: the window is live.
        unsafe { *self.info_field() }
    }

    /// A window begins with an info subscriber, which ends with its info.
    pub(crate) fn info_field(self) -> *mut Handle {
        let end = self.0.wrapping_byte_add(ompi().symbols.opal_infosubscriber_t_class.size());
        end.cast::<Handle>().wrapping_sub(1)
    }
}

unsafe extern "C" fn on_hint<W: Hinted>(
    win: Handle,
    key: *const c_char,
    requested: *const c_char,
) -> *const c_char {
    let choose = || {
        // SAFETY: Open MPI passes the subscribed window, and two strings
        // that outlive its use of the result.
        let (window, key, requested) = unsafe {
            (module::try_window::<W>(Win::new(win)), CStr::from_ptr(key), CStr::from_ptr(requested))
        };
        let value = W::overrule_hint(window, key, requested).unwrap_or(requested);
        CHOSEN.set(std::array::from_fn(|index| *value.to_bytes().get(index).unwrap_or(&0)));
        Ok(value.as_ptr())
    };
    catch_panic(choose).unwrap_or(requested)
}
