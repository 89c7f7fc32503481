//! Says whom a long wait in creating a window is for.
//!
//! There is no window to ask through yet, and `MPI_Allgather` does not tell. So each rank first reports to
//! the first, which answers at once.

use crate::message::observer::{LONG_WAIT, name_ranks};
use crate::primitives::run_once;
use crate::runtime::job::{self, Topic};
use ferry_ffi::{Creation, say};
use ferry_stacks::Site;
use std::time::Instant;

/// It does nothing unless every rank of the job watches its waits.
pub fn check(creation: &Creation) -> Option<()> {
    let (comm, own) = (job::comm()?, creation.comm.rank);
    let (members, _) = creation.comm.handle().members()?;
    let (tag, since) = (Topic::Creation.tag(&members), Instant::now());
    let mut missing = Vec::from_iter(if own == 0 { 1..members.len() } else { 0..1 });
    (own != 0).then(|| comm.send_bytes(&[], members[0], tag));
    let mut is_reported = false;
    while !missing.is_empty() {
        missing.retain(|&rank| {
            let has_come = comm.try_receive_bytes(members[rank], tag).is_some();
            (has_come && own == 0).then(|| comm.send_bytes(&[], members[rank], tag));
            !has_come
        });
        run_once(creation.mpi);
        if !missing.is_empty() && !is_reported && since.elapsed() >= LONG_WAIT {
            let (call, seconds) = (&Site::here().locate().call, LONG_WAIT.as_secs());
            say!(
                "rank {own} has waited {seconds} s in {call}: it has not been called by {}",
                name_ranks(&missing)
            );
            is_reported = true;
        }
    }
    Some(())
}
