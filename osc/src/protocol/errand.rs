//! What an origin asks of a target besides moving data.

use super::channel::Writer;
use super::command::{Command, Grant};
use super::inbound::{Fetch, outcome};
use super::transfer::RUNS_IN_PIECE;
use super::wire::{Action, OperationHeader, Status, VERDICT};
use super::{Channel, Patience, Switchboard};
use crate::control::Signal;
use crate::layout::{Run, Runs};
use ferry_ffi::{LockKind, Result, error};
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

/// The pause between two tries for a taken lock doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_micros(500);

impl Writer<'_> {
    fn add_command<P: Patience>(&mut self, command: Command) {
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
            if self.ask::<P>(switchboard, &[header.as_bytes(), piece.as_bytes()].concat())? == 0 {
                return Ok(false);
            }
        }
    }

    /// Sends an operation that fetches one byte, and waits for that.
    fn ask<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        question: &[u8],
    ) -> Result<u8> {
        let mut verdict = 0_u8;
        let fetch =
            Fetch { bytes: 1, destination: [Run::contiguous(&raw mut verdict as usize, 1)].into() };
        self.writer(switchboard).add::<P>(question.len(), VERDICT, Some(fetch), |operation| {
            operation.copy_from_slice(question)
        });
        self.drain::<P>()?;
        Ok(verdict)
    }

    /// Returns with the target's lock held.
    pub fn lock<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        kind: LockKind,
    ) -> Result {
        let mut pause = Duration::from_micros(10);
        loop {
            let grant = self.ask::<P>(switchboard, Command::Lock(kind).encode().as_bytes())?;
            if grant == Grant::Granted as u8 {
                return Ok(());
            } else if grant != Grant::NotYet as u8 {
                return Err(error!(
                    Other,
                    "a rank on the host of rank {} has ended with a lock held", self.rank
                ));
            }
            let until = Instant::now() + pause;
            P::until(|| Instant::now() >= until, || {});
            pause = LONGEST_PAUSE.min(2 * pause);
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

    /// Ends an access epoch behind its operations, and returns the serial number to wait for.
    ///
    /// The target's own wait sees to it that they are applied, so the origin needs an answer only
    /// for fetches, or if the target `may_refuse` an operation.
    pub fn complete<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        may_refuse: bool,
    ) -> u64 {
        let mut writer = self.writer(switchboard);
        writer.add_command::<P>(Command::Signal(Signal::Completed));
        if may_refuse || self.link.failure().is_some() {
            drop(writer);
            return self.send::<P>();
        }
        writer.send_unconfirmed::<P>();
        self.last_fetch()
    }
}
