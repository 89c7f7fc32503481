//! Times the waits for the requests of operations. Those are Open MPI's own calls, so they are intercepted.

use crate::clock;
use crate::window::Log;
use ferry_cabi::hooks;
use ferry_cabi::interpose::Call;
use ferry_ffi::{InsideMpi, Result, catch_panic};
use ferry_osc::tool::MpiHooks;
use ferry_stacks::Site;
use std::cell::Cell;
use std::sync::Arc;

hooks! { HOOKS, wait, ();
    MPI_Wait MPI_Waitall MPI_Waitany MPI_Waitsome => ();
}

static ALL: MpiHooks<()> = MpiHooks::new(HOOKS);

thread_local! {
    /// The window and the target of the last such request that this thread has found complete.
    static ENDED: Cell<Option<(Arc<Log>, usize)>> = const { Cell::new(None) };
}

pub fn redirect() {
    ALL.redirect();
}

pub fn on_library_loaded() {
    ALL.on_library_loaded();
}

/// For `Request::on_wait`.
pub fn note_end(log: Arc<Log>, target: usize) -> Box<dyn FnOnce(InsideMpi) -> Result + Send> {
    Box::new(move |_| {
        _ = ENDED.try_with(|it| it.set(Some((log, target))));
        Ok(())
    })
}

/// # Safety
/// It must be the program's call.
unsafe fn wait(call: Call, (): ()) -> usize {
    let (_, start) = (ENDED.try_with(Cell::take), clock::now());
    // SAFETY: it is.
    let code = unsafe { call.pass_on() };
    if let Ok(Some((log, target))) = ENDED.try_with(Cell::take) {
        _ = catch_panic(|| {
            let work = log.take_work(Some(target));
            log.add_transfer(|| Site::before(call.name), start, work, Some(target));
            Ok(())
        });
    }
    code
}
