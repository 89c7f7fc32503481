//! The summary that `osc_ferry_stats` prints. With it on, windows have no shortcuts, which therefore
//! need not count.

use crate::memory::Action;
use crate::path::DataPath;
use ferry_ffi::say;
use ferry_transport::api::Transport;
use ferry_transport::registry::RMA_TRANSPORT;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const KINDS: [&str; 3] = ["puts", "gets", "atomics"];
const ATOMICS: usize = 2;
/// Loads and stores, and then for each transport its own way to memory and its messages.
const ROWS: usize = 1 + 2 * Transport::ALL.len();

/// Operations and bytes. Relaxed: they are read when MPI finalizes, after every other call.
static COUNTS: [[[AtomicU64; 2]; KINDS.len()]; ROWS] =
    [const { [const { [const { AtomicU64::new(0) }; 2] }; KINDS.len()] }; ROWS];

fn row(transport: Transport, is_messages: bool) -> usize {
    1 + 2 * transport as usize + usize::from(is_messages)
}

/// `path` is the one that the operation has taken, and `transport` carries its target's messages.
#[inline(never)]
pub fn count(action: Action, bytes: usize, path: DataPath, transport: Option<Transport>) {
    let row = match (path, transport) {
        (DataPath::Rma, _) => row(RMA_TRANSPORT, false),
        (DataPath::Mapped { .. } | DataPath::Regions, _) | (_, None) => 0,
        (_, Some(transport)) => row(transport, path == DataPath::Messages),
    };
    let [operations, total] = &COUNTS[row][action.direction().map_or(ATOMICS, |it| it as usize)];
    operations.fetch_add(1, Relaxed);
    total.fetch_add(bytes as u64, Relaxed);
}

/// Also starts the counts again.
pub fn print(why_no_rma: Option<&str>) {
    let counts = COUNTS
        .each_ref()
        .map(|row| row.each_ref().map(|kind| kind.each_ref().map(|it| it.swap(0, Relaxed))));
    let rank = std::env::var("OMPI_COMM_WORLD_RANK");
    let mut text = format!(
        "operations of {}",
        rank.map_or("this process".into(), |rank| format!("rank {rank}"))
    );
    let titles = Transport::ALL.into_iter().flat_map(|transport| {
        let title = transport.title();
        [
            if transport.has_rma() { "RDMA".into() } else { format!("{title} single copy") },
            format!("{title} messages"),
        ]
    });
    for (path, kinds) in ["loads and stores".into()].into_iter().chain(titles).zip(counts) {
        for (kind, [operations, bytes]) in
            KINDS.iter().zip(kinds).filter(|(_, [count, _])| *count > 0)
        {
            _ = write!(text, "\n  {path:16} {operations:12} {kind:7} {bytes:15} bytes");
        }
    }

    let has_any = |row: usize| counts[row] != [[0; 2]; KINDS.len()];
    let lacks_rma =
        |it: &Transport| *it != Transport::Shm && !it.has_rma() && has_any(row(*it, true));
    if has_any(row(Transport::Shm, false)) || has_any(row(Transport::Shm, true)) {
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
    say(format_args!("{text}"));
}
