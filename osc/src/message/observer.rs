//! Messages that only watch a window: the notes of the race checker, and the questions of a rank
//! that has waited for long.

use super::command::Command;
use super::wire::{RequestHeader, WindowId, padded, split_off};
use crate::memory::layout::EncodedRuns;
use ferry_ffi::InsideMpi;
use ferry_transport::api::{Full, Link, ProcessId};
use std::io::Write;
use std::sync::{Arc, OnceLock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Any thread may call the methods that take no `InsideMpi`, so those neither wait nor call MPI.
#[derive(Default)]
pub struct Observers {
    pub listener: OnceLock<Arc<dyn Listener>>,
    pub inspector: OnceLock<Box<dyn Inspector>>,
}

/// Packs those offsets of this rank's window, as a get would. Returns false if that would fail.
pub type ReadWindow<'a> = &'a dyn Fn(EncodedRuns, &mut [u8]) -> bool;

pub trait Listener: Send + Sync {
    fn on_note(&self, note: &[u8], read: ReadWindow);

    /// Called now and then while this rank waits for a lock, a post, a complete or a fence.
    fn on_wait(&self, mpi: InsideMpi);
}

pub trait Inspector: Send + Sync {
    /// How this rank stands towards `rank`.
    fn status(&self, rank: usize) -> RankStatus;

    /// The name that the program has given to the window.
    fn window_name(&self, mpi: InsideMpi) -> String;
}

/// A process, and its rank by the launcher.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Waiter {
    pub process: ProcessId,
    pub world_rank: u64,
}

/// The answer to [`Command::Inspect`]. Zeros claim nothing.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RankStatus {
    pub barriers: u32,
    pub holds_shared: u8,
    pub holds_exclusive: u8,
    /// Whether a post of the rank in question still awaits this one's `MPI_Win_complete`.
    pub owes_complete: u8,
    pub holds_any_exclusive: u8,
    pub chain_length: usize,
    /// This rank's process, then the one that it waits for, and so on.
    pub chain: [Waiter; 16],
}

impl RankStatus {
    pub fn chain(&self) -> &[Waiter] {
        self.chain.get(..self.chain_length).unwrap_or_default()
    }
}

/// The longest note.
pub const NOTE_BYTES: usize = 4096;

/// A note gets no reply. It is served before whatever this process sends on the link later.
pub fn try_send_note(link: &dyn Link, window: WindowId, parts: [&[u8]; 2]) -> Result<(), Full> {
    let bytes = parts[0].len() + parts[1].len();
    let header = RequestHeader { window, origin: 0 };
    let command = Command::Note { bytes: bytes as u32 }.encode();
    let all = [header.as_bytes(), command.as_bytes(), parts[0], parts[1], &[0; 7]];
    let length = size_of_val(&header) + size_of_val(&command) + padded(bytes);
    let _reserved = link.reserve(length).map_err(|_| Full)?;
    let mut fill = |mut room: &mut [u8]| all.iter().for_each(|part| _ = room.write(part));
    link.try_call(length, 0, &mut fill, None)
}

impl Observers {
    /// Splits the note off `rest`.
    pub(super) fn take_note(&self, bytes: usize, rest: &mut &[u8], read: ReadWindow) -> Option<()> {
        let note = &split_off(rest, padded(bytes))?[..bytes];
        self.listener.get().inspect(|listener| listener.on_note(note, read));
        Some(())
    }

    pub(super) fn status(&self, rank: usize) -> RankStatus {
        self.inspector.get().map(|inspector| inspector.status(rank)).unwrap_or_default()
    }
}
