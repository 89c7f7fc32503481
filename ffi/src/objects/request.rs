//! Requests for operations that have not finished when their call returns.

use crate::error::{catch_panic, checked};
use crate::library::abi::{self, Handle};
use crate::library::ompi;
use crate::{InsideMpi, Result, Win};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Weak};

/// The right to complete one generalised request.
pub struct Request(*mut State);

// SAFETY: the state is touched only in `complete`, and by Open MPI after that.
unsafe impl Send for Request {}

struct State {
    handle: Handle,
    win: Win<'static>,
    /// A request can outlive its window, so `win` is used only while this has an owner.
    win_is_live: Weak<()>,
    code: c_int,
    on_wait: Option<Box<Work>>,
}

type Work = dyn FnOnce(InsideMpi) -> Result + Send;

impl State {
    fn set_outcome(&mut self, outcome: Result) {
        self.code = match outcome {
            Ok(()) => abi::SUCCESS,
            Err(error) if self.win_is_live.strong_count() > 0 => self.win.raise(error, false),
            Err(error) => error.publish(),
        };
    }

    /// Only for Open MPI's callbacks, which run inside the user's call.
    fn finish(&mut self) {
        if let Some(work) = self.on_wait.take() {
            // SAFETY: the token ends with the callback.
            if let Err(error) = catch_panic(|| work(unsafe { InsideMpi::assume() })) {
                self.set_outcome(Err(error));
            }
        }
    }
}

impl Request {
    pub(crate) fn start(win: Win, win_is_live: &Arc<()>) -> Result<(Self, Handle)> {
        let win_is_live = Arc::downgrade(win_is_live);
        // SAFETY: it is used only while `win_is_live` has an owner.
        let win = unsafe { Win::new(win.0) };
        let state =
            State { handle: ptr::null_mut(), win, win_is_live, code: abi::SUCCESS, on_wait: None };
        let state = Box::into_raw(Box::new(state));
        let start = ompi().symbols.PMPI_Grequest_start;
        // SAFETY: the state lives until Open MPI calls `free`, which it does after completion.
        unsafe {
            let code = start(query, free, cancel, state.cast(), &raw mut (*state).handle);
            checked("MPI_Grequest_start", code).inspect_err(|_| drop(Box::from_raw(state)))?;
            Ok((Self(state), (*state).handle))
        }
    }

    pub fn complete(self, _: InsideMpi, outcome: Result) {
        // SAFETY: Open MPI leaves the state alone until the request is complete.
        let state = unsafe { &mut *self.0 };
        state.set_outcome(outcome);
        let handle = state.handle;
        // SAFETY: the request is completed once, since this consumes the right to do so.
        unsafe { (ompi().symbols.PMPI_Grequest_complete)(handle) };
    }

    /// Leaves `work` to the call that waits for the request, tests it or frees it.
    pub fn on_wait(self, work: Box<Work>) -> Self {
        // SAFETY: as in `complete`.
        unsafe { (*self.0).on_wait = Some(work) };
        self
    }
}

unsafe extern "C" fn query(state: *mut c_void, status: *mut c_void) -> c_int {
    // SAFETY: Open MPI passes the state that it was given, and an `MPI_Status`, whose third `int`
    // is `MPI_ERROR`. 4.1 takes the outcome from there alone.
    let state = unsafe {
        let state = &mut *state.cast::<State>();
        state.finish();
        *status.cast::<c_int>().add(2) = state.code;
        state
    };
    if state.code != abi::SUCCESS && state.win_is_live.strong_count() > 0 {
        blame_window(state);
    }
    state.code
}

/// The errors of a generalised request go to `MPI_COMM_WORLD`'s handler. Relabelled as a window's
/// request, they go to the window's.
fn blame_window(state: &State) {
    let symbols = &ompi().symbols;
    let kind = symbols.opal_free_list_item_t_class.size();
    let object = symbols.ompi_request_t_class.size() - size_of::<Handle>();
    // SAFETY: a request's kind follows its parent class, and its object is its last field. The
    // thread that asks for the status owns the finished request.
    unsafe {
        let kind = state.handle.byte_add(kind).cast::<c_int>();
        if *kind == abi::REQUEST_GENERALISED {
            *kind = abi::REQUEST_WIN;
            *state.handle.byte_add(object).cast::<Handle>() = state.win.0;
        }
    }
}

unsafe extern "C" fn free(state: *mut c_void) -> c_int {
    // SAFETY: this is Open MPI's last use of the box from `start`.
    unsafe { Box::from_raw(state.cast::<State>()) }.finish();
    abi::SUCCESS
}

/// One-sided operations cannot be cancelled; they just finish.
extern "C" fn cancel(_state: *mut c_void, _complete: c_int) -> c_int {
    abi::SUCCESS
}
