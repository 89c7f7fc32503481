//! Feeds Open MPI's monitoring. Its osc component wraps only components whose names it knows.

use crate::library::abi::Handle;
use crate::library::{Release, ompi, symbols};
use crate::{Buffer, Call, CallKind, Comm, Result};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

ferry_cabi::symbols! {
    /// In 4.1 they are in a library that is loaded with the monitoring components.
    Calls {
        mca_common_monitoring_record_osc(c_int, usize, c_int);
        opal_hash_table_get_first_key_uint64(Handle, *mut u64, *mut Handle, *mut Handle) -> c_int;
    }
}

const SEND: c_int = 0;
const RECEIVE: c_int = 1;

/// The monitoring's table of processes, if it is on. Relaxed: stored while MPI starts.
static PROCESSES: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// To be called each time that MPI starts, once it has chosen its pml. 4.1 may unload the
/// variable afterwards, unless monitoring is on.
pub(crate) fn look_up() {
    let name = match ompi().release {
        Release::V4_1 => "common_monitoring_translation_ht",
        _ => "ompi_common_monitoring_translation_ht",
    };
    // SAFETY: the variable is an `opal_hash_table_t *`.
    let table = symbols::find(name).map_or(ptr::null_mut(), |at| unsafe { at.cast().read() });
    PROCESSES.store(table, Relaxed);
}

/// Records one window's operations.
pub(crate) struct Monitor {
    record: unsafe extern "C" fn(c_int, usize, c_int),
    /// Negative for a process of another job, which the monitoring has no place for.
    world_ranks: Box<[i32]>,
}

impl Monitor {
    /// `None` unless monitoring is on.
    pub fn of(comm: &Comm) -> Result<Option<Self>> {
        let table = PROCESSES.load(Relaxed);
        if table.is_null() || !ompi().has_world() {
            return Ok(None);
        }
        let Ok(calls) = Calls::resolve(symbols::find) else { return Ok(None) };
        let first = calls.opal_hash_table_get_first_key_uint64;
        // The counters are allocated with the first process that pml/monitoring lists, if it runs.
        // SAFETY: the table is live, and the rest are outputs.
        if unsafe { first(table, &mut 0, &mut ptr::null_mut(), &mut ptr::null_mut()) } != 0 {
            return Ok(None);
        }
        let record = calls.mca_common_monitoring_record_osc;
        Ok(Some(Self { record, world_ranks: comm.world_ranks()?.into() }))
    }

    /// Counts an operation that has succeeded, as Open MPI's own components have theirs counted.
    #[cold]
    pub fn record(&self, call: &Call) {
        let Some(&peer @ 0..) = self.world_ranks.get(call.target.rank as usize) else { return };
        // `MPI_NO_OP` allows any origin.
        let bytes = |buffer: Buffer| match usize::try_from(buffer.count) {
            Ok(count) if buffer.datatype.is_usable() => count.wrapping_mul(buffer.datatype.size()),
            _ => 0,
        };
        // SAFETY: the counters exist, with a place for each rank of `MPI_COMM_WORLD`.
        unsafe {
            let sent = if matches!(call.kind, CallKind::Get) { 0 } else { bytes(call.origin) };
            (self.record)(peer, sent, SEND);
            if call.fetches() {
                (self.record)(peer, bytes(call.result), RECEIVE);
            }
        }
    }
}
