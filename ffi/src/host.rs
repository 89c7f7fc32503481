//! Decides whether ferry knows the Open MPI that loaded it.

use crate::abi::{self, ObjectClass};
use crate::predefined::Predefined;
use crate::symbols::{self, Identification, Symbols};
use once_cell::sync::OnceCell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicI32, Ordering};

pub struct Host {
    pub symbols: Symbols,
    pub predefined: Predefined,
    /// Where [`abi::WinTail`] begins in a window.
    pub win_tail: usize,
    pub is_4_1: bool,
    /// 5.0's count of live sessions, the world among them.
    instances: Option<&'static AtomicI32>,
}

static HOST: OnceCell<Host> = OnceCell::new();

/// Checks the host, once. The error says why ferry cannot work in it.
pub fn adopt() -> Result<&'static Host, String> {
    HOST.get_or_try_init(|| {
        let version = version()?;
        Host::inspect(&version).map_err(|why| format!("{version} is not supported: {why}"))
    })
}

/// The host that [`adopt`] accepted. No other entry point is reached before that.
#[inline]
pub fn host() -> &'static Host {
    HOST.get().expect("Open MPI registers a component before it uses it")
}

/// Such as "Open MPI v4.1.4".
fn version() -> Result<String, String> {
    let calls = Identification::resolve().map_err(|why| format!("unknown MPI library: {why}"))?;
    // Larger than MPI_MAX_LIBRARY_VERSION_STRING in any MPI library.
    let mut text = vec![0_u8; 16384];
    // SAFETY: the buffer is large enough, and the call is allowed before MPI_Init.
    unsafe { (calls.PMPI_Get_library_version)(text.as_mut_ptr().cast(), &mut 0) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Ok(text.split([',', '\n']).next().unwrap_or_default().to_owned())
}

/// The size of the host's objects of one class.
pub fn size_of_class(class: *const ObjectClass) -> usize {
    // SAFETY: every caller passes a class from `Symbols`: a static whose size never changes.
    unsafe { (*class).size }
}

impl Host {
    fn inspect(version: &str) -> Result<Self, String> {
        if !["Open MPI v4.1.", "Open MPI v5.0."].iter().any(|known| version.starts_with(known)) {
            return Err("ferry knows 4.1 and 5.0".into());
        }
        let symbols = Symbols::resolve()?;
        if size_of_class(symbols.opal_object_t_class) != size_of::<abi::Object>()
            || size_of_class(symbols.opal_datatype_t_class) != size_of::<abi::Datatype>()
        {
            return Err("its objects are laid out differently, as in a debug build".into());
        }
        Ok(Self {
            predefined: Predefined::resolve(),
            win_tail: size_of_class(symbols.ompi_win_t_class) - size_of::<abi::WinTail>(),
            // SAFETY: the symbol is a static `opal_atomic_int32_t`.
            instances: symbols::find("ompi_instance_count").map(|at| unsafe { at.cast().as_ref() }),
            is_4_1: version.starts_with("Open MPI v4.1."),
            symbols,
        })
    }

    /// Whether MPI is shutting down. Peers may be gone then, and checked calls abort on 5.0.
    pub fn is_finalizing(&self) -> bool {
        if let Some(instances) = self.instances {
            // Relaxed: it reaches zero on the thread that finalizes, which is then the only caller.
            return instances.load(Ordering::Relaxed) == 0;
        }
        let mut finalized = 0;
        // SAFETY: the call is allowed at any time.
        unsafe { (self.symbols.PMPI_Finalized)(&mut finalized) };
        finalized != 0
    }
}
