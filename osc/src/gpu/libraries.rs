//! Finds the GPU runtimes that the process has loaded, in any scope and at any time.

use super::cuda::Cuda;
use super::hip::Hip;
use super::runtime::{Find, GpuRuntime};
use ferry_cabi::loader::{each_object, paths_of};
use ferry_cabi::{Library, RTLD_LAZY};
use ferry_ffi::say_once;
use std::cell::RefCell;
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How their files' names begin. Python's wheels add a hash before the suffix.
const CUDA: &str = "libcuda.so";
const HIP: &str = "libamdhip64";

/// How many libraries had ever been loaded at the last search, or zero before the first window.
/// Relaxed: the loader's lock orders the searches and the loads.
static SEARCHED_AT: AtomicU64 = AtomicU64::new(0);
/// The same for the last search that found a runtime. Relaxed: a thread gets a device address only
/// after the `dlopen` of its runtime has returned, or the window's creation.
static FOUND_AT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// With the `FOUND_AT` that they are for. A lock would cost as much as the question to the runtime.
    static RUNTIMES: RefCell<(u64, Vec<Rc<dyn GpuRuntime>>)> = RefCell::default();
}

/// Whether there may be any device memory. It stays true.
#[inline(always)]
pub fn is_loaded() -> bool {
    FOUND_AT.load(Relaxed) != 0
}

/// Looks for a runtime now, and after every later `dlopen`. The shortcuts, which ask nobody about an
/// address, end with the first.
pub fn watch() {
    // First, so that a library that another thread loads during the first search is not missed.
    SEARCHED_AT.fetch_max(1, Relaxed);
    let (mut loads, mut has_runtime) = (0, false);
    each_object(|object| {
        (loads, has_runtime) = (object.changes().0, object.is_named(CUDA) || object.is_named(HIP));
        if has_runtime || loads == SEARCHED_AT.load(Relaxed) { Break(()) } else { Continue(()) }
    });
    if has_runtime {
        FOUND_AT.fetch_max(loads, Relaxed);
        ferry_ffi::withdraw_shortcuts();
    }
    SEARCHED_AT.fetch_max(loads, Relaxed);
}

pub fn on_library_loaded() {
    if SEARCHED_AT.load(Relaxed) != 0 {
        watch();
    }
}

pub(super) fn with_runtimes<T>(work: impl Fn(&[Rc<dyn GpuRuntime>]) -> T) -> T {
    let found_at = FOUND_AT.load(Relaxed);
    let outcome = RUNTIMES.try_with(|known| {
        if known.borrow().0 != found_at {
            known.replace((found_at, bind_all()));
        }
        work(&known.borrow().1)
    });
    // A handler that runs at exit may still call MPI.
    outcome.unwrap_or_else(|_| work(&bind_all()))
}

#[cold]
fn bind_all() -> Vec<Rc<dyn GpuRuntime>> {
    let cuda = paths_of(CUDA).into_iter().filter_map(|path| bind(&path, Cuda::new));
    let hip = paths_of(HIP).into_iter().filter_map(|path| bind(&path, Hip::new));
    cuda.chain(hip).collect()
}

fn bind<R: GpuRuntime + 'static>(
    path: &Path,
    resolve: impl Fn(Find) -> Result<R, &'static str>,
) -> Option<Rc<dyn GpuRuntime>> {
    // SAFETY: NOLOAD runs no initialiser. NODELETE keeps the symbols valid after the handle is closed.
    let library =
        unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) }
            .ok()?;
    let complain = |name: &_| {
        say_once!("{} has no symbol {name}, so windows cannot use its GPU memory", path.display())
    };
    Some(Rc::new(resolve(&|name| ferry_cabi::find(&library, name)).inspect_err(complain).ok()?))
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use std::process::Command;

    /// `scripts/setup test` installs the real libraries. HIP's does not load without all of ROCm.
    #[test]
    fn the_real_drivers_have_every_symbol() {
        let script =
            r#"source ../scripts/paths; cd "$GPU_DRIVERS" && nm -D --defined-only -j "$@""#;
        let symbols_of = |files: &[&str]| {
            let listing =
                Command::new("bash").args(["-c", script, "-"]).args(files).output().unwrap();
            assert!(listing.status.success(), "{files:?} are missing: run scripts/setup test");
            let listing = String::from_utf8(listing.stdout).unwrap();
            move |name: &str| {
                assert!(listing.lines().any(|it| it.split('@').next() == Some(name)), "no {name}");
                Some(std::ptr::NonNull::dangling())
            }
        };
        assert!(Cuda::new(&symbols_of(&["cuda-compat/libcuda.so.1"])).is_ok());
        assert!(Hip::new(&symbols_of(&["lib/libamdhip64.so", "lib/libhsa-runtime64.so"])).is_ok());
    }
}
