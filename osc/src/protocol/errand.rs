//! What an origin asks of a target besides moving data.

use super::channel::Writer;
use super::command::{Command, Grant};
use super::inbound::{Fetch, outcome};
use super::keyring::{Keyring, Loan};
use super::transfer::RUNS_IN_PIECE;
use super::wire::{Action, OperationHeader, Status, answer_bytes};
use super::{Channel, Patience, Switchboard, Ticket};
use crate::control::Signal;
use crate::layout::{Run, Runs};
use ferry_ffi::{LockKind, Reach, Result, error};
use ferry_transport::verbs::Remote;
use std::iter::once;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use zerocopy::{FromBytes, IntoBytes};

/// The pauses between tries for a taken lock, which double up to a limit.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_micros(10))
    }
}

impl Backoff {
    pub fn pause<P: Patience>(&mut self) {
        let until = Instant::now() + self.0;
        P::until(|| Instant::now() >= until, || {});
        self.0 = (2 * self.0).min(Duration::from_micros(500));
    }
}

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
            if self.ask::<P, u8>(switchboard, &[header.as_bytes(), piece.as_bytes()].concat())? == 0
            {
                return Ok(false);
            }
        }
    }

    /// Sends an operation that fetches an answer, and waits for that.
    fn ask<P: Patience, T: FromBytes>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        question: &[u8],
    ) -> Result<T> {
        let (mut answer, bytes) = (T::new_zeroed(), size_of::<T>());
        let fetch =
            Fetch { bytes, destination: [Run::contiguous(&raw mut answer as usize, bytes)].into() };
        self.writer(switchboard).add::<P>(
            question.len(),
            answer_bytes::<T>(),
            Some(fetch),
            |operation| operation.copy_from_slice(question),
        );
        self.drain::<P>()?;
        Ok(answer)
    }

    /// Where the target's NIC has the window offsets `span`, if one key covers them and a queue pair
    /// leads there. Asks the target the first time. `keyring` and `rank` are this side's.
    #[inline]
    pub fn borrow<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        keyring: &Keyring,
        rank: usize,
        span: Range<usize>,
    ) -> Result<Option<Remote>> {
        let borrowed = self.borrowed.get_or_init(|| keyring.borrowed_from(self.link.id()));
        let (known, recalls) = {
            let borrowed = borrowed.lock();
            (borrowed.find(span.start), borrowed.recalls)
        };
        let loan = match known {
            Some(loan) => loan,
            None => {
                let loan = self.ask_for_key::<P>(
                    switchboard,
                    Command::Borrow { rank: rank as u32, offset: span.start },
                )?;
                let mut borrowed = borrowed.lock();
                if borrowed.recalls == recalls {
                    borrowed.keep(loan);
                }
                loan
            }
        };
        Ok(loan.locate(&span).filter(|_| self.has_queue_pair()))
    }

    /// The same for the target's lock, in a window whose locks NICs work.
    pub fn borrow_lock<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
    ) -> Result<Option<Remote>> {
        let loan = self
            .lock_loan
            .get_or_try_init(|| self.ask_for_key::<P>(switchboard, Command::BorrowLock))?;
        Ok(loan.locate(&(0..1)).filter(|_| self.has_queue_pair()))
    }

    fn ask_for_key<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        question: Command,
    ) -> Result<Loan> {
        let loan = self.ask::<P, _>(switchboard, question.encode().as_bytes())?;
        self.adopt_queue_pair();
        Ok(loan)
    }

    /// Returns once the target has forgotten the key to this side's region at `start`, or is lost.
    pub fn recall<P: Patience>(self: &Arc<Self>, switchboard: &Switchboard, start: usize) {
        if self.link.failure().is_none() {
            self.writer(switchboard).add_command::<P>(Command::Recall { start });
            self.drain::<P>().unwrap_or_else(|_| self.write_off());
        }
    }

    /// Returns with the target's lock held.
    pub fn lock<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        kind: LockKind,
    ) -> Result {
        let mut backoff = Backoff::default();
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
            backoff.pause::<P>();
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

    /// Ends an access epoch behind its operations, and returns what to wait for.
    ///
    /// The target's own wait sees to it that they are applied, so the origin needs an answer only
    /// for fetches, or if the target `may_refuse` an operation.
    pub fn complete<P: Patience>(
        self: &Arc<Self>,
        switchboard: &Switchboard,
        may_refuse: bool,
    ) -> Ticket {
        let mut writer = self.writer(switchboard);
        writer.add_command::<P>(Command::Signal(Signal::Completed));
        let needs_answer = may_refuse || self.link.failure().is_some();
        if !needs_answer {
            writer.send_unconfirmed::<P>();
        }
        drop(writer);
        self.send::<P>(if needs_answer { Reach::Target } else { Reach::Origin })
    }
}
