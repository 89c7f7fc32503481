//! The statistics: the summary that `osc_ferry_stats` prints, and the MPI_T variables. While either is
//! in use, windows have no shortcuts, which therefore need not count.

use ferry_ffi::{Counter, say, world_rank};
use ferry_osc::tool::{Action, Path, RMA_TRANSPORT, Transport};
use parking_lot::Mutex;
use std::array::from_fn;
use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const KINDS: [&str; 3] = ["puts", "gets", "atomics"];
const ATOMICS: usize = 2;
/// Loads and stores, and then for each transport its own way to memory and its messages.
const ROWS: usize = 1 + 2 * Transport::ALL.len();

/// Operations and bytes.
type Table<T> = [[[T; 2]; KINDS.len()]; ROWS];

/// They only grow. Relaxed: each is read by itself.
static COUNTS: Table<AtomicU64> =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; KINDS.len()] }; ROWS];

/// The counts at the last summary, which an earlier session has printed.
static PRINTED: Mutex<Table<u64>> = Mutex::new([[[0; 2]; KINDS.len()]; ROWS]);

fn row(transport: Transport, is_messages: bool) -> usize {
    1 + 2 * transport as usize + usize::from(is_messages)
}

/// `path` is the one that the operation has taken, and `transport` carries its target's messages.
#[inline(never)]
pub fn count(action: Action, bytes: usize, path: Path, transport: Option<Transport>) {
    let row = match (path, transport) {
        (Path::Mapped | Path::Own, _) | (_, None) => 0,
        (_, Some(transport)) => row(transport, path == Path::Messages),
    };
    let [operations, total] = &COUNTS[row][action.direction().map_or(ATOMICS, |it| it as usize)];
    operations.fetch_add(1, Relaxed);
    total.fetch_add(bytes as u64, Relaxed);
}

/// Each path that there is, with its row.
fn paths() -> impl Iterator<Item = (String, usize)> {
    let of_transports = Transport::ALL.into_iter().flat_map(|transport| {
        let messages = (format!("{} messages", transport.title()), row(transport, true));
        transport
            .direct_path()
            .map(|title| (title.into(), row(transport, false)))
            .into_iter()
            .chain([messages])
    });
    [("loads and stores".into(), 0)].into_iter().chain(of_transports)
}

/// Such as `tcp_messages_puts` and `tcp_messages_puts_bytes`.
pub fn counters() -> Vec<Counter> {
    let mut counters = Vec::new();
    for (path, row) in paths() {
        for (kind, [operations, bytes]) in KINDS.iter().zip(&COUNTS[row]) {
            let name = format!("{path} {kind}").to_lowercase().replace(' ', "_");
            let help = format!("{kind} that this process has made by {path}");
            let (of_bytes, help_of_bytes) = (format!("{name}_bytes"), format!("Bytes in {help}"));
            let help = format!("Number of {help}");
            counters.extend([
                Counter { name, help, is_aggregate: false, value: operations },
                Counter { name: of_bytes, help: help_of_bytes, is_aggregate: true, value: bytes },
            ]);
        }
    }
    counters
}

/// Prints what has been counted since the last time.
pub fn print(why_no_rma: Option<&str>) {
    let mut printed = PRINTED.lock();
    let counts: Table<u64> = from_fn(|row| {
        from_fn(|kind| {
            from_fn(|index| {
                let now = COUNTS[row][kind][index].load(Relaxed);
                now - std::mem::replace(&mut printed[row][kind][index], now)
            })
        })
    });
    let mut text = format!(
        "operations of {}",
        world_rank().map_or("this process".into(), |rank| format!("rank {rank}"))
    );
    for (path, row) in paths() {
        for (kind, [operations, bytes]) in
            KINDS.iter().zip(counts[row]).filter(|(_, [count, _])| *count > 0)
        {
            _ = write!(text, "\n  {path:16} {operations:12} {kind:7} {bytes:15} bytes");
        }
    }

    let has_any = |row: usize| counts[row] != [[0; 2]; KINDS.len()];
    let lacks_rma =
        |it: &Transport| *it != Transport::LOCAL && !it.has_rma() && has_any(row(*it, true));
    if has_any(row(Transport::LOCAL, false)) || has_any(row(Transport::LOCAL, true)) {
        text += "\n  faster: windows on memory from MPI_Alloc_mem or MPI_Win_allocate take loads and \
                 stores on one host";
    }
    if counts[row(RMA_TRANSPORT, true)][ATOMICS][0] > 0 {
        text +=
            "\n  faster: the hint acc_single_intrinsic=true has NICs do atomics on 8-byte elements";
    }
    if let Some(why) = why_no_rma.filter(|_| Transport::ALL.iter().any(lacks_rma)) {
        _ = write!(text, "\n  faster: {}, but {why}", RMA_TRANSPORT.title());
    }
    say!("{text}");
}
