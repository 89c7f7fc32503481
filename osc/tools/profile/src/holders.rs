//! Finds who held the locks that were waited for.
//!
//! A lock does not record its holders, and asking would lengthen the waits. So each rank's longest waits are
//! matched with the others' longest holds, by time. Its shorter ones go to whoever has held that lock longest.

use crate::cause::{Cause, Lock, Sums, Why};
use crate::summary::{Row, Span, Summary, WindowTitle};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A holder's call may return some time after the waiter's, so this many later ends are looked at too.
const LATER_ENDS: usize = 16;
const MOST_LOOKED_AT: usize = 1024;

/// A rank, and the place from which it has held a lock.
type Holder = (u32, String);

/// Its end, and its start.
type LongHold = (u64, u64, Holder);
/// The time without the long holds, and with them.
type TotalHold = ([u64; 2], Holder);

fn lock_of(row: &Row) -> Option<Lock> {
    if let Cause::Lock(lock) = row.cause { lock } else { None }
}

/// The lists that a hold is in. The exclusive one without a target has all that keep `MPI_Win_lock_all` out.
fn lists_with(hold: Lock) -> impl Iterator<Item = Lock> {
    [hold].into_iter().chain(hold.is_exclusive.then_some(Lock { target: None, ..hold }))
}

fn lists_against(wanted: Lock) -> impl Iterator<Item = Lock> {
    let shared = [wanted.target, None].map(|target| Lock { target, is_exclusive: false });
    shared
        .into_iter()
        .filter(move |_| wanted.is_exclusive)
        .chain([Lock { is_exclusive: true, ..wanted }])
}

#[derive(Default)]
struct Holds {
    /// By window, in order.
    long: FxHashMap<(u64, Lock), Vec<LongHold>>,
    /// The longest first.
    totals: FxHashMap<(WindowTitle, Lock), Vec<TotalHold>>,
}

impl Holds {
    fn of(all: &[Summary]) -> Self {
        let mut holds = Self::default();
        for summary in all {
            let holder = |row: &Row| (summary.rank, summary.sources[row.source].place.clone());
            let mut long = FxHashMap::<&Row, u64>::default();
            for Span { row, window, start, end, .. } in &summary.long_holds {
                *long.entry(row).or_default() += end - start;
                for list in lock_of(row).into_iter().flat_map(lists_with) {
                    holds.long.entry((*window, list)).or_default().push((
                        *end,
                        *start,
                        holder(row),
                    ));
                }
            }
            for (row, Sums { time, .. }) in &summary.holds {
                let times = [time.saturating_sub(long.get(row).copied().unwrap_or(0)), *time];
                for list in lock_of(row).into_iter().flat_map(lists_with) {
                    let window = summary.sources[row.source].window.clone();
                    holds.totals.entry((window, list)).or_default().push((times, holder(row)));
                }
            }
        }
        holds.long.values_mut().for_each(|it| it.sort());
        holds.totals.values_mut().for_each(|it| it.sort_by_key(|it| Reverse(it.0)));
        holds
    }

    /// The hold that covers most of the wait, and its end, unless it covers too little to be the cause.
    fn during(&self, rank: u32, wait: &Span) -> Option<(&Holder, u64)> {
        let lists =
            lists_against(lock_of(&wait.row)?).filter_map(|it| self.long.get(&(wait.window, it)));
        let near = lists.flat_map(|list| {
            let [first, last] =
                [wait.start, wait.end].map(|time| list.partition_point(|it| it.0 <= time));
            list[first..list.len().min(last + LATER_ENDS)].iter().take(MOST_LOOKED_AT)
        });
        let overlap =
            |(end, start, _): &&LongHold| wait.end.min(*end).saturating_sub(wait.start.max(*start));
        let longest = near.filter(|it| it.2.0 != rank).max_by_key(overlap)?;
        (overlap(&longest) > (wait.end - wait.start) / 16).then_some((&longest.2, longest.0))
    }

    fn usual(&self, rank: u32, window: &WindowTitle, wanted: Lock) -> Option<&Holder> {
        let lists = lists_against(wanted).filter_map(|it| self.totals.get(&(window.clone(), it)));
        lists
            .filter_map(|list| list.iter().find(|it| it.1.0 != rank))
            .max_by_key(|it| it.0)
            .map(|it| &it.1)
    }
}

fn held_by(row: &Row, (rank, place): &Holder) -> Row {
    Row {
        source: row.source,
        cause: Cause::Rank(Why::HeldLock, Some(*rank)),
        held_from: Some(place.clone()),
    }
}

/// Gives each wait for a lock its rank, where there is one.
pub fn find(all: &mut [Summary]) {
    let holds = Holds::of(all);
    for Summary { rank, sources, waits, long_calls, .. } in all {
        let usual = |row: &Row| holds.usual(*rank, &sources[row.source].window, lock_of(row)?);
        let mut matched = Vec::new();
        for call in long_calls {
            let Some((holder, end)) = holds.during(*rank, call) else { continue };
            let row = held_by(&call.row, holder);
            if let Some((_, sums)) = waits.iter_mut().find(|it| it.0 == call.row) {
                let time = sums.time.min(call.end - call.start);
                (sums.time, sums.calls) = (sums.time - time, sums.calls.saturating_sub(1));
                matched.push((row.clone(), Sums::of_call(time)));
            }
            (call.row, call.caused_at) = (row, end);
        }
        for (row, _) in waits.iter_mut() {
            *row = usual(row).map_or_else(|| row.clone(), |holder| held_by(row, holder));
        }
        waits.append(&mut matched);
    }
}
