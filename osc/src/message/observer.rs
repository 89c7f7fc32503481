//! Messages that only watch a window: the notes of a tool, and the questions of a rank
//! that has waited for long.

use crate::memory::layout::EncodedRuns;
use ferry_ffi::{InsideMpi, WinRef};
use ferry_transport::api::ProcessId;
use serde::{Deserialize, Serialize};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Any thread may call the methods that take no `InsideMpi`, so those neither wait nor call MPI.
#[derive(Default)]
pub struct Observers {
    pub listener: OnceLock<Arc<dyn Listener>>,
    /// How many notes it has been given. Relaxed: the listener's own lock orders what the count announces.
    pub served: AtomicU64,
    pub inspector: OnceLock<Inspector>,
    /// Open MPI's window, for its name. Only the window's own calls may read that.
    pub win: OnceLock<WinRef>,
}

/// A wait that lasts so long says whom it is for.
pub const LONG_WAIT: Duration = Duration::from_secs(10);

pub fn name_ranks(ranks: &[usize]) -> String {
    const MOST: usize = 8;
    let named =
        Vec::from_iter(ranks.iter().take(MOST).map(|rank| format!("rank {rank}"))).join(", ");
    match ranks.len() {
        0 => "a rank that this one has not found".into(),
        1..=MOST => named,
        count => format!("{named} and {} more", count - MOST),
    }
}

/// Tells how this rank stands towards another.
pub type Inspector = Box<dyn Fn(usize) -> RankStatus + Send + Sync>;

/// Packs those offsets of this rank's window, as a get would. Returns false if that would fail.
pub type ReadWindow<'a> = &'a dyn Fn(EncodedRuns, &mut [u8]) -> bool;

pub const ANSWER_BYTES: usize = 1024;

pub trait Listener: Send + Sync {
    fn on_note(&self, note: &[u8], read: ReadWindow);

    /// Returns at most [`ANSWER_BYTES`].
    fn on_question(&self, question: &[u8]) -> Vec<u8>;

    /// Called now and then while this rank waits for a lock, a post, a complete or a fence.
    fn on_wait(&self, mpi: InsideMpi);
}

/// A process, and its rank by the launcher.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub process: ProcessId,
    pub world_rank: u64,
}

/// The answer to `Command::Inspect`, of a rank that gives one.
#[derive(Serialize, Deserialize)]
pub struct RankStatus {
    pub barriers: u32,
    pub holds_shared: bool,
    pub holds_exclusive: bool,
    /// Whether a post of the rank in question still awaits this one's `MPI_Win_complete`.
    pub owes_complete: bool,
    pub holds_any_exclusive: bool,
    /// This rank's process, then the one that it waits for, and so on.
    pub chain: Vec<Waiter>,
}

/// As much as its answer has room for.
pub const LONGEST_CHAIN: usize = 16;
