//! Windows and their operations, on two ranks under `mpirun`.
//!
//! Criterion stays outside the job, since the ranks must agree on how often to iterate and a cold
//! window needs new processes. It sends each count to `programs/on_demand.c`, which does the timing.

mod job;

use criterion::measurement::WallTime;
use criterion::{
    BenchmarkGroup, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use job::{Case, Job};
use std::time::Duration;

const KINDS: [&str; 4] = ["allocate", "shared", "create", "dynamic"];
const SMALL: (&str, u64) = ("4 KiB", 4 << 10);
const LARGE: (&str, u64) = ("16 MiB", 16 << 20);

/// One job takes all of a benchmark's samples. It starts only if the benchmark is selected.
fn bench_in_one_job(group: &mut BenchmarkGroup<WallTime>, name: &str, case: Case) {
    let mut job = None;
    group.bench_function(name, |bencher| {
        let job = job.get_or_insert_with(|| {
            let mut job = Job::start(case);
            job.time(1); // The first step is a cold one.
            job
        });
        bencher.iter_custom(|iterations| job.time(iterations));
    });
}

fn cycle(kind: &'static str, bytes: u64, threads: usize) -> Case {
    Case { step: "window", kind, bytes, threads }
}

/// Creating and freeing the first window of a process, which also starts ferry.
fn cold_windows(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("cold window");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.measurement_time(Duration::from_secs(5));
    for kind in KINDS {
        group.bench_function(kind, |bencher| {
            // Criterion would count the build when it plans its iterations.
            job::build();
            bencher.iter_custom(|iterations| {
                (0..iterations).map(|_| Job::start(cycle(kind, SMALL.1, 1)).time(1)).sum()
            });
        });
    }
}

fn warm_windows(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("warm window");
    for kind in KINDS {
        for (size, bytes) in [SMALL, LARGE] {
            bench_in_one_job(&mut group, &format!("{kind}/{size}"), cycle(kind, bytes, 1));
        }
    }
}

/// In one iteration each thread creates and frees a window, on a communicator of its own.
fn threaded_windows(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("threaded window");
    group.sampling_mode(SamplingMode::Flat);
    for kind in KINDS {
        for threads in [2, 4] {
            group.throughput(Throughput::Elements(threads as u64));
            let name = format!("{kind}/{threads} threads");
            bench_in_one_job(&mut group, &name, cycle(kind, SMALL.1, threads));
        }
    }
}

/// Each step is complete at its target. Shared windows take the path of allocated ones.
fn operations(criterion: &mut Criterion) {
    const WORD: (&str, u64) = ("8 B", 8);
    let transfers = ["put", "get", "accumulate"]
        .into_iter()
        .flat_map(|step| [(step, WORD), (step, ("1 MiB", 1 << 20))]);
    let words =
        ["rget", "get_accumulate", "fetch_and_op", "compare_and_swap", "lock", "fence", "pscw"];
    let mut group = criterion.benchmark_group("operation");
    for (step, (size, bytes)) in
        transfers.chain([("strided_put", SMALL)]).chain(words.map(|step| (step, WORD)))
    {
        group.throughput(Throughput::Bytes(bytes));
        for kind in ["allocate", "create", "dynamic"] {
            let case = Case { step, kind, bytes, threads: 1 };
            bench_in_one_job(&mut group, &format!("{step}/{kind}/{size}"), case);
        }
    }
}

criterion_group! {
    name = mpi;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(30);
    targets = cold_windows, warm_windows, threaded_windows, operations
}
criterion_main!(mpi);
