//! A race that has been found, and its report.
//!
//! Any thread may find one. A thread inside MPI words it, and sends that to the window's first rank,
//! so that a race in code which every rank runs is printed once.

pub mod sanitizer;
pub mod site;

use ferry_ffi::{say, world_rank};
use parking_lot::Mutex;
use site::CodeLocation;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// The keys of the reports that this process has printed.
static PRINTED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

type Text = &'static str;

/// One of the two accesses.
#[derive(Clone)]
pub struct Party {
    pub rank: usize,
    /// What stands before the place. ferry sees no store, so it names a call beside that.
    pub before: Text,
    pub place: Arc<CodeLocation>,
    /// What stands after it.
    pub after: Text,
}

pub enum Subject {
    Window,
    Target { rank: usize, offsets: Range<usize> },
    Buffer { addresses: Range<usize> },
}

pub struct Race {
    pub title: Text,
    pub subject: Subject,
    pub parties: [Party; 2],
    pub remedy: Text,
    /// Whether it rests on bytes of this rank's window having changed.
    pub is_store: bool,
}

pub struct Report {
    /// The same in every process for the same pair of locations.
    pub key: u64,
    pub text: String,
}

impl Party {
    pub fn new(rank: usize, place: Arc<CodeLocation>) -> Self {
        Self { rank, before: "", place, after: "" }
    }

    pub fn preceded_by(self, before: Text) -> Self {
        Self { before, ..self }
    }

    pub fn followed_by(self, after: Text) -> Self {
        Self { after, ..self }
    }
}

pub fn name_bytes(bytes: &Range<usize>, are_addresses: bool) -> String {
    let number = |it: usize| if are_addresses { format!("{it:#x}") } else { it.to_string() };
    match bytes.len() {
        1 => format!("byte {}", number(bytes.start)),
        _ => format!("bytes {}-{}", number(bytes.start), number(bytes.end - 1)),
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Race {
    pub fn new(title: Text, subject: Subject, parties: [Party; 2], remedy: Text) -> Self {
        Self { title, subject, parties, remedy, is_store: false }
    }

    /// Tells pairs of call instructions apart, in either order, without reading debug information.
    pub fn key(&self) -> u64 {
        let locations = self.parties.iter().map(|party| hash(&party.place));
        locations.fold(hash(self.title), u64::wrapping_add)
    }

    /// `is_dynamic`: whether the window's offsets are addresses.
    pub fn report(&self, window: &str, is_dynamic: bool) -> Report {
        let subject = match &self.subject {
            Subject::Window => format!("on {window}"),
            Subject::Target { rank, offsets } => {
                format!("on {} of rank {rank} in {window}", name_bytes(offsets, is_dynamic))
            }
            Subject::Buffer { addresses } => {
                format!("at {}, for {window}", name_bytes(addresses, true))
            }
        };
        let (mut text, mut key) = (format!("race: {} {subject}", self.title), hash(self.title));
        for Party { rank, before, place, after } in &self.parties {
            let access = format!("{before}{place}{after}");
            text += &format!("\n  rank {rank}: {access}");
            key = key.wrapping_add(hash(access));
        }
        Report { key, text: format!("{text}\n  to mend it: {}", self.remedy) }
    }
}

impl Report {
    /// Unless this process has printed one of the same locations.
    pub fn print(&self) {
        if PRINTED.lock().insert(self.key) {
            say!("{}", self.text);
        }
    }

    pub fn print_and_exit(&self) -> ! {
        self.print();
        say!("ending the job, as osc_ferry_races_fatal asks");
        // SAFETY: it only ends the process. Exit handlers might call MPI.
        unsafe { libc::_exit(1) }
    }
}

/// The first rank speaks even if it has found nothing, which shows that the mode was on.
pub fn print_count() {
    let (count, rank) = (std::mem::take(&mut *PRINTED.lock()).len(), world_rank().unwrap_or(0));
    if count > 0 || rank == 0 {
        let plural = if count == 1 { "" } else { "s" };
        say!("rank {rank} has reported {count} race{plural}");
    }
}
