//! `MPI_Put` and `MPI_Get`.

use super::Window;
use super::access::alike;
use super::lenient::Mistake;
use super::member::Route;
use super::single_copy::SINGLE_COPY_FROM;
use crate::layout::{Layout, copy, zip};
use crate::protocol::Direction;
use crate::stats::Path;
use ferry_ffi::{Basic, Buffer, Family, Result, Target, error};

impl Window {
    /// # Safety
    /// The buffer must be valid as MPI requires.
    #[inline(always)]
    pub(super) unsafe fn transfer(
        &self,
        direction: Direction,
        origin: Buffer,
        target: Target,
    ) -> Result {
        if let Some(remote) = self.short_remote(target)
            && !remote.member.has_rdma
            && let Some(origin) = alike(origin, target)
        {
            // SAFETY: the origin is as long as the target.
            return unsafe {
                self.send_short(target.rank as usize, &remote, direction.action(), origin, origin)
            };
        }
        // SAFETY: passed on.
        unsafe { self.transfer_any(direction, origin, target) }
    }

    #[inline(never)]
    unsafe fn transfer_any(&self, direction: Direction, origin: Buffer, target: Target) -> Result {
        let theirs = self.admit(target)?;
        let ours = Layout::new(origin.count, origin.datatype, "origin")?;
        let (to, from) = direction.order(ours, theirs);
        let bytes = self.matched_bytes(to, from)?;
        if bytes == 0 {
            return Ok(());
        }
        let access = self.access(target, theirs)?;
        let buffer = (origin.address, ours);
        // SAFETY: the target is in range and both sides hold `bytes`; the rest is passed on.
        let path = unsafe {
            if access.member.route != Route::Messages {
                let target = theirs.cursor(access.member.base.wrapping_add(access.offset));
                let (mut to, mut from) = direction.order(ours.cursor(origin.address), target);
                zip(&mut to, &mut from, bytes, |blocks| copy(blocks));
                Path::Direct
            } else if access.member.has_rdma && self.try_rdma(direction, &access, buffer, bytes)? {
                Path::Rdma
            } else if bytes >= SINGLE_COPY_FROM
                && let Some(address) = ours.contiguous(origin.address)
                && self.try_single_copy(direction, &access, address, bytes)?
            {
                Path::SingleCopy
            } else {
                return self.send(&access, direction.action(), bytes, buffer, buffer);
            }
        };
        self.count(access.member, Some(path), direction.action().kind(), bytes);
        Ok(())
    }

    /// How much moves. As with a send and a receive, the destination may be the longer.
    #[inline]
    pub(super) fn matched_bytes(&self, to: Layout, from: Layout) -> Result<usize> {
        if from.bytes > to.bytes {
            let error =
                error!(Type, "{} bytes do not fit a destination of {}", from.bytes, to.bytes);
            self.tolerate(Mistake::LongSource, error)?;
        }
        if from.bytes > 0
            && to.datatype != from.datatype
            && let (Some(to), Some(from)) = (to.datatype.named(), from.datatype.named())
            && garbles(to, from)
        {
            let error = error!(Type, "{from} elements cannot be stored as {to} ones");
            self.tolerate(Mistake::DifferentTypes, error)?;
        }
        Ok(from.bytes.min(to.bytes))
    }
}

/// Whether plain numbers would be read as different ones. Bytes and compound types stand in for
/// others in many working programs, so they pass.
fn garbles(to: Basic, from: Basic) -> bool {
    let kind = |basic: Basic| match basic.family {
        Family::Signed | Family::Unsigned if basic.size > 1 => Some((Family::Signed, basic.size)),
        Family::Real => Some((Family::Real, basic.size)),
        _ => None,
    };
    kind(to).zip(kind(from)).is_some_and(|(to, from)| to != from)
}
