//! What one rank sends the first for the report, with its places as text. Its size does not grow with the job.

use crate::cause::{Cause, Sums};
use crate::record::{self, Host, Line, Title, TitledLine};
use crate::table::{Key, Table};
use crate::{counts, traffic};
use ferry_stacks::Site;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;

const MOST_ROWS: usize = 128;

/// A call of the program's.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub call: String,
    pub place: String,
    pub window: WindowTitle,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WindowTitle {
    Name(String),
    CreatedAt(String),
    #[default]
    Several,
}

/// Sources are indices into [`Summary::sources`].
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row {
    pub source: usize,
    pub cause: Cause,
    /// Where a lock's holder has taken it.
    pub held_from: Option<String>,
}

/// See `record::Interval`.
#[derive(Serialize, Deserialize)]
pub struct Span {
    pub row: Row,
    pub window: u64,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    pub caused_at: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub rank: u32,
    pub began: u64,
    pub ended: u64,
    /// In one-sided calls.
    pub time: u64,
    pub host: Host,
    pub counts: counts::Counts,
    pub sources: Vec<Source>,
    pub waits: Vec<(Row, Sums)>,
    pub holds: Vec<(Row, Sums)>,
    pub long_calls: Vec<Span>,
    pub long_holds: Vec<Span>,
    pub traffic: Vec<traffic::Sample>,
}

impl Key for Row {
    fn vague(self) -> Self {
        Self { cause: self.cause.vague(), ..self }
    }
}

/// Gives each distinct source an index. Stacks that differ only further out have the same.
#[derive(Default)]
struct Sources {
    places: FxHashMap<(Site, usize), String>,
    indices: FxHashMap<Source, usize>,
}

impl Sources {
    fn place(&mut self, site: Site, lines: usize) -> String {
        self.places.entry((site, lines)).or_insert_with(|| site.locate().abridge(lines)).clone()
    }

    fn row(&mut self, Line(site, cause): Line, title: Title) -> Row {
        let window = match title {
            Title::Name(name) => WindowTitle::Name(name),
            Title::CreatedAt(site) => WindowTitle::CreatedAt(self.place(site, 1)),
            Title::Several => WindowTitle::Several,
        };
        let (source, next) = (
            Source { call: site.locate().call.clone(), place: self.place(site, 2), window },
            self.indices.len(),
        );
        Row { source: *self.indices.entry(source).or_insert(next), cause, held_from: None }
    }

    fn rows(&mut self, mut lines: Table<TitledLine>) -> Vec<(Row, Sums)> {
        let mut rows = Table::default();
        for (TitledLine(line, title), sums) in lines.take(4 * MOST_ROWS) {
            rows.add(self.row(line, title), sums);
        }
        rows.take(MOST_ROWS)
    }

    fn spans(&mut self, intervals: impl Iterator<Item = record::Interval>) -> Vec<Span> {
        let span = |record::Interval { site, subject, cause, thread, start, end, caused_at }| {
            let row = self.row(Line(site, cause), subject.title());
            Span { row, window: subject.number, thread, start, end, caused_at }
        };
        intervals.map(span).collect()
    }
}

impl Summary {
    /// Ends the record.
    pub fn take(rank: u32, ended: u64) -> Option<Self> {
        let (record, mut sources) = (record::take()?, Sources::default());
        let (waits, holds) = (sources.rows(record.waits), sources.rows(record.holds));
        let long_calls = sources
            .spans(record.lock_waits.into_intervals().chain(record.other_calls.into_intervals()));
        let long_holds =
            sources.spans(record.long_holds.into_iter().flat_map(|it| it.into_intervals()));
        let mut sources = Vec::from_iter(sources.indices);
        sources.sort_by_key(|it| it.1);
        Some(Self {
            rank,
            began: record.began,
            ended,
            time: record::TIME.swap(0, Relaxed),
            host: record.host,
            counts: counts::since_last_print(),
            sources: sources.into_iter().map(|it| it.0).collect(),
            waits,
            holds,
            long_calls,
            long_holds,
            traffic: traffic::take(ended),
        })
    }
}
