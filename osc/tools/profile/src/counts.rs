//! This process's operations and bytes by path, for the report, `osc_ferry_stats` and MPI_T.

use ferry_ffi::{Counter, Measure, say, world_rank};
use ferry_osc::tool::{Action, Path, Transport};
use parking_lot::Mutex;
use std::array::from_fn;
use std::cell::Cell;
use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub const KINDS: [&str; 3] = ["puts", "gets", "atomics"];
pub const PUTS: usize = 0;
pub const GETS: usize = 1;
pub const ATOMICS: usize = 2;
/// The row of loads and stores. Each transport then has one for its own way to memory, and one for its messages.
pub const MAPPED: u8 = 0;
const ROWS: usize = 1 + 2 * Transport::ALL.len();

/// Operations and bytes.
pub type Counts<T = u64> = [[[T; 2]; KINDS.len()]; ROWS];

/// They only grow. Relaxed: each is read by itself.
static COUNTS: Counts<AtomicU64> =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; KINDS.len()] }; ROWS];

/// The counts that an earlier session has printed.
static PRINTED: Mutex<Counts> = Mutex::new([[[0; 2]; KINDS.len()]; ROWS]);

thread_local! {
    /// The row, the kind and the bytes of this thread's last operation that has taken no shortcut.
    static LAST: Cell<Option<(u8, usize, usize)>> = const { Cell::new(None) };
}

pub fn row(transport: Transport, is_messages: bool) -> u8 {
    1 + 2 * transport as u8 + u8::from(is_messages)
}

/// The other way round.
pub fn transport_of(row: u8) -> Option<(Transport, bool)> {
    let index = usize::from(row.checked_sub(1)?);
    Some((*Transport::ALL.get(index / 2)?, index % 2 == 1))
}

/// Whether an operation on that path is complete when its call returns.
pub fn is_done_at_once(row: u8) -> bool {
    transport_of(row).is_none_or(|it| it == (Transport::LOCAL, false))
}

#[inline(always)]
pub fn add(row: u8, kind: usize, bytes: usize) {
    let [operations, total] = &COUNTS[usize::from(row)][kind];
    operations.fetch_add(1, Relaxed);
    total.fetch_add(bytes as u64, Relaxed);
}

/// `path` is the one that the operation has taken, and `transport` carries its target's messages.
#[inline(never)]
pub fn count(action: Action, bytes: usize, path: Path, transport: Option<Transport>) {
    let row = match (path, transport) {
        (Path::Mapped | Path::Own, _) | (_, None) => MAPPED,
        (_, Some(transport)) => row(transport, path == Path::Messages),
    };
    let kind = action.direction().map_or(ATOMICS, |it| it as usize);
    add(row, kind, bytes);
    LAST.set(Some((row, kind, bytes)));
}

pub fn take_last() -> Option<(u8, usize, usize)> {
    LAST.take()
}

/// Each path that there is, with its row.
pub fn paths() -> impl Iterator<Item = (String, u8)> {
    let of_transports = Transport::ALL.into_iter().flat_map(|transport| {
        let messages = (format!("{} messages", transport.title()), row(transport, true));
        transport
            .direct_path()
            .map(|title| (title.into(), row(transport, false)))
            .into_iter()
            .chain([messages])
    });
    [("loads and stores".into(), MAPPED)].into_iter().chain(of_transports)
}

/// Such as `tcp_messages_puts` and `tcp_messages_puts_bytes`.
pub fn counters() -> Vec<Counter> {
    let mut counters = Vec::new();
    for (path, row) in paths() {
        for (kind, [operations, bytes]) in KINDS.iter().zip(&COUNTS[usize::from(row)]) {
            let name = format!("{path} {kind}").to_lowercase().replace(' ', "_");
            let help = format!("{kind} that this process has made by {path}");
            let (of_bytes, help_of_bytes) = (format!("{name}_bytes"), format!("Bytes in {help}"));
            let help = format!("Number of {help}");
            counters.extend([
                Counter { name, help, measure: Measure::Events, value: operations },
                Counter {
                    name: of_bytes,
                    help: help_of_bytes,
                    measure: Measure::Bytes,
                    value: bytes,
                },
            ]);
        }
    }
    counters
}

pub fn since_last_print() -> Counts {
    let printed = PRINTED.lock();
    from_fn(|row| {
        from_fn(|kind| from_fn(|it| COUNTS[row][kind][it].load(Relaxed) - printed[row][kind][it]))
    })
}

/// Prints what has been counted since the last time.
pub fn print_own() {
    let (counts, mut text) = (since_last_print(), String::new());
    *PRINTED.lock() = COUNTS
        .each_ref()
        .map(|it| it.each_ref().map(|it| it.each_ref().map(|it| it.load(Relaxed))));
    for (path, row) in paths() {
        for (kind, [operations, bytes]) in
            KINDS.iter().zip(counts[usize::from(row)]).filter(|it| it.1[0] > 0)
        {
            _ = write!(text, "\n  {path:16} {operations:12} {kind:7} {bytes:15} bytes");
        }
    }
    say!(
        "operations of {}{text}",
        world_rank().map_or("this process".into(), |rank| format!("rank {rank}"))
    );
}
