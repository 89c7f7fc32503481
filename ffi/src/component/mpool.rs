//! Serves `MPI_Alloc_mem` and `MPI_Free_mem`.
//!
//! Open MPI asks each entry in the list of its mpool components for every allocation. ferry is in that
//! list while MPI runs, so it needs no file of its own there.

use crate::error::catch_panic;
use crate::library::abi::{self, BaseComponent, ComponentListItem, ListItem};
use crate::library::ompi;
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// Above Open MPI's default pool, and below one that the user has asked for by its page size.
const PRIORITY: c_int = 51;

pub trait MemoryPool: 'static {
    /// Asked each time that MPI starts.
    fn is_enabled() -> bool;

    /// Asked for each block. If not, Open MPI's own pool serves it.
    fn is_wanted() -> bool;

    /// With `None`, Open MPI gives ordinary memory.
    fn allocate(bytes: usize, alignment: usize) -> Option<usize>;
    /// Returns whether the block was its own.
    ///
    /// # Safety
    /// The program must have finished with it.
    unsafe fn free(address: usize) -> bool;

    /// The addresses that have not been freed.
    fn live_blocks() -> Vec<usize>;
}

/// `mca_mpool_base_component_t`.
#[repr(C)]
pub(crate) struct PoolComponent {
    base: BaseComponent,
    metadata: [u32; 9],
    pub query: unsafe extern "C" fn(*const c_char, *mut c_int, *mut *const PoolModule) -> c_int,
}

/// `mca_mpool_base_module_t`. Only its last fields differ between versions, and all may be zero.
#[repr(C)]
pub(crate) struct PoolModule {
    component_and_base: [usize; 2],
    pub allocate: extern "C" fn(*const Self, usize, usize, u32) -> usize,
    reallocate: usize,
    pub free: extern "C" fn(*const Self, usize),
    rest: [usize; 5],
}

/// ferry's entry in the list. Relaxed: it changes only while MPI starts or finalizes.
static ENTRY: AtomicPtr<ComponentListItem> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    /// What the next allocation is to return, if not zero.
    static OLD_BLOCK: Cell<usize> = const { Cell::new(0) };
}

/// # Safety
/// MPI must be starting, with its mpool framework open.
pub(crate) unsafe fn join<P: MemoryPool>(name: [u8; 64]) {
    if !P::is_enabled() {
        return;
    }
    let base = BaseComponent { name, ..BaseComponent::BLANK };
    let component =
        Box::into_raw(Box::new(PoolComponent { base, metadata: [0; 9], query: query::<P> }));
    let symbols = &ompi().symbols;
    // SAFETY: no other thread is inside MPI, and the entry stays until `leave` has unlinked it.
    unsafe {
        let list = &raw mut (*symbols.opal_mpool_base_framework).components;
        let (next, previous) = (&raw mut (*list).sentinel, (*list).sentinel.previous);
        let item = ListItem::between(previous, next);
        let entry =
            Box::into_raw(Box::new(ComponentListItem { item, component: component.cast() }));
        ((*previous).next, (*next).previous) = (entry.cast(), entry.cast());
        (*list).length += 1;
        ENTRY.store(entry, Relaxed);
    }
    // Open MPI has forgotten the blocks of earlier sessions, and would hand them to `free`.
    for address in P::live_blocks() {
        OLD_BLOCK.set(address);
        // SAFETY: the info and the hints may be null.
        unsafe { (symbols.mca_mpool_base_alloc)(1, ptr::null_mut(), ptr::null()) };
    }
    OLD_BLOCK.set(0);
}

/// Closing the framework would treat the entry as one of its own.
///
/// # Safety
/// MPI must be finalizing, with its mpool framework still open.
pub(crate) unsafe fn leave() {
    let entry = ENTRY.swap(ptr::null_mut(), Relaxed);
    if !entry.is_null() {
        // SAFETY: both boxes are from `join`, and no other thread is inside MPI.
        unsafe {
            let ComponentListItem { item, component } = *Box::from_raw(entry);
            ((*item.previous).next, (*item.next).previous) = (item.next, item.previous);
            (*ompi().symbols.opal_mpool_base_framework).components.length -= 1;
            drop(Box::from_raw(component.cast::<PoolComponent>()));
        }
    }
}

unsafe extern "C" fn query<P: MemoryPool>(
    hints: *const c_char,
    priority: *mut c_int,
    module: *mut *const PoolModule,
) -> c_int {
    // Hints ask for one of Open MPI's own pools.
    if !hints.is_null() || !catch_panic(|| Ok(P::is_wanted())).unwrap_or(false) {
        return abi::ERR_NOT_AVAILABLE;
    }
    let own: &'static PoolModule = const {
        &PoolModule {
            component_and_base: [0; 2],
            allocate: allocate::<P>,
            reallocate: 0,
            free: free::<P>,
            rest: [0; 5],
        }
    };
    // SAFETY: both are outputs.
    unsafe { (*priority, *module) = (PRIORITY, own) };
    abi::SUCCESS
}

extern "C" fn allocate<P: MemoryPool>(
    _module: *const PoolModule,
    bytes: usize,
    alignment: usize,
    _flags: u32,
) -> usize {
    match OLD_BLOCK.get() {
        0 => catch_panic(|| Ok(P::allocate(bytes, alignment))).ok().flatten().unwrap_or(0),
        address => address,
    }
}

extern "C" fn free<P: MemoryPool>(_module: *const PoolModule, address: usize) {
    // SAFETY: the program frees the block. Open MPI still lists one that it has given to `free`, so a block
    // that is not the pool's is from `malloc`, at the same address.
    let free = || unsafe {
        if !P::free(address) {
            libc::free(address as _);
        }
        Ok(())
    };
    catch_panic(free).unwrap_or_else(|error| error.print());
}
