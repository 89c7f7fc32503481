//! Words the report.

use crate::advice;
use crate::cause::{Cause, Lock, Sums, Why};
use crate::clock::SECOND;
use crate::counts::{self, Counts};
use crate::summary::{Source, Summary, WindowTitle};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

const MOST_ROWS: usize = 10;
/// The first row is shown in any case, and the others from this part of the run.
const SHOWN_FROM: u64 = 200;
/// Advice is given if one rank has spent this part of the run in the row.
const ADVISED_FROM: u64 = 20;

/// One cause of one call's time, on all ranks.
#[derive(Default)]
struct Group<'a> {
    sums: Sums,
    /// The time by detailed cause.
    parts: BTreeMap<(Cause, Option<&'a str>), u64>,
    /// The time by the index of a summary.
    by_rank: BTreeMap<usize, u64>,
}

pub fn write(all: &[Summary]) -> String {
    let run = all.iter().map(|it| it.ended.saturating_sub(it.began)).max().unwrap_or(0).max(1);
    let share = all.iter().map(|it| it.time as f64).sum::<f64>() / (run as f64 * all.len() as f64);
    let who =
        if let [one] = all { format!("rank {}", one.rank) } else { format!("{} ranks", all.len()) };
    let mut text =
        format!("{who} spent {:.0}% of {} in one-sided calls", 100.0 * share, duration(run));

    let mut groups = BTreeMap::<(&Source, Cause), Group>::new();
    for (index, summary) in all.iter().enumerate() {
        for (row, sums) in summary.waits.iter().filter(|it| it.1.time > 0) {
            let group =
                groups.entry((&summary.sources[row.source], kind_of(row.cause))).or_default();
            group.sums += *sums;
            *group.parts.entry((row.cause, row.held_from.as_deref())).or_default() += sums.time;
            *group.by_rank.entry(index).or_default() += sums.time;
        }
    }
    let (mut groups, mut advised) = (Vec::from_iter(groups), Vec::new());
    groups.sort_by_key(|it| Reverse(it.1.sums.time));
    let shown =
        groups.iter().skip(1).take_while(|it| it.1.sums.time >= run / SHOWN_FROM).count() + 1;
    for ((source, _), Group { sums, parts, by_rank }) in groups.iter().take(shown.min(MOST_ROWS)) {
        let Some((&(cause, held_from), _)) = parts.iter().max_by_key(|it| it.1) else { continue };
        _ = write!(
            text,
            "\n  {:>6}  {}{}",
            duration(sums.time),
            describe(source),
            explain(cause, held_from, sums)
        );
        let of_rank: u64 = parts.iter().filter(|it| it.0.0 == cause).map(|it| it.1).sum();
        if matches!(cause, Cause::Rank(_, Some(_))) && of_rank < sums.time / 10 * 8 {
            _ = write!(text, " ({}% of that; the rest for others)", 100 * of_rank / sums.time);
        }
        let worst = by_rank.iter().max_by_key(|it| it.1).filter(|it| *it.1 >= run / ADVISED_FROM);
        let advice =
            worst.and_then(|(&index, _)| advice::give(source, cause, sums, &all[index].host, all));
        if let Some(advice) = advice.filter(|it| !advised.contains(it)) {
            _ = write!(text, "\n  {:6}  {advice}", "");
            advised.push(advice);
        }
    }
    let mut total = Counts::default();
    let each = all.iter().flat_map(|it| it.counts.iter().flatten().flatten().enumerate());
    each.for_each(|(index, count)| total.as_flattened_mut().as_flattened_mut()[index] += count);
    for (path, row) in counts::paths() {
        let kinds = counts::KINDS.iter().zip(total[usize::from(row)]).filter(|it| it.1[0] > 0);
        let kinds = Vec::from_iter(kinds.map(|(kind, [count, bytes])| {
            format!("{} of {}", plural(count, kind.trim_end_matches('s')), size(bytes))
        }));
        if !kinds.is_empty() {
            _ = write!(text, "\n  by {path}: {}", kinds.join(", "));
        }
    }
    text
}

/// Causes of one kind share a row.
fn kind_of(cause: Cause) -> Cause {
    match cause {
        Cause::Transfer(_) => Cause::Transfer(Default::default()),
        other => other.vague(),
    }
}

/// No name can break a line, or reach the terminal as a command.
fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|it| if it.is_control() { it.escape_default().collect() } else { vec![it] })
        .collect()
}

fn describe(Source { call, place, window }: &Source) -> String {
    printable(&match window {
        WindowTitle::Name(name) => format!("{call} at {place} on \"{name}\""),
        WindowTitle::CreatedAt(created) if place.split(" from ").next() != Some(created) => {
            format!("{call} at {place} on the window of {created}")
        }
        _ => format!("{call} at {place}"),
    })
}

impl Why {
    pub fn words(self) -> &'static str {
        match self {
            Self::CameLate => "came late",
            Self::PostedLate => "posted late",
            Self::CompletedLate => "completed late",
            Self::HeldLock => "held the lock",
            Self::MovedData => "was still moving data",
            Self::AnsweredLate => "was slow to answer",
        }
    }
}

/// It begins with a space or a colon.
pub fn explain(cause: Cause, held_from: Option<&str>, sums: &Sums) -> String {
    let &Sums { time, calls, operations, bytes } = sums;
    match cause {
        Cause::Rank(why, rank) => {
            let who = rank.map_or("other ranks".into(), |rank| format!("rank {rank}"));
            let from =
                held_from.map_or(String::new(), |place| format!(" from {}", printable(place)));
            format!(" waited for {who}, which {}{from}", why.words())
        }
        Cause::Lock(Some(Lock { target: Some(rank), .. })) => {
            format!(" waited for the lock of rank {rank}")
        }
        Cause::Lock(_) => " waited for locks".into(),
        Cause::Transfer(_) if operations == 0 && calls > 0 => {
            format!(": {}", plural(calls, "round trip"))
        }
        Cause::Transfer(route) if sums.is_short() => {
            let what = if route.is_round_trip { "round trip" } else { "call" };
            format!(": {} for {} each", plural(calls, what), size(bytes / calls.max(1)))
        }
        Cause::Transfer(_) => {
            let rate = (bytes as f64 * SECOND as f64 / time.max(1) as f64) as u64;
            format!(": {} in {}, at {}/s", size(bytes), plural(operations, "operation"), size(rate))
        }
        Cause::Own => {
            format!(": {} of {} each", plural(calls, "call"), duration(time / calls.max(1)))
        }
    }
}

fn duration(nanoseconds: u64) -> String {
    match nanoseconds as f64 {
        time @ 0.95e9.. => format!("{:.1} s", time / 1e9),
        time @ 0.95e7.. => format!("{:.2} s", time / 1e9),
        time @ 0.95e6.. => format!("{:.1} ms", time / 1e6),
        time @ 0.95e4.. => format!("{:.0} us", time / 1e3),
        time => format!("{:.1} us", time / 1e3),
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..10_000 => plural(bytes, "byte"),
        _ => humansize::format_size(bytes, humansize::DECIMAL.decimal_places(1)),
    }
}

fn plural(count: u64, what: &str) -> String {
    let number = thousands::Separable::separate_with_commas(&count);
    format!("{number} {what}{}", if count == 1 { "" } else { "s" })
}
