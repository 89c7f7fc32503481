//! What an origin asks of a target besides moving data.

use super::channel::Writer;
use super::command::{Command, GateReply, Grant};
use super::cut::RUNS_IN_PIECE;
use super::inbound::{Fetch, outcome};
use super::wire::{Action, Half, OperationHeader, Status, answer_bytes};
use super::{Channel, Direction, Patience, Switchboard, Ticket};
use crate::control::{GateAnswer, GateCommand, Signal};
use crate::layout::{Run, Runs};
use crate::locking::pause_after;
use ferry_ffi::{LockKind, Reach, Result, error};
use std::cell::Cell;
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, IntoBytes};

/// Waits before the next try for something that is taken.
pub fn pause<P: Patience>(waited: Duration) {
    let until = Instant::now() + pause_after(waited);
    P::glance();
    P::until(|| Instant::now() >= until, || {});
}

impl Writer<'_> {
    pub(super) fn add_command<P: Patience>(&mut self, command: Command) {
        let header = command.encode();
        self.add::<P>(size_of_val(&header), 0, None, |operation| {
            operation.copy_from_slice(header.as_bytes())
        });
    }
}

impl Channel {
    /// Asks the target whether `bytes` in `runs`, which lie within `span`, are all attached.
    pub fn check_range<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        span: Range<usize>,
        runs: impl Runs,
        bytes: usize,
    ) -> Result {
        let start = runs.clone().next().map_or(span.start, |run| run.start);
        let covered = self
            .probe::<P>(switchboard, once(Run::contiguous(span.start, span.len())))?
            || self.probe::<P>(switchboard, runs)?;
        outcome(if covered { Status::Done } else { Status::OutOfRange }, self.rank, start, bytes)
    }

    fn probe<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        mut runs: impl Runs,
    ) -> Result<bool> {
        loop {
            let piece: Vec<Run> = runs.by_ref().take(RUNS_IN_PIECE).collect();
            if piece.is_empty() {
                return Ok(true);
            }
            let header = OperationHeader {
                action: Action::Probe.encode(),
                runs: piece.len() as u8,
                bytes: 0,
                offset: 0,
            };
            if self.ask::<P, u8>(switchboard, &[header.as_bytes(), piece.as_bytes()].concat())? == 0
            {
                return Ok(false);
            }
        }
    }

    /// Sends an operation that fetches an answer, and waits for that.
    pub(super) fn ask<P: Patience, T: FromBytes>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        question: &[u8],
    ) -> Result<T> {
        let (mut answer, _reserved) = (T::new_zeroed(), self.reserve(question.len())?);
        // SAFETY: the wait outlasts the fetch, also if it fails.
        unsafe { self.begin_asking::<P, T>(switchboard, question, &raw mut answer) };
        self.drain::<P>()?;
        Ok(answer)
    }

    /// # Safety
    /// `answer` must stay writable until [`Self::drain`] has returned.
    unsafe fn begin_asking<P: Patience, T: FromBytes>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        question: &[u8],
        answer: *mut T,
    ) {
        let bytes = size_of::<T>();
        let fetch = Fetch { bytes, destination: [Run::contiguous(answer as usize, bytes)].into() };
        self.writer(switchboard).add::<P>(
            question.len(),
            answer_bytes::<T>(),
            Some(fetch),
            |operation| operation.copy_from_slice(question),
        );
    }

    /// Sends a command to the gates of the channels' targets, side by side. A target that is still
    /// creating the window gives no answer.
    pub fn command_gates<P: Patience>(
        channels: &[&Arc<Self>],
        switchboard: &Switchboard,
        command: GateCommand,
    ) -> Vec<Result<Option<GateAnswer>>> {
        let question = Command::Gate(command).encode();
        let replies = vec![Cell::new(GateReply::default()); channels.len()];
        for (channel, reply) in channels.iter().zip(&replies) {
            // SAFETY: every channel is drained below.
            unsafe {
                channel.begin_asking::<P, _>(switchboard, question.as_bytes(), reply.as_ptr())
            };
            channel.send::<P>(Reach::Origin);
        }
        let answers = channels.iter().zip(&replies);
        answers
            .map(|(channel, reply)| channel.drain::<P>().map(|()| reply.get().answer()))
            .collect()
    }

    /// Returns with the target's lock held. Tells `on_wait` now and then how long it has waited.
    pub fn lock<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        kind: LockKind,
        mut on_wait: impl FnMut(Duration),
    ) -> Result {
        let mut refused_at = None;
        loop {
            let grant = self.ask::<P, u8>(switchboard, Command::Lock(kind).encode().as_bytes())?;
            if grant == Grant::Granted as u8 {
                return Ok(());
            } else if grant != Grant::NotYet as u8 {
                return Err(error!(
                    Other,
                    "a rank on the host of rank {} has ended with a lock held", self.rank
                ));
            }
            let waited = refused_at.get_or_insert_with(Instant::now).elapsed();
            on_wait(waited);
            pause::<P>(waited);
        }
    }

    /// Has the lock released behind the operations so far, in the same request if they fit.
    pub fn unlock<P: Patience>(self: &Arc<Self>, switchboard: &Switchboard) {
        self.writer(switchboard).add_command::<P>(Command::Unlock);
    }

    /// Sends a signal at once, ahead of what is batched.
    pub fn signal<P: Patience>(&self, signal: Signal) {
        let header = Command::Signal(signal).encode();
        let fill = |operation: &mut [u8]| operation.copy_from_slice(header.as_bytes());
        P::until(|| self.try_call(size_of_val(&header), None, fill), || self.link.nudge());
    }

    /// Nothing depends on this message, so it is dropped if there is no room.
    pub fn offer_half(&self, direction: Direction, half: &Half) {
        let header = Command::CopyHalf(direction).encode();
        self.try_call(size_of_val(&header) + size_of_val(half), None, |operation| {
            let (head, rest) = operation.split_at_mut(size_of_val(&header));
            head.copy_from_slice(header.as_bytes());
            rest.copy_from_slice(half.as_bytes());
        });
    }

    /// Adds a signal behind the operations so far.
    pub fn signal_behind<P: Patience>(self: &Arc<Self>, switchboard: &Switchboard, signal: Signal) {
        self.writer(switchboard).add_command::<P>(Command::Signal(signal));
    }

    /// Ends an access epoch behind its operations, and returns what to wait for.
    ///
    /// The target's own wait sees to it that they are applied, so the origin needs an answer only
    /// for fetches, or if the caller `needs_answer`.
    pub fn complete<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        needs_answer: bool,
    ) -> Ticket {
        let mut writer = self.writer(switchboard);
        writer.add_command::<P>(Command::Signal(Signal::Completed));
        let needs_answer = needs_answer || self.link.failure().is_some();
        if !needs_answer {
            writer.send_unconfirmed::<P>();
        }
        drop(writer);
        self.send::<P>(if needs_answer { Reach::Target } else { Reach::Origin })
    }
}
