//! Decides whether ferry knows the Open MPI that loaded it.

pub mod abi;
pub mod handle_map;
pub mod predefined;
pub mod structures;
pub mod symbols;

use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};
use symbols::{AbiQuery, Identification, Symbols, SymbolsOf6};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    V4_1,
    V5_0,
    V6_0,
}

impl Release {
    fn of(version: &str) -> Option<Self> {
        let releases = [("4.1", Self::V4_1), ("5.0", Self::V5_0), ("6.0", Self::V6_0)];
        let is_this = |(number, _): &(_, _)| version.starts_with(&format!("Open MPI v{number}."));
        releases.into_iter().find(is_this).map(|(_, release)| release)
    }
}

pub struct Ompi {
    pub symbols: Symbols,
    pub of_6: Option<SymbolsOf6>,
    /// Where [`abi::WinTail`] begins in a window.
    pub win_tail: usize,
    pub release: Release,
    /// The address of `MPI_ERRORS_ABORT`. 4.1 has none.
    pub errors_abort: Option<usize>,
    /// The count of live sessions, the world among them. 4.1 has none.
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

    /// Whether the call is `MPI_Finalize`, in which other ranks may be gone.
    pub fn is_finalizing(self) -> bool {
        ompi().is_finalizing()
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

/// Why ferry serves no window in a process of an Open MPI that it knows. That is 6.0, whose
/// frameworks are in a library beneath those with MPI's calls.
pub fn why_idle() -> Option<&'static str> {
    if OMPI.get().is_some() {
        return None;
    }
    let Ok(query) = AbiQuery::resolve(symbols::find) else {
        let is_ompi_info = Identification::resolve(symbols::find).is_err()
            && structures::interface("osc", "sm") == Some(abi::OSC_INTERFACE_OF_6);
        return is_ompi_info.then_some("the process has none of MPI's calls");
    };
    // The calls of `libmpi_abi` take other handles and constants than Open MPI passes to a component.
    let mut major = 0;
    // SAFETY: the call is allowed at any time.
    unsafe { (query.PMPI_Abi_get_version)(&mut major, &mut 0) };
    (major != -1 && version().is_ok_and(|it| Release::of(&it) == Some(Release::V6_0)))
        .then_some("the program uses MPI's standard ABI")
}

/// What [`adopt`] accepted. Nothing asks for it otherwise.
pub fn ompi() -> &'static Ompi {
    OMPI.get().expect("Open MPI registers a component before it uses it")
}

/// This process's rank in its job, if a launcher started it. It is known before MPI has started, and
/// in programs that have no `MPI_COMM_WORLD`.
pub fn world_rank() -> Option<u32> {
    // `mpirun` and `srun --mpi=pmix` set the first, `srun --mpi=pmi2` the second.
    ["PMIX_RANK", "PMI_RANK"].iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Whether this Open MPI has MPI 4.1, with its info keys.
pub fn has_mpi_4_1() -> bool {
    ompi().release == Release::V6_0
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
        let release = Release::of(version).ok_or("ferry knows 4.1, 5.0 and 6.0")?;
        let lacks = |name| format!("it has no symbol {name}");
        let of_6 = (release == Release::V6_0).then(|| SymbolsOf6::resolve(symbols::find));
        let of_6 = of_6.transpose().map_err(lacks)?;
        let symbols = Symbols::resolve(symbols::find).map_err(lacks)?;
        if symbols.opal_object_t_class.size() != size_of::<abi::Object>()
            || symbols.opal_datatype_t_class.size() != size_of::<abi::Datatype>()
        {
            return Err("its objects are laid out differently, as in a debug build".into());
        }
        of_6.iter().try_for_each(|of_6| structures::check(&symbols, of_6))?;
        Ok(Self {
            win_tail: symbols.ompi_win_t_class.size() - size_of::<abi::WinTail>(),
            // SAFETY: the symbol is a static `opal_atomic_int32_t`.
            instances: symbols::find("ompi_instance_count").map(|at| unsafe { at.cast().as_ref() }),
            errors_abort: symbols::find("ompi_mpi_errors_abort").map(|at| at.addr().get()),
            release,
            symbols,
            of_6,
        })
    }

    /// Whether `MPI_COMM_WORLD` exists. A program on Sessions may have none.
    pub fn has_world(&self) -> bool {
        let (mut is_initialized, mut is_finalized) = (0, 0);
        // SAFETY: both calls are allowed at any time.
        unsafe {
            (self.symbols.PMPI_Initialized)(&mut is_initialized);
            (self.symbols.PMPI_Finalized)(&mut is_finalized);
        }
        is_initialized != 0 && is_finalized == 0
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
