//! A race that has been found, and its report.
//!
//! Any thread may find one. A thread inside MPI words it, and sends that to the window's first rank,
//! so that a race in code which every rank runs is printed once.

pub mod sanitizer;
pub mod summary;
pub mod suppressions;

use crate::hash::hash;
use ferry_stacks::{CodeLocation, Line};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;
use suppressions::Suppressions;

/// Of a stack, in a report.
const MOST_LINES: usize = 10;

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
    /// Whether it rests on a comparison of bytes, where ThreadSanitizer would give the store's own line.
    pub is_inferred: bool,
    /// Whether it is only likely, so that it fails no job.
    pub is_hint: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The same in every process for the same pair of stacks.
    pub key: u64,
    /// Its first line is for the summary.
    pub text: String,
    pub is_hint: bool,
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

    /// Its lines in a report, without the first indent.
    pub fn describe(&self) -> String {
        let mut lines = self.place.lines();
        let (Self { rank, before, place, after }, first) = (self, lines.remove(0).place);
        if lines.len() >= MOST_LINES && lines.iter().any(Line::is_users) {
            lines.retain(Line::is_users);
        }
        let callers =
            lines.iter().take(MOST_LINES - 1).map(|it| format!("\n      called from {}", it.place));
        format!(
            "rank {rank}: {before}{} at {first}{after}{}",
            place.call,
            String::from_iter(callers)
        )
    }
}

pub fn name_bytes(bytes: &Range<usize>, are_addresses: bool) -> String {
    let number = |it: usize| if are_addresses { format!("{it:#x}") } else { it.to_string() };
    match bytes.len() {
        1 => format!("byte {}", number(bytes.start)),
        _ => format!("bytes {}-{}", number(bytes.start), number(bytes.end - 1)),
    }
}

impl Race {
    pub fn new(title: Text, subject: Subject, parties: [Party; 2], remedy: Text) -> Self {
        Self {
            title,
            subject,
            parties,
            remedy,
            is_store: false,
            is_inferred: false,
            is_hint: false,
        }
    }

    /// Tells pairs of stacks apart, in either order, without reading debug information.
    pub fn key(&self) -> u64 {
        let locations = self.parties.iter().map(|party| hash(&party.place));
        locations.fold(hash(self.title), u64::wrapping_add)
    }

    pub fn is_suppressed(&self, suppressions: &Suppressions) -> bool {
        self.parties.iter().any(|party| suppressions.accept(&party.place.lines()))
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
        let (mut key, mut places) = (hash(self.title), Vec::new());
        for Party { before, place, after, .. } in &self.parties {
            let lines = place.lines();
            key = key.wrapping_add(hash((
                before,
                &place.call,
                Vec::from_iter(lines.iter().map(|it| &it.place)),
                after,
            )));
            places.push(place.abridge(4));
        }
        let (Self { title, remedy, .. }, [first, second]) =
            (self, self.parties.each_ref().map(Party::describe));
        let summary = format!("{title}: {}", places.join(", and "));
        let kind = if self.is_hint { "hint" } else { "race" };
        Report {
            key,
            is_hint: self.is_hint,
            text: format!(
                "{summary}\n{kind}: {title} {subject}\n  {first}\n  {second}\n  to mend it: {remedy}"
            ),
        }
    }
}
