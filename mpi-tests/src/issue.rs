//! The MPI call for each of the model's operations.

use crate::error::{Result, checked};
use crate::model::{Call, Op, Operation};
use crate::{Datatype, Window};
use mpi_sys::*;

impl Operation {
    /// # Safety
    /// An epoch must be open, and `result` and `self` must outlive it.
    pub unsafe fn issue(&self, window: &Window, is_passive: bool, result: &mut [i64]) -> Result {
        let (from, to, n) =
            (self.operand.as_ptr().cast(), result.as_mut_ptr().cast(), self.operand.len() as i32);
        let (rank, at, win) =
            (self.target, window.displacement(self.target, 8 * self.first), window.raw);
        // SAFETY: the buffers hold `n` words, and the target's lane as many strides.
        unsafe {
            let (word, mut request) = (RSMPI_INT64_T, RSMPI_REQUEST_NULL);
            let strided = Datatype::new(|new| MPI_Type_vector(n, 1, self.stride as i32, word, new));
            let (tn, tt) = if self.stride == 1 { (n, word) } else { (1, strided.0) };
            let handle = |op| match op {
                Op::Sum => RSMPI_SUM,
                Op::Max => RSMPI_MAX,
                Op::Replace => MPI_Op((&raw mut ompi_mpi_op_replace).cast()),
                Op::Read => MPI_Op((&raw mut ompi_mpi_op_no_op).cast()),
            };
            let code = match (self.call, self.by_request && is_passive) {
                (Call::Put, false) => MPI_Put(from, n, word, rank, at, tn, tt, win),
                (Call::Put, true) => MPI_Rput(from, n, word, rank, at, tn, tt, win, &mut request),
                (Call::Get, false) => MPI_Get(to, n, word, rank, at, tn, tt, win),
                (Call::Get, true) => MPI_Rget(to, n, word, rank, at, tn, tt, win, &mut request),
                (Call::Accumulate(op), false) => {
                    MPI_Accumulate(from, n, word, rank, at, tn, tt, handle(op), win)
                }
                (Call::Accumulate(op), true) => {
                    MPI_Raccumulate(from, n, word, rank, at, tn, tt, handle(op), win, &mut request)
                }
                (Call::GetAccumulate(op), false) => MPI_Get_accumulate(
                    from,
                    n,
                    word,
                    to,
                    n,
                    word,
                    rank,
                    at,
                    tn,
                    tt,
                    handle(op),
                    win,
                ),
                (Call::GetAccumulate(op), true) => MPI_Rget_accumulate(
                    from,
                    n,
                    word,
                    to,
                    n,
                    word,
                    rank,
                    at,
                    tn,
                    tt,
                    handle(op),
                    win,
                    &mut request,
                ),
                (Call::FetchAndOp(op), _) => {
                    MPI_Fetch_and_op(from, to, word, rank, at, handle(op), win)
                }
                (Call::Swap(succeeds), _) => {
                    let compare = if succeeds { &self.old[0] } else { &i64::MIN };
                    MPI_Compare_and_swap(
                        from,
                        std::ptr::from_ref(compare).cast(),
                        to,
                        word,
                        rank,
                        at,
                        win,
                    )
                }
            };
            checked(code)?;
            checked(MPI_Wait(&mut request, RSMPI_STATUS_IGNORE))
        }
    }
}
