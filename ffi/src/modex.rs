//! What the processes of a job tell each other through their launcher as MPI starts, which Open MPI
//! calls the modex. 4.1 wraps PMIx in a table of its own, and later releases call it directly.

use crate::library::abi::{
    self, LauncherCalls, List, ListItem, Object, OpalValue, PMIX_GLOBAL, PMIX_INT, PMIX_STRING,
    PmixInfo, PmixProcess, PmixValue, ProcessName,
};
use crate::library::symbols::{self, ClassSymbol};
use crate::library::{Release, ompi};
use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::LazyLock;

ferry_cabi::symbols! {
    Wrapped {}
    data {
        opal_pmix: *const LauncherCalls,
        opal_value_t_class: ClassSymbol,
    }
}

ferry_cabi::symbols! {
    Direct {
        PMIx_Get(*const PmixProcess, *const c_char, *const PmixInfo, usize, *mut *mut PmixValue) -> c_int;
        PMIx_Put(u8, *const c_char, *const PmixValue) -> c_int;
        opal_pmix_convert_jobid(*mut u8, u32) -> c_int;
        opal_pmix_register_cleanup(*const c_char, bool, bool, bool) -> c_int;
    }
}

enum Calls {
    Wrapped(Wrapped),
    Direct(Direct),
}

static CALLS: LazyLock<Option<Calls>> = LazyLock::new(|| match ompi().release {
    Release::V4_1 => Wrapped::resolve(symbols::find).ok().map(Calls::Wrapped),
    _ => Direct::resolve(symbols::find).ok().map(Calls::Direct),
});

const TIMEOUT: &CStr = c"pmix.timeout";

fn opal_value(key: &CStr, kind: u8, data: usize) -> OpalValue {
    OpalValue { item: ListItem::between(null_mut(), null_mut()), key: key.as_ptr(), kind, data }
}

fn pmix_value(kind: u8, data: usize) -> PmixValue {
    PmixValue { kind: kind.into(), data: [data, 0, 0] }
}

/// Reaches the other processes only if MPI is starting. Returns whether there is a launcher to take it.
pub fn publish(key: &CStr, text: &CStr) -> bool {
    let text = text.as_ptr() as usize;
    // SAFETY: either call copies the strings. 4.1's table is filled before any component is opened.
    let code = CALLS.as_ref().and_then(|calls| unsafe {
        Some(match calls {
            Calls::Wrapped(it) => {
                (*it.opal_pmix).put?(PMIX_GLOBAL.into(), &opal_value(key, PMIX_STRING, text))
            }
            Calls::Direct(it) => {
                (it.PMIx_Put)(PMIX_GLOBAL, key.as_ptr(), &pmix_value(PMIX_STRING, text))
            }
        })
    });
    code == Some(abi::SUCCESS)
}

/// What a process has published. The launcher would wait for ever for a key that it lacks.
pub fn look_up(process: ProcessName, key: &CStr) -> Option<String> {
    // SAFETY: it is one of Open MPI's statics, written only while MPI starts.
    let is_collected = unsafe { *ompi().symbols.opal_pmix_collect_all_data };
    // Unless this host has it all, the launcher has to ask another.
    let seconds = if is_collected && process.job == own_name().job { 2 } else { 20 };
    match CALLS.as_ref()? {
        Calls::Wrapped(calls) => calls.look_up(process, key, seconds),
        Calls::Direct(calls) => calls.look_up(process, key, seconds),
    }
}

/// # Safety
/// `data` must be of that kind.
unsafe fn text_of(kind: u16, data: usize) -> Option<String> {
    // SAFETY: a string is terminated, and is read only if there is one.
    let read = || unsafe { CStr::from_ptr(data as _) }.to_string_lossy().into_owned();
    (kind == PMIX_STRING.into() && data != 0).then(read)
}

impl Wrapped {
    fn look_up(&self, process: ProcessName, key: &CStr, seconds: usize) -> Option<String> {
        let (mut timeout, mut value) = (opal_value(TIMEOUT, PMIX_INT, seconds), null_mut());
        let (item, object) =
            (&raw mut timeout.item, Object { class: null_mut(), references: 1.into() });
        let mut list = List { object, sentinel: ListItem::between(item, item), length: 1 };
        // SAFETY: the call only walks the list. A value that is found belongs to the caller.
        unsafe {
            *item = ListItem::between(&raw mut list.sentinel, &raw mut list.sentinel);
            (*self.opal_pmix).get?(&process, key.as_ptr(), &raw const list, &mut value);
            let text = value.as_ref().map(|it| text_of(it.kind.into(), it.data))?;
            ((*self.opal_value_t_class.raw()).destruct)(value.cast());
            libc::free(value.cast());
            text
        }
    }
}

impl Direct {
    fn look_up(&self, process: ProcessName, key: &CStr, seconds: usize) -> Option<String> {
        let mut timeout =
            PmixInfo { key: [0; 512], flags: 0, value: pmix_value(PMIX_INT, seconds) };
        timeout.key[..TIMEOUT.count_bytes()].copy_from_slice(TIMEOUT.to_bytes());
        let (mut named, mut value) =
            (PmixProcess { namespace: [0; 256], rank: process.rank }, null_mut());
        // SAFETY: the name has room. A value that is found belongs to the caller, with its string.
        unsafe {
            (self.opal_pmix_convert_jobid)(named.namespace.as_mut_ptr(), process.job);
            (self.PMIx_Get)(&named, key.as_ptr(), &timeout, 1, &mut value);
            let &PmixValue { kind, data: [data, ..] } = value.as_ref()?;
            libc::free(value.cast());
            text_of(kind, data).inspect(|_| libc::free(data as _))
        }
    }
}

pub fn own_name() -> ProcessName {
    // SAFETY: Open MPI has a process object for itself while it runs.
    unsafe { (*(ompi().symbols.opal_proc_local_get)()).name }
}

/// The other processes of this job on this host.
pub fn local_peers() -> Vec<ProcessName> {
    let own = own_name();
    let list = look_up(ProcessName { rank: abi::ANY_PROCESS, ..own }, c"pmix.lpeers");
    let ranks = list.iter().flat_map(|list| list.split(',')).filter_map(|rank| rank.parse().ok());
    ranks.filter(|&rank| rank != own.rank).map(|rank| ProcessName { rank, ..own }).collect()
}

/// Has the launcher remove a file when this process ends, however it does, if the launcher can.
pub fn remove_at_end(file: &Path) {
    let Ok(file) = CString::new(file.as_os_str().as_bytes()) else { return };
    let register = match &*CALLS {
        // SAFETY: the table stays as it is while MPI runs.
        Some(Calls::Wrapped(it)) => unsafe { (*it.opal_pmix).register_cleanup },
        Some(Calls::Direct(it)) => Some(it.opal_pmix_register_cleanup),
        None => None,
    };
    // SAFETY: the call copies the path.
    register.inspect(|register| _ = unsafe { register(file.as_ptr(), false, false, false) });
}
