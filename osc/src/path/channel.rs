//! An [`Origin`], with the waiting that it leaves to its caller.

use crate::memory::Op;
use crate::memory::layout::{RunEncoder, Runs};
use crate::message::{
    Command, Entry, KeyGrant, Origin, RUNS_IN_PIECE, RemoteKeyCache, Ticket, Writer,
};
use crate::runtime::wait;
use ferry_ffi::{FlushScope, InsideMpi, Result};
use ferry_transport::api::Full;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Instant;
use zerocopy::FromBytes;

#[derive(Clone, Copy)]
pub struct Channel<'a> {
    pub mpi: InsideMpi<'a>,
    pub origin: &'a Arc<Origin>,
}

impl<'a> Channel<'a> {
    #[inline(always)]
    pub fn writer(self) -> Writer<'a> {
        self.origin.writer(self.mpi)
    }

    /// Repeats `attempt` until it finds room.
    #[inline(always)]
    pub fn retry<T>(self, mut attempt: impl FnMut() -> Result<T, Full>) -> T {
        wait::until(
            self.mpi,
            #[inline(always)]
            || attempt().ok(),
            || self.origin.link.wake(),
        )
    }

    /// Adds an entry behind the operations so far. It may stay in the batch until a flush.
    #[inline(never)]
    fn add(self, mut writer: Writer, mut entry: Entry) -> Result {
        let _reserved = writer.reserve(entry.bytes())?;
        self.retry(|| writer.try_add(&mut entry));
        Ok(())
    }

    /// # Safety
    /// As for [`Entry::dense`].
    #[inline(always)]
    pub unsafe fn add_dense(self, op: &Op<usize>) -> Result {
        let mut writer = self.writer();
        writer.note_span(&op.span);
        // SAFETY: passed on.
        unsafe {
            if writer.try_batch(Entry::dense(op)) {
                Ok(())
            } else {
                self.add(writer, Entry::dense(op))
            }
        }
    }

    /// The same for a command that fetches nothing and must not fail.
    pub fn add_command(self, writer: &mut Writer, command: Command) {
        let mut entry = Entry::command(command, None);
        self.retry(|| writer.try_add(&mut entry));
    }

    /// The same for a note. It waits for memory, since a lost note could raise a false alarm.
    pub fn add_note(self, parts: [&[u8]; 2]) {
        self.retry(|| self.add(self.writer(), Entry::note(parts)).map_err(|_| Full));
    }

    /// Sends a command at once, ahead of what is batched.
    pub fn send_now(self, command: Command) {
        self.retry(|| self.origin.try_send_now(command));
    }

    /// Sends what is batched, and returns what completes all operations so far, as far as `scope`.
    pub fn send(self, scope: FlushScope) -> Ticket {
        self.retry(|| self.origin.try_flush(self.mpi, scope))
    }

    /// Fails if the target is lost first. No buffer is touched after that.
    pub(super) fn wait(self, ticket: Ticket) -> Result {
        wait::until(self.mpi, || self.origin.poll(ticket), || self.origin.link.wake())
    }

    /// Waits until every operation so far has been applied. Their errors stay for [`Self::finish`].
    pub fn drain(self) -> Result {
        self.wait(self.send(FlushScope::Target))
    }

    /// Waits for the ticket, and reports the first error that has not been reported.
    pub fn finish(self, ticket: Ticket) -> Result {
        self.wait(ticket)?;
        let outcome = self.origin.take_outcome(ticket);
        if let Some(keys) = self.origin.keys.get() {
            self.fetch_pending_key(keys);
        }
        outcome
    }

    /// Once the first operations are complete, later ones must not need the target's processor. If
    /// the target is lost, those report it.
    #[inline(never)]
    fn fetch_pending_key(self, keys: &Mutex<RemoteKeyCache>) {
        let (pending, revocations) = {
            let mut cache = keys.lock();
            (cache.pending.take(), cache.revocations)
        };
        if let Some(Ok(grant)) = pending.map(|question| self.ask_for_key(question)) {
            keys.lock().keep(grant, revocations);
        }
    }

    /// Asks until the target has registered the memory.
    pub(super) fn ask_for_key(self, question: Command) -> Result<KeyGrant> {
        let began = Instant::now();
        loop {
            let grant: KeyGrant = self.ask(question, None)?;
            self.origin.open_rma();
            if !grant.is_pending() {
                return Ok(grant);
            }
            wait::pause(self.mpi, began.elapsed());
        }
    }

    /// Sends and finishes all operations so far, and completes their requests.
    #[inline(never)]
    pub fn flush(self, scope: FlushScope) -> Result {
        let outcome = self.finish(self.send(scope));
        self.origin.backlog.complete_requests(self.mpi);
        outcome
    }

    /// For a call that has failed, and is the last to report the operations on a lost target.
    pub fn discard_if_lost(self) {
        self.origin.discard_if_lost(self.mpi);
    }

    /// Sends a command that fetches an answer, and waits for that.
    pub fn ask<T: FromBytes>(self, command: Command, runs: Option<&RunEncoder>) -> Result<T> {
        let mut answer = T::new_zeroed();
        // SAFETY: the wait outlasts the fetch, also if it fails.
        self.add(self.writer(), unsafe {
            Entry::command(command, runs).fetching(&raw mut answer)
        })?;
        self.drain().map(|()| answer)
    }

    /// The same for several targets, side by side.
    pub fn ask_all<T: FromBytes>(channels: &[Self], command: Command) -> Vec<Result<T>> {
        let mut answers: Vec<T> = channels.iter().map(|_| T::new_zeroed()).collect();
        for (channel, answer) in channels.iter().zip(&mut answers) {
            // SAFETY: every channel is drained below, before the answers move.
            let mut entry = unsafe { Entry::command(command, None).fetching(answer) };
            let mut writer = channel.writer();
            channel.retry(|| writer.try_add(&mut entry));
            drop(writer);
            channel.send(FlushScope::Origin);
        }
        let outcomes: Vec<_> = channels.iter().map(|channel| channel.drain()).collect();
        outcomes
            .into_iter()
            .zip(answers)
            .map(|(outcome, answer)| outcome.map(|()| answer))
            .collect()
    }

    /// Asks the target whether it has all those offsets.
    pub fn is_in_range(self, mut runs: impl Runs) -> Result<bool> {
        loop {
            let piece: RunEncoder = runs.by_ref().take(RUNS_IN_PIECE).collect();
            let is_done = piece.as_bytes().is_empty();
            if is_done || self.ask::<u8>(Command::CheckRange, Some(&piece))? == 0 {
                return Ok(is_done);
            }
        }
    }
}
