//! Decides whether ferry knows the Open MPI that loaded it.

use crate::abi;
use crate::predefined;
use crate::symbols::{self, Identification, Symbols};
use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

pub struct Ompi {
    pub symbols: Symbols,
    /// Where [`abi::WinTail`] begins in a window.
    pub win_tail: usize,
    pub is_4_1: bool,
    /// 5.0's count of live sessions, the world among them.
    instances: Option<&'static AtomicI32>,
}

static OMPI: OnceLock<Ompi> = OnceLock::new();

/// Points to `opal_uses_threads`, once that is found. Relaxed: stored while MPI starts.
static USES_THREADS: AtomicPtr<bool> = AtomicPtr::new(std::ptr::from_ref(&true).cast_mut());

/// Shows that this thread is inside an MPI call. Below `MPI_THREAD_MULTIPLE` no other is then, and
/// Open MPI takes no locks. ferry's helper threads never have one.
#[derive(Clone, Copy)]
pub struct InsideMpi<'call>(PhantomData<&'call *const ()>);

impl InsideMpi<'_> {
    /// # Safety
    /// The result must not outlive the MPI call that this thread is in.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// To be asked each time, since a later session may raise the level.
    #[inline(always)]
    pub fn is_multithreaded(self) -> bool {
        // SAFETY: it points to a static that is written only while MPI starts.
        unsafe { *USES_THREADS.load(Ordering::Relaxed) }
    }
}

/// Checks the library, unless it has passed before. The error says why ferry cannot work in it.
pub fn adopt() -> Result<(), String> {
    if OMPI.get().is_none() {
        let version = version()?;
        let found = Ompi::inspect(&version);
        let found = found.map_err(|why| format!("{version} is not supported: {why}"))?;
        USES_THREADS.store(found.symbols.opal_uses_threads.cast_mut(), Ordering::Relaxed);
        predefined::resolve();
        OMPI.get_or_init(|| found);
    }
    Ok(())
}

/// What [`adopt`] accepted. No other entry point is reached before that.
pub fn ompi() -> &'static Ompi {
    OMPI.get().expect("Open MPI registers a component before it uses it")
}

/// Such as "Open MPI v4.1.4".
fn version() -> Result<String, String> {
    let calls = Identification::resolve(symbols::find)
        .map_err(|name| format!("unknown MPI library: it has no symbol {name}"))?;
    // Larger than MPI_MAX_LIBRARY_VERSION_STRING in any MPI library.
    let mut text = vec![0_u8; 16384];
    // SAFETY: the buffer is large enough, and the call is allowed before MPI_Init.
    unsafe { (calls.PMPI_Get_library_version)(text.as_mut_ptr().cast(), &mut 0) };
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Ok(text.split([',', '\n']).next().unwrap_or_default().to_owned())
}

impl Ompi {
    fn inspect(version: &str) -> Result<Self, String> {
        if !["Open MPI v4.1.", "Open MPI v5.0."].iter().any(|known| version.starts_with(known)) {
            return Err("ferry knows 4.1 and 5.0".into());
        }
        let symbols =
            Symbols::resolve(symbols::find).map_err(|name| format!("it has no symbol {name}"))?;
        if symbols.opal_object_t_class.size() != size_of::<abi::Object>()
            || symbols.opal_datatype_t_class.size() != size_of::<abi::Datatype>()
        {
            return Err("its objects are laid out differently, as in a debug build".into());
        }
        Ok(Self {
            win_tail: symbols.ompi_win_t_class.size() - size_of::<abi::WinTail>(),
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
