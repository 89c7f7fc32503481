//! The table that Open MPI loads, and the entry points that create windows.

use crate::abi::{self, BaseComponent, Handle};
use crate::error::catch_panic;
use crate::{Comm, InsideMpi, Parameter, Result, Win, ompi, say};
use crate::{MemoryPool, Window, module, mpool};
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::Once;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Dynamic,
    Shared,
}

/// The arguments of a call that creates a window.
pub struct Creation<'call> {
    pub mpi: InsideMpi<'call>,
    pub win: Win<'call>,
    pub comm: Comm,
    pub flavor: Flavor,
    /// The user's memory, for [`Flavor::Create`].
    pub base: usize,
    pub size: usize,
    pub displacement_unit: i32,
    /// Whether the user gave hints.
    pub has_info: bool,
}

pub trait Component: 'static {
    type Window: Window;
    type Pool: MemoryPool;

    const NAME: &str;
    const VERSION: [i32; 3];

    fn table() -> &'static ComponentTable;
    fn parameters() -> &'static [Parameter];

    /// How much it wants windows. Every rank must give the same answer.
    fn priority() -> i32;

    /// Collective. Returns the window and the address of this rank's memory in it.
    fn create(creation: &Creation) -> Result<(Self::Window, usize)>;

    /// Every window has been freed. MPI Sessions may start the component again afterwards.
    fn finalize();
}

type Query = unsafe extern "C" fn(Win, *mut usize, usize, c_int, Handle, Handle, c_int) -> c_int;
type Select =
    unsafe extern "C" fn(Win, *mut usize, usize, c_int, Handle, Handle, c_int, *mut c_int) -> c_int;

/// `ompi_osc_base_component_2_0_0_t`.
#[repr(C)]
pub(crate) struct RawComponent {
    base: BaseComponent,
    metadata: [u32; 9],
    pub init: extern "C" fn(bool, bool) -> c_int,
    query: Query,
    select: Select,
    finalize: extern "C" fn() -> c_int,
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
    let mut bytes = [0; N];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes
}

/// Says once in a job, if the launcher tells ranks apart, that other components serve its windows.
fn step_aside(why: &str) {
    static SAID: Once = Once::new();
    if std::env::var("OMPI_COMM_WORLD_RANK").ok().is_none_or(|rank| rank == "0") {
        SAID.call_once(|| say(format_args!("stepping aside: {why}")));
    }
}

/// The first entry point in every version. If it declines, Open MPI calls no other.
extern "C" fn register<C: Component>() -> c_int {
    let register = || {
        if let Err(why) = ompi::adopt() {
            step_aside(&why);
            return Ok(abi::ERR_NOT_AVAILABLE);
        }
        Win::learn_layout();
        C::parameters().iter().for_each(|parameter| parameter.register(C::table().0.get().cast()));
        Ok(abi::SUCCESS)
    };
    catch_panic(register).unwrap_or(abi::ERR_NOT_AVAILABLE)
}

extern "C" fn init<C: Component>(_progress_threads: bool, _mpi_threads: bool) -> c_int {
    let init = || {
        // SAFETY: Open MPI calls this as MPI starts, once all its frameworks are open.
        unsafe { mpool::join::<C::Pool>(padded(C::NAME)) };
        Ok(())
    };
    // Windows work without the pool.
    catch_panic(init).unwrap_or_else(|error| error.print());
    abi::SUCCESS
}

extern "C" fn query<C: Component>(
    win: Win,
    _base: *mut usize,
    _size: usize,
    _displacement_unit: c_int,
    _comm: Handle,
    _info: *mut c_void,
    _flavor: c_int,
) -> c_int {
    let priority = || {
        if !win.looks_new() {
            step_aside("this Open MPI lays out its windows differently");
            return Ok(-1);
        }
        Ok(C::priority())
    };
    catch_panic(priority).unwrap_or(-1)
}

unsafe extern "C" fn select<C: Component>(
    win: Win,
    base: *mut usize,
    size: usize,
    displacement_unit: c_int,
    comm: Handle,
    _info: Handle,
    flavor: c_int,
    model: *mut c_int,
) -> c_int {
    const WIN_UNIFIED: c_int = 0;
    let create = || {
        let flavor = [Flavor::Create, Flavor::Allocate, Flavor::Dynamic, Flavor::Shared]
            [flavor as usize - 1];
        // SAFETY: `comm` is the intracommunicator of the user's call. `base` is an input for a
        // created window, null for a dynamic one and an output otherwise; `model` is an output.
        unsafe {
            let (comm, given) = (Comm::new(comm), if flavor == Flavor::Create { *base } else { 0 });
            let creation = Creation {
                mpi: InsideMpi::assume(),
                win,
                comm,
                flavor,
                base: given,
                size,
                displacement_unit,
                has_info: win.has_keys(),
            };
            let (window, address) = C::create(&creation)?;
            module::install(win, window);
            if flavor != Flavor::Dynamic {
                *base = address;
            }
            *model = WIN_UNIFIED;
        }
        Ok(abi::SUCCESS)
    };
    catch_panic(create).unwrap_or_else(|error| error.publish())
}

extern "C" fn finalize<C: Component>() -> c_int {
    let finalize = || {
        // SAFETY: Open MPI calls this as MPI finalizes, before it closes any framework. `select` has
        // installed every window.
        unsafe {
            mpool::leave();
            module::free_forgotten::<C::Window>();
        }
        C::finalize();
        Ok(abi::SUCCESS)
    };
    catch_panic(finalize).unwrap_or_else(|error| error.class() as c_int)
}
