//! Checks the target of an operation, and finds the way to it.

use super::Window;
use super::lenient::Mistake;
use super::member::{Member, Route};
use crate::control::{Control, Stripes};
use crate::layout::{Layout, Run};
use crate::protocol::{Action, Channel, Transfer};
use crate::runtime::Progress;
use ferry_ffi::{Buffer, Error, Flavor, Result, Target, error};
use ferry_transport::Link;
use std::ops::Range;
use std::sync::Arc;

/// Some bytes that lie together, in range and inside an open epoch.
pub struct Dense<'a> {
    pub member: &'a Member,
    pub offset: usize,
    pub bytes: usize,
}

impl Dense<'_> {
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.member.base + self.offset
    }

    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }
}

/// Any target that has passed the checks that the origin can make.
pub struct Access<'a> {
    pub rank: usize,
    pub member: &'a Member,
    pub layout: Layout<'a>,
    /// The window offset that the displacement names.
    pub offset: usize,
    /// Encloses the offsets of its bytes.
    pub span: Range<usize>,
    /// Whether an accumulate must keep elements of several types whole.
    pub is_mixed: bool,
}

impl Access<'_> {
    /// For a route that is not [`Route::Messages`].
    #[inline]
    pub fn stripes(&self) -> &Stripes {
        self.member.control.as_ref().expect("the rank is mapped").stripes()
    }
}

/// The address of a buffer's first byte, if it is laid out exactly as the target is.
#[inline(always)]
pub fn alike(buffer: Buffer, target: Target) -> Option<usize> {
    (buffer.datatype == target.datatype && buffer.count == target.count)
        .then(|| buffer.address.wrapping_add_signed(target.datatype.true_bounds().0))
}

impl Window {
    /// A target that takes one short message, if its type is dense and it passes every check.
    #[inline(always)]
    pub(super) fn short_remote(&self, target: Target) -> Option<Dense<'_>> {
        let dense = self.dense(target, |member| member.size)?;
        (dense.member.route == Route::Messages && dense.bytes <= Channel::SHORT).then_some(dense)
    }

    /// [`Self::in_range`], for the bytes of a dense type.
    #[inline(always)]
    pub(super) fn dense(
        &self,
        target: Target,
        size: impl Fn(&Member) -> usize,
    ) -> Option<Dense<'_>> {
        let datatype = Some(target.datatype).filter(|datatype| datatype.is_dense())?;
        let bytes = datatype.size().checked_mul(target.count.try_into().ok()?)?;
        self.in_range(target, datatype.true_bounds().0, bytes, size)
    }

    /// Checks the rank, the epoch, and that there are `bytes`, from `first` past the displacement,
    /// within the member's `size`.
    #[inline(always)]
    pub(super) fn in_range(
        &self,
        target: Target,
        first: isize,
        bytes: usize,
        size: impl Fn(&Member) -> usize,
    ) -> Option<Dense<'_>> {
        let member = self
            .members
            .get(target.rank as usize)
            .filter(|member| self.epochs.is_open(&member.claim))?;
        let offset =
            target.displacement.checked_mul(member.unit as isize)?.checked_add(first)? as usize;
        (offset < size(member) && bytes.wrapping_sub(1) < size(member) - offset).then_some(Dense {
            member,
            offset,
            bytes,
        })
    }

    /// Checks the rank and the epoch, and the target's count and type.
    #[inline]
    pub(super) fn admit<'a>(&self, target: Target<'a>) -> Result<Layout<'a>> {
        let admitted = self.epochs.admit(&self.member(target.rank)?.claim, target.rank);
        admitted.or_else(|error| self.tolerate(Mistake::AccessOutsideEpoch, error))?;
        Layout::new(target.count, target.datatype, "target")
    }

    /// Checks the range of an admitted target that has some bytes, as far as this rank knows it.
    #[inline]
    pub(super) fn access<'a>(&'a self, target: Target, layout: Layout<'a>) -> Result<Access<'a>> {
        let (rank, member) = (target.rank as usize, &self.members[target.rank as usize]);
        let locate = || {
            let offset = target.displacement.checked_mul(member.unit as isize)? as usize;
            let span = match member.route {
                Route::OwnAttached => {
                    let attached = self.local.exposure.bounds.view();
                    enclose(layout, offset, |run| attached.covers(run))?
                }
                _ => enclose(layout, offset, |run| {
                    run.span().is_some_and(|span| span.end <= member.size)
                })?,
            };
            Some(Access { rank, member, layout, offset, span, is_mixed: false })
        };
        locate().ok_or_else(|| self.out_of_range(target, layout.bytes))
    }

    #[cold]
    fn out_of_range(&self, Target { rank, displacement, .. }: Target, bytes: usize) -> Error {
        let Member { size, unit, .. } = self.members[rank as usize];
        let bounds = match self.flavor {
            Flavor::Dynamic => {
                format!("({displacement:#x}) is outside the memory that rank {rank} has attached")
            }
            _ => format!("(unit {unit}) is outside the {size} bytes of rank {rank}"),
        };
        error!(RmaRange, "an access of {bytes} bytes at displacement {displacement} {bounds}")
    }

    /// The channel to a rank whose route is [`Route::Messages`].
    #[inline(always)]
    pub(super) fn channel(&self, rank: usize) -> &Arc<Channel> {
        let open = || {
            self.open_channel(rank, self.team.link(rank).expect("a rank reaches itself directly"))
        };
        self.members[rank].channel.get_or_init(open)
    }

    pub(super) fn open_channel(&self, rank: usize, link: Link) -> Arc<Channel> {
        let (exposure, stand_in) = (self.members[rank].exposure, self.stand_in(rank, &link));
        let make = |key| Channel::new(key, self.local.key, rank, link, exposure, stand_in);
        self.local.switchboard().open(make)
    }

    /// Has the target of a dynamic window confirm the range, before anything is written.
    pub(super) fn confirm_range(&self, access: &Access) -> Result {
        let is_known = |control: Control| control.known_region().holds(&access.span);
        if self.flavor != Flavor::Dynamic || access.member.control.is_some_and(is_known) {
            return Ok(());
        }
        let (runs, bytes) = (access.layout.runs(access.offset), access.layout.bytes);
        self.channel(access.rank).check_range::<Progress>(
            self.local.switchboard(),
            access.span.clone(),
            runs,
            bytes,
        )
    }

    /// Sends an operation on the first `bytes` of the target. A buffer is an address and a layout.
    ///
    /// # Safety
    /// The buffers that `action` uses must hold `bytes`, and be valid as MPI requires.
    #[inline]
    pub(super) unsafe fn send(
        &self,
        access: &Access,
        action: Action,
        bytes: usize,
        origin: (usize, Layout),
        result: (usize, Layout),
    ) -> Result {
        let (target, origin, result) = (
            access.layout.cursor(access.offset),
            origin.1.cursor(origin.0),
            result.1.cursor(result.0),
        );
        self.count(access.member, None, action.kind(), bytes);
        let record = access.is_mixed.then(|| access.layout.datatype.size());
        let transfer = Transfer { action, bytes, record, target, origin, result };
        if self.flavor == Flavor::Dynamic && !transfer.is_one_piece(self.channel(access.rank)) {
            self.confirm_range(access)?;
        }
        // SAFETY: passed on.
        unsafe { transfer.issue::<Progress>(self.channel(access.rank), self.local.switchboard()) }
    }

    /// Sends an operation whose bytes lie together on every side.
    ///
    /// # Safety
    /// As for [`Self::send`].
    #[inline(always)]
    pub(super) unsafe fn send_short(
        &self,
        rank: usize,
        remote: &Dense,
        action: Action,
        origin: usize,
        result: usize,
    ) -> Result {
        self.count(remote.member, None, action.kind(), remote.bytes);
        let (channel, switchboard) = (self.channel(rank), self.local.switchboard());
        // SAFETY: passed on.
        unsafe {
            channel.issue_short::<Progress>(switchboard, action, remote.span(), origin, result)
        }
    }
}

/// The span of a layout at `offset`, if all its bytes are `covered`. Its gaps need not be.
#[inline]
fn enclose(layout: Layout, offset: usize, covered: impl Fn(Run) -> bool) -> Option<Range<usize>> {
    layout.span(offset).filter(|span| covered(Run::contiguous(span.start, span.len()))).or_else(
        || {
            let mut spans = layout.runs(offset).map(|run| run.span().filter(|_| covered(run)));
            let first = spans.next()??;
            spans.try_fold(first, |all, span| {
                span.map(|span| all.start.min(span.start)..all.end.max(span.end))
            })
        },
    )
}
