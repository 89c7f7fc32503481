//! The messages that carry clocks, on a communicator of ferry's own.
//!
//! A stamp has what its sender's clock has gained since its last stamp to that rank. So whoever takes one
//! takes the entries of all before it too.

use crate::clock::{self, Entry};
use ferry_ffi::two_sided::{CommHandle, Transfer};
use ferry_osc::tool::job::Topic;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Every transport sends so many at once, without waiting for the receiver.
const ENTRIES_IN_STAMP: usize = 120;

/// What a stamp goes with.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Label {
    Message {
        communicator: u64,
        tag: i32,
    },
    /// The synchronous message with that number has been received.
    Receipt(u64),
    /// It has the first entries of a later stamp.
    Part,
}

#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub label: Label,
    /// The number that a receipt is to have, if the sender waits for one.
    pub receipt: Option<u64>,
    pub entries: Vec<Entry>,
}

/// Ranks are those of `MPI_COMM_WORLD`.
pub struct Stamps {
    comm: CommHandle,
    tag: i32,
    /// Of the clock, at the last stamp to each rank.
    versions: FxHashMap<u32, u64>,
    sending: VecDeque<Transfer<u8>>,
    /// From each rank, until they are removed.
    arrived: FxHashMap<u32, VecDeque<Stamp>>,
}

impl Stamps {
    pub fn new(comm: CommHandle) -> Self {
        let (versions, sending, arrived) = Default::default();
        Self { comm, tag: Topic::Job.tag("stamps"), versions, sending, arrived }
    }

    pub fn send(&mut self, to: u32, label: Label, receipt: Option<u64>) {
        while self.sending.front_mut().is_some_and(Transfer::is_complete) {
            self.sending.pop_front();
        }
        let mut entries = clock::changes_since(self.versions.entry(to).or_default());
        entries.push((clock::own_rank(), clock::now()));
        let mut parts = entries.chunks(ENTRIES_IN_STAMP);
        while let Some(part) = parts.next() {
            let label = if parts.len() == 0 { label } else { Label::Part };
            let stamp = Stamp { label, receipt, entries: part.into() };
            let bytes = postcard::to_allocvec(&stamp).unwrap_or_default();
            self.sending.extend(self.comm.start_sending_bytes(bytes, to, self.tag));
        }
    }

    /// The places of the first stamps with that label: at most `wanted`, and at least `needed`. `None` if
    /// those do not come in time.
    pub fn find(
        &mut self,
        from: u32,
        label: Label,
        [needed, wanted]: [usize; 2],
        patience: Duration,
    ) -> Option<Vec<usize>> {
        let (arrived, since) = (self.arrived.entry(from).or_default(), Instant::now());
        let places = (0..arrived.len()).filter(|&it| arrived[it].label == label);
        let mut places = Vec::from_iter(places.take(wanted));
        while places.len() < wanted {
            if let Some(bytes) = self.comm.try_receive_bytes(from, self.tag) {
                let stamp: Stamp = postcard::from_bytes(&bytes).ok()?;
                if stamp.label == label {
                    places.push(arrived.len());
                }
                arrived.push_back(stamp);
            } else if places.len() >= needed {
                break;
            } else if since.elapsed() >= patience {
                return None;
            }
        }
        Some(places)
    }

    /// Takes the entries of the stamps up to that place, or up to the last.
    pub fn take_entries(&mut self, from: u32, last: usize) -> Vec<Entry> {
        let stamps = self.arrived.entry(from).or_default().iter_mut().take(last.saturating_add(1));
        stamps.flat_map(|it| std::mem::take(&mut it.entries)).collect()
    }

    /// Its entries must have been taken.
    pub fn remove(&mut self, from: u32, place: usize) -> Option<Stamp> {
        let arrived = self.arrived.get_mut(&from)?;
        let stamp = arrived.remove(place);
        while arrived.front().is_some_and(|it| it.label == Label::Part && it.entries.is_empty()) {
            arrived.pop_front();
        }
        stamp
    }

    /// Likewise. Nobody else removes those that have come too late.
    pub fn remove_receipts(&mut self, from: u32) {
        let arrived = self.arrived.entry(from).or_default();
        arrived.retain(|it| matches!(it.label, Label::Message { .. }));
    }
}
