//! Writes the timeline, in Chrome's trace event format. Each rank is a process there.

use crate::cause::{Cause, Sums};
use crate::report;
use crate::summary::{Source, Span, Summary, WindowTitle};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};

/// The row of what others have waited for. A call that ends a wait is mostly too short to be kept.
const CAUSES: u32 = 0;

/// An old file keeps its contents until there are new ones.
pub fn open(path: &str) -> Result<File, String> {
    // A spawned job has its parent's parameters.
    let suffix = std::env::var_os("OMPI_PARENT_PORT")
        .map_or(String::new(), |_| format!(".{}", std::process::id()));
    let file =
        OpenOptions::new().write(true).create(true).truncate(false).open(format!("{path}{suffix}"));
    file.map_err(|cause| {
        format!("osc_ferry_profile_timeline is {path:?}, which cannot be written: {cause}")
    })
}

struct Trace {
    file: BufWriter<File>,
    /// The time that is zero.
    began: u64,
    events: u64,
}

pub fn write(file: File, all: &[Summary]) -> io::Result<()> {
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    let began = all.iter().map(|it| it.began).min().unwrap_or(0);
    let mut trace = Trace { file: BufWriter::new(file), began, events: 0 };
    trace.file.write_all(br#"{"displayTimeUnit": "ns", "traceEvents": ["#)?;
    all.iter().try_for_each(|summary| trace.add_rank(summary))?;
    trace.file.write_all(b"\n]}\n")?;
    trace.file.flush()
}

/// Threads' numbers must differ between processes too.
fn thread(rank: u32, number: u32) -> u32 {
    const THREADS: u32 = 1000;
    (rank + 1) * THREADS + number % THREADS
}

fn details(Source { place, window, .. }: &Source) -> Value {
    match window {
        WindowTitle::Name(name) => json!({"place": place, "window": name}),
        WindowTitle::CreatedAt(created) => json!({"place": place, "window created at": created}),
        WindowTitle::Several => json!({"place": place}),
    }
}

impl Trace {
    /// `event` has all but what the other arguments give.
    fn add(
        &mut self,
        phase: &str,
        name: &str,
        (rank, number): (u32, u32),
        time: u64,
        mut event: Value,
    ) -> io::Result<()> {
        (event["ph"], event["name"], event["ts"]) =
            (phase.into(), name.into(), microseconds(time.saturating_sub(self.began)));
        (event["pid"], event["tid"]) = (rank.into(), thread(rank, number).into());
        self.file.write_all(if self.events == 0 { b" \n" } else { b",\n" })?;
        self.events += 1;
        Ok(serde_json::to_writer(&mut self.file, &event)?)
    }

    fn add_rank(&mut self, summary: &Summary) -> io::Result<()> {
        let (rank, causes) = (summary.rank, (summary.rank, CAUSES));
        self.add(
            "M",
            "process_name",
            causes,
            0,
            json!({"args": {"name": format!("rank {rank}")}}),
        )?;
        self.add("M", "process_sort_index", causes, 0, json!({"args": {"sort_index": rank}}))?;
        self.add("M", "thread_name", causes, 0, json!({"args": {"name": "waited for"}}))?;
        for number in 1..=summary.long_calls.iter().map(|it| it.thread).max().unwrap_or(0) {
            self.add("M", "thread_name", (rank, number), 0, json!({"args": {"name": "calls"}}))?;
        }
        summary
            .long_calls
            .iter()
            .try_for_each(|it| self.add_call(rank, &summary.sources[it.row.source], it))?;
        for hold in &summary.long_holds {
            let (source, id) = (&summary.sources[hold.row.source], self.events);
            let event = json!({"cat": "lock", "id2": {"local": id}, "args": details(source)});
            self.add("b", "holds a lock", causes, hold.start, event.clone())?;
            self.add("e", "holds a lock", causes, hold.end, event)?;
        }
        let mut totals = BTreeMap::new();
        for sample in &summary.traffic {
            let name = format!("traffic with rank {}", sample.rank);
            if totals.insert(sample.rank, sample).is_none() {
                self.add("C", &name, causes, summary.began, json!({"args": {"bytes": 0}}))?;
            }
            self.add("C", &name, causes, sample.time, json!({"args": {"bytes": sample.bytes}}))?;
        }
        let totals = totals.values().map(|it| {
            (
                format!("with rank {}", it.rank),
                json!({"operations": it.operations, "bytes": it.bytes}),
            )
        });
        self.add(
            "i",
            "traffic",
            causes,
            summary.ended,
            json!({"s": "t", "args": Value::from_iter(totals)}),
        )
    }

    fn add_call(&mut self, rank: u32, source: &Source, call: &Span) -> io::Result<()> {
        let (Span { row, start, end, .. }, waiter, mut details) =
            (call, (rank, call.thread), details(source));
        if matches!(row.cause, Cause::Rank(..) | Cause::Lock(_)) {
            details["cause"] =
                report::explain(row.cause, row.held_from.as_deref(), &Sums::default())
                    .trim()
                    .into();
        }
        self.add(
            "X",
            &source.call,
            waiter,
            *start,
            json!({"dur": microseconds(end - start), "args": details}),
        )?;
        let Cause::Rank(why, Some(other)) = row.cause else { return Ok(()) };
        // Within the wait, whatever the two clocks say.
        let (caused_at, id) = (call.caused_at.min(end.saturating_sub(4)).max(*start), self.events);
        self.add("X", why.words(), (other, CAUSES), caused_at, json!({"dur": microseconds(1)}))?;
        self.add("s", why.words(), (other, CAUSES), caused_at, json!({"cat": "cause", "id": id}))?;
        // Perfetto has an arrow point at the slice that starts later, so the rest of the wait gets its own.
        let rest = json!({"dur": microseconds(end.saturating_sub(caused_at + 2))});
        self.add("X", &format!("after rank {other}"), waiter, caused_at + 1, rest)?;
        self.add(
            "f",
            why.words(),
            waiter,
            caused_at + 1,
            json!({"cat": "cause", "id": id, "bp": "e"}),
        )
    }
}

fn microseconds(nanoseconds: u64) -> Value {
    (nanoseconds as f64 / 1e3).into()
}
