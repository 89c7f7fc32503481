//! Order by point-to-point messages.
//!
//! The program's messages stay as they are. Before each goes a stamp, on a communicator of ferry's own: what
//! the sender's clock has gained since its last stamp to that rank, with the message's communicator and tag.
//! Messages with the same of those arrive in order, so the receiver can tell which stamp is whose.

use super::communicators::Communicator;
use crate::clock::{self, Entry};
use crate::windows;
use ferry_ffi::InsideMpi;
use ferry_ffi::two_sided::{ANY_SOURCE, ANY_TAG, CommHandle, Status, Transfer};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Every transport sends so many at once, without waiting for the receiver.
const ENTRIES_IN_MESSAGE: usize = 120;
/// A stamp that has not come by then never will: its sender calls MPI in a way that ferry cannot see.
const PATIENCE: Duration = Duration::from_secs(1);
/// The label of a long stamp's first parts.
const UNFINISHED: Label = [0, u64::MAX];

/// The communicator's number, and the tag.
type Label = [u64; 2];

/// As the program has given it.
#[derive(Clone)]
pub struct Envelope {
    pub communicator: Arc<Communicator>,
    pub rank: i32,
    pub tag: i32,
}

struct Stamps {
    comm: CommHandle,
    /// Of the clock, at the last stamp to each rank.
    versions: FxHashMap<u32, u64>,
    sending: VecDeque<Transfer>,
    /// From each rank, until their messages are received.
    arrived: FxHashMap<u32, VecDeque<(Label, Vec<Entry>)>>,
    /// The receives that are not complete, in the order in which they match.
    posted: BTreeMap<u64, Envelope>,
    receives: u64,
    /// Whether stamps can no longer be matched, so that a message counts for all like it that have come.
    is_inexact: bool,
    patience: Duration,
}

static STAMPS: Mutex<Option<Stamps>> = Mutex::new(None);

pub fn start(comm: CommHandle) {
    let (versions, sending, arrived, posted, receives, is_inexact) = Default::default();
    let patience = PATIENCE;
    *STAMPS.lock() =
        Some(Stamps { comm, versions, sending, arrived, posted, receives, is_inexact, patience });
}

pub fn stop() {
    *STAMPS.lock() = None;
}

fn with_stamps<T>(work: impl FnOnce(&mut Stamps) -> T) -> Option<T> {
    STAMPS.lock().as_mut().map(work)
}

impl Envelope {
    fn label(&self, tag: i32) -> Label {
        [self.communicator.number, tag as u64]
    }

    /// `call` is about to send the message.
    pub fn send(&self, mpi: InsideMpi, call: &'static str) {
        let Some(to) = self.communicator.world_rank(self.rank).filter(|_| self.tag >= 0) else {
            return;
        };
        windows::before_telling(mpi, call, |rank| rank == to);
        with_stamps(|stamps| {
            (to != clock::own_rank()).then(|| stamps.send(to, self.label(self.tag)))
        });
    }

    /// Returns the receive's number.
    pub fn post(&self) -> u64 {
        let post = |stamps: &mut Stamps| {
            stamps.receives += 1;
            stamps.posted.insert(stamps.receives, self.clone());
            stamps.receives
        };
        with_stamps(post).unwrap_or(0)
    }

    /// The receive of that number has got a message. A call that blocks has none.
    pub fn receive(&self, mpi: InsideMpi, number: Option<u64>, status: &Status) {
        self.hear(mpi, number, status, true);
    }

    /// A message is there, and is left for a later receive.
    pub fn probe(&self, mpi: InsideMpi, status: &Status) {
        self.hear(mpi, None, status, false);
    }

    fn hear(&self, mpi: InsideMpi, number: Option<u64>, status: &Status, is_taken: bool) {
        let find = |stamps: &mut Stamps| {
            number.and_then(|number| stamps.posted.remove(&number));
            let from = self.communicator.world_rank(status.source);
            let Some(from) = from.filter(|&it| it != clock::own_rank() && status.cancelled == 0)
            else {
                return Some(Vec::new());
            };
            // The order in which threads' calls have matched is not known.
            stamps.is_inexact |= mpi.is_multithreaded();
            let earlier = stamps.earlier_matches(self, number.unwrap_or(u64::MAX), status);
            stamps.take(from, self.label(status.tag), earlier, is_taken)
        };
        if let Some(entries) = with_stamps(find) {
            windows::learn(mpi, entries);
        }
    }
}

/// A receive has failed or been freed, and may have taken a message.
pub fn lose_track(number: Option<u64>) {
    with_stamps(|stamps| {
        number.and_then(|number| stamps.posted.remove(&number));
        stamps.is_inexact = true;
    });
}

impl Stamps {
    fn send(&mut self, to: u32, label: Label) {
        while self.sending.front_mut().is_some_and(Transfer::is_complete) {
            self.sending.pop_front();
        }
        let mut entries = clock::changes_since(self.versions.entry(to).or_default());
        entries.push((clock::own_rank(), clock::now()));
        let mut parts = entries.chunks(ENTRIES_IN_MESSAGE);
        while let Some(part) = parts.next() {
            let label = if parts.len() == 0 { label } else { UNFINISHED };
            let words = part.iter().flat_map(|&(place, value)| [place.into(), value]);
            self.sending.extend(self.comm.send(label.into_iter().chain(words).collect(), to));
        }
    }

    /// How many earlier receives must have taken messages like this one, and how many may have.
    fn earlier_matches(&self, like: &Envelope, number: u64, status: &Status) -> [usize; 2] {
        let mut counts = [0, 0];
        for Envelope { communicator, rank, tag } in self.posted.range(..number).map(|it| it.1) {
            if communicator.number == like.communicator.number
                && [status.source, ANY_SOURCE].contains(rank)
                && [status.tag, ANY_TAG].contains(tag)
            {
                counts[0] += usize::from((*rank, *tag) == (status.source, status.tag));
                counts[1] += 1;
            }
        }
        counts
    }

    /// The entries of the stamps up to this message's, or a later one's. `None` if it has no stamp.
    fn take(
        &mut self,
        from: u32,
        label: Label,
        [certain, possible]: [usize; 2],
        is_taken: bool,
    ) -> Option<Vec<Entry>> {
        let (arrived, since) = (self.arrived.entry(from).or_default(), Instant::now());
        let wanted = if self.is_inexact { usize::MAX } else { possible + 1 };
        // A cancelled receive has taken nothing, and other threads take stamps too.
        let needed = if self.is_inexact { 1 } else { certain + 1 };
        let places = arrived.iter().enumerate().filter(|(_, it)| it.0 == label).map(|it| it.0);
        let mut places = Vec::from_iter(places.take(wanted));
        while places.len() < wanted {
            if let Some(words) = self.comm.try_receive(from) {
                let (theirs, entries) = words.split_first_chunk()?;
                let entries = entries.chunks_exact(2).map(|it| (it[0] as u32, it[1]));
                places.extend((*theirs == label).then_some(arrived.len()));
                arrived.push_back((*theirs, entries.collect()));
            } else if places.len() >= needed {
                break;
            } else if since.elapsed() >= self.patience {
                (self.patience, self.is_inexact) = (Duration::ZERO, true);
                return None;
            }
        }
        let stamps = arrived.range_mut(..=*places.last()?);
        let entries = stamps.flat_map(|(_, entries)| take(entries)).collect();
        is_taken.then(|| arrived.remove(places[0]));
        while arrived.front().is_some_and(|it| it.0 == UNFINISHED && it.1.is_empty()) {
            arrived.pop_front();
        }
        Some(entries)
    }
}
