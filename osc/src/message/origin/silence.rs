//! Says which target has not answered for long, on a window whose waits are watched.

use super::Origin;
use crate::message::observer::LONG_WAIT;
use ferry_ffi::{InsideMpi, say};
use ferry_stacks::Site;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// How many replies had come at some time.
#[derive(Default)]
pub struct Silence(Option<(u64, Instant)>);

impl Origin {
    /// To be called now and then while this rank waits for the target. It may be that only Open MPI's
    /// progress engine `is_looking`, in any call.
    #[inline(always)]
    pub(super) fn note_silence(&self, mpi: InsideMpi, silence: &mut Silence, is_looking: bool) {
        if self.window.observers.inspector.get().is_some() {
            self.report_silence(mpi, silence, is_looking);
        }
    }

    #[cold]
    fn report_silence(&self, mpi: InsideMpi, Silence(last): &mut Silence, is_looking: bool) {
        let answered = self.answered();
        last.take_if(|it| it.0 != answered);
        let since = last.get_or_insert_with(|| (answered, Instant::now())).1;
        // Relaxed: threads that race only say it twice.
        if since.elapsed() < LONG_WAIT || self.state.reported_after.load(Relaxed) > answered {
            return;
        }
        let call = &Site::here().locate().call;
        if is_looking && !(call.starts_with("MPI_Wait") || call.starts_with("MPI_Test")) {
            *last = None;
            return;
        }
        self.state.reported_after.store(answered + 1, Relaxed);
        let (own, seconds, window) =
            (self.window.rank, LONG_WAIT.as_secs(), self.window.title(mpi));
        say!(
            "rank {own} has waited {seconds} s in {call} on {window}: no answer has come from rank {}",
            self.rank
        );
    }
}
