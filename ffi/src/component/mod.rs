//! The table that Open MPI loads, and the entry points that create windows.

pub mod counter;
pub mod creation;
pub mod delegate;
pub mod job;
pub mod mpool;
pub mod parameter;

use crate::error::catch_panic;
use crate::library::abi::{self, BaseComponent, Handle};
use crate::library::symbols::{self, Registry};
use crate::library::{self, Release};
use crate::objects::datatype;
use crate::window::{module, monitoring};
use crate::{Comm, Counter, Created, Creation, MemoryPool, Parameter, Result, Win, world_rank};
use creation::Arguments;
use ferry_cabi::stack::{self, on_own_stack};
use ferry_cabi::thread_sanitizer;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::{Once, OnceLock};

pub trait Component: 'static {
    type Pool: MemoryPool;

    const NAME: &str;
    const VERSION: [i32; 3];

    fn table() -> &'static ComponentTable;
    fn parameters() -> &'static [Parameter];
    fn counters() -> Vec<Counter>;

    /// MPI is starting, and has yet to exchange what its processes publish.
    fn open();

    /// Whether it wants the next two calls. A program on Sessions alone gets neither.
    fn follows_job() -> bool;

    /// `MPI_Init` is about to return. Any error is printed.
    fn on_job_start(world: &Comm) -> Result;

    /// `MPI_Finalize` has been called, and all of MPI still works.
    fn on_job_end(world: &Comm) -> Result;

    /// How much it wants a window of these ranks. Every rank must give the same answer.
    fn priority(comm: &Comm) -> Result<i32>;

    /// Collective. Ends in [`Creation::install`], or leaves the window to another component.
    fn create(creation: &Creation) -> Result<Created>;

    /// Every window has been freed. MPI Sessions may start the component again afterwards.
    fn finalize();
}

// Before 6.0 the displacement unit is an `int`. As the fourth argument it has a register to itself on
// x86-64 and AArch64, so these types serve both, and the upper half is then to be ignored.
type Query = unsafe extern "C" fn(Win, *mut usize, usize, isize, Handle, Handle, c_int) -> c_int;
type Select =
    unsafe extern "C" fn(Win, *mut usize, usize, isize, Handle, Handle, c_int, *mut c_int) -> c_int;

/// `ompi_osc_base_component_2_0_0_t`.
#[repr(C)]
pub(crate) struct RawComponent {
    pub base: BaseComponent,
    pub metadata: [u32; 9],
    pub init: extern "C" fn(bool, bool) -> c_int,
    pub query: Query,
    pub select: Select,
    pub finalize: extern "C" fn() -> c_int,
}

/// To be exported as `mca_osc_<name>_component`. Open MPI writes to it.
#[repr(transparent)]
pub struct ComponentTable(UnsafeCell<RawComponent>);

// SAFETY: Rust code only takes its address.
unsafe impl Sync for ComponentTable {}

impl ComponentTable {
    pub const fn new<C: Component>() -> Self {
        Self(UnsafeCell::new(RawComponent {
            base: BaseComponent {
                project: padded("ompi"),
                project_version: [4, 1, 0],
                framework: padded("osc"),
                framework_version: [3, 0, 0],
                name: padded(C::NAME),
                version: C::VERSION,
                open: Some(open::<C>),
                register: Some(register::<C>),
                ..BaseComponent::BLANK
            },
            metadata: [0; 9],
            init: init::<C>,
            query: query::<C>,
            select: select::<C>,
            finalize: finalize::<C>,
        }))
    }
}

const fn padded<const N: usize>(text: &str) -> [u8; N] {
    let (mut bytes, mut index) = ([0; N], 0);
    while index < text.len() {
        (bytes[index], index) = (text.as_bytes()[index], index + 1);
    }
    bytes
}

/// Says once in a job, if the launcher tells ranks apart, that other components serve its windows.
fn step_aside(why: &str) {
    static SAID: Once = Once::new();
    if world_rank().is_none_or(|rank| rank == 0) {
        SAID.call_once(|| crate::say!("stepping aside: {why}"));
    }
}

/// The first entry point in every version. If it declines, Open MPI calls no other.
extern "C" fn register<C: Component>() -> c_int {
    let register = || {
        let is_idle = library::why_idle().is_some();
        let adopted = if is_idle { Ok(()) } else { library::adopt() };
        let lacks = |name| format!("this Open MPI has no symbol {name}");
        let registry = adopted.and_then(|()| Registry::resolve(symbols::find).map_err(lacks));
        let Ok(registry) = registry.inspect_err(|why| step_aside(why)) else {
            return Ok(abi::ERR_NOT_AVAILABLE);
        };
        let table = C::table().0.get().cast::<BaseComponent>();
        if is_idle || library::ompi().release == Release::V6_0 {
            // SAFETY: Open MPI registers components on one thread, and is not reading this one.
            unsafe { (*table).framework_version = abi::OSC_INTERFACE_OF_6 };
        }
        C::parameters().iter().for_each(|parameter| parameter.register(&registry, table));
        C::counters()
            .into_iter()
            .chain(counter::timers())
            .for_each(|counter| counter.register(&registry, table));
        Ok(abi::SUCCESS)
    };
    catch_panic(register).unwrap_or(abi::ERR_NOT_AVAILABLE)
}

extern "C" fn open<C: Component>() -> c_int {
    let open = || Ok(library::why_idle().is_none().then(C::open));
    catch_panic(open).map_or(abi::ERR_NOT_AVAILABLE, |_| abi::SUCCESS)
}

extern "C" fn init<C: Component>(_progress_threads: bool, _mpi_threads: bool) -> c_int {
    let init = || {
        if library::why_idle().is_none() {
            Win::learn_layout();
            monitoring::look_up();
            // SAFETY: Open MPI calls this as MPI starts, once all its frameworks are open.
            unsafe {
                mpool::join::<C::Pool>(padded(C::NAME));
                C::follows_job().then(|| job::follow::<C>()).transpose()?;
            }
        }
        Ok(())
    };
    // Windows work without either.
    catch_panic(init).unwrap_or_else(|error| error.print());
    abi::SUCCESS
}

unsafe extern "C" fn query<C: Component>(
    win: Win,
    _base: *mut usize,
    _size: usize,
    _displacement_unit: isize,
    comm: Handle,
    info: Handle,
    _flavor: c_int,
) -> c_int {
    let _ignored = thread_sanitizer::ignore();
    let priority = || {
        static READS_DATATYPES: OnceLock<bool> = OnceLock::new();
        if let Some(why) = library::why_idle() {
            step_aside(why);
            return Ok(-1);
        }
        let of_6 = library::ompi().of_6.as_ref();
        if !win.looks_new() || (of_6.is_some() && win.info() != info) {
            step_aside("this Open MPI lays out its windows differently");
            return Ok(-1);
        }
        if !READS_DATATYPES.get_or_init(|| of_6.is_none_or(datatype::reads_datatypes)) {
            step_aside("this Open MPI describes its datatypes differently");
            return Ok(-1);
        }
        // SAFETY: it is the communicator of the user's call.
        C::priority(&unsafe { Comm::new(comm) })
    };
    on_own_stack(|| catch_panic(priority)).unwrap_or(-1)
}

unsafe extern "C" fn select<C: Component>(
    win: Win,
    base: *mut usize,
    size: usize,
    displacement_unit: isize,
    comm: Handle,
    _info: Handle,
    flavor: c_int,
    model: *mut c_int,
) -> c_int {
    let displacement_unit = match library::ompi().release {
        Release::V6_0 => displacement_unit,
        _ => displacement_unit as c_int as isize,
    };
    let _ignored = thread_sanitizer::ignore();
    let _timer = module::timer::Timer::start("select");
    let raw = Arguments { win, base, size, displacement_unit, comm, flavor, model };
    // SAFETY: they are this call's arguments.
    let create = || C::create(&unsafe { Creation::new(raw) }).map(|_| abi::SUCCESS);
    on_own_stack(|| catch_panic(create).unwrap_or_else(|error| error.publish()))
}

extern "C" fn finalize<C: Component>() -> c_int {
    let _ignored = thread_sanitizer::ignore();
    let finalize = || {
        // SAFETY: Open MPI calls this as MPI finalizes, before it closes any framework.
        unsafe {
            mpool::leave();
            module::free_forgotten();
        }
        C::finalize();
        stack::drop_spares();
        Ok(abi::SUCCESS)
    };
    catch_panic(finalize).unwrap_or_else(|error| error.class() as c_int)
}
