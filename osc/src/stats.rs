//! The summary that `osc_ferry_stats` prints. With it on, the shortcuts are closed, so that they need
//! not count.

use ferry_ffi::say;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum Path {
    Direct,
    SingleCopy,
    Ring,
    Rdma,
    VerbsMessages,
    Tcp,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Put,
    Get,
    Atomic,
}

const PATHS: [&str; 6] = [
    "loads and stores",
    "shm single copy",
    "shm messages",
    "RDMA",
    "verbs messages",
    "TCP messages",
];
const KINDS: [&str; 3] = ["puts", "gets", "atomics"];

/// Operations and bytes. Relaxed: they are read when MPI finalizes, after every other call.
#[derive(Default)]
pub struct Stats([[[AtomicU64; 2]; KINDS.len()]; PATHS.len()]);

impl Stats {
    pub fn count(&self, path: Path, kind: Kind, bytes: usize) {
        let [operations, total] = &self.0[path as usize][kind as usize];
        operations.fetch_add(1, Relaxed);
        total.fetch_add(bytes as u64, Relaxed);
    }

    pub fn print(&self, why_no_verbs: Option<&String>) {
        let rank = std::env::var("OMPI_COMM_WORLD_RANK");
        let mut text = format!(
            "operations of {}",
            rank.map_or("this process".into(), |rank| format!("rank {rank}"))
        );
        for (path, kinds) in PATHS.iter().zip(&self.0) {
            for (kind, counts) in KINDS.iter().zip(kinds) {
                if let [operations @ (1..), bytes] =
                    counts.each_ref().map(|count| count.load(Relaxed))
                {
                    _ = write!(text, "\n  {path:16} {operations:12} {kind:7} {bytes:15} bytes");
                }
            }
        }
        self.advice(why_no_verbs).for_each(|advice| _ = write!(text, "\n  faster: {advice}"));
        say(format_args!("{text}"));
    }

    fn advice(&self, why_no_verbs: Option<&String>) -> impl Iterator<Item = String> {
        let any = |path: Path, kinds: &[Kind]| {
            kinds.iter().any(|&kind| self.0[path as usize][kind as usize][0].load(Relaxed) > 0)
        };
        let all = [Kind::Put, Kind::Get, Kind::Atomic];
        [
            (any(Path::Ring, &all) || any(Path::SingleCopy, &all))
                .then(|| "memory from MPI_Win_allocate takes loads and stores on one host".into()),
            any(Path::VerbsMessages, &[Kind::Atomic]).then(|| {
                "the hint acc_single_intrinsic=true has NICs do atomics on 8-byte elements".into()
            }),
            why_no_verbs.filter(|_| any(Path::Tcp, &all)).map(|why| format!("verbs, but {why}")),
        ]
        .into_iter()
        .flatten()
    }
}
