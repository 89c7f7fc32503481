//! The rings, layouts and reductions on their own, without MPI.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ferry_ffi::{Basic, Family, ReduceOp};
use ferry_osc::memory::layout::{Cursor, Run, copy_layout};
use ferry_osc::memory::reduce::{Element, Reduction};
use ferry_transport::memory::{Fit, Heap, Purpose};
use ferry_transport::shm::SharedRing;
use ferry_transport::shm::ring::{Envelope, Holes, KnownHead};
use std::hint::black_box;
use std::iter::once;
use std::sync::Arc;

const BYTES: usize = 64 << 10;

fn ring(criterion: &mut Criterion) {
    let memory = Arc::<Heap>::default()
        .allocate(size_of::<SharedRing>(), 1, Purpose::Control, Fit::Roomy)
        .unwrap();
    // SAFETY: the block is aligned and long enough, and zeros are an empty ring.
    let (ring, known) =
        (unsafe { &*(memory.address() as *const SharedRing) }, KnownHead::default());
    ring.salt(0x5eed);
    for length in [32, 16 << 10] {
        let envelope = Envelope { sender: 0, length, reply_length: 0 };
        criterion.bench_function(&format!("ring/push and pop {length} B"), |bencher| {
            bencher.iter(|| {
                ring.push(&known, envelope, |payload| payload.fill(1));
                // SAFETY: this is the only reader.
                unsafe { ring.pop(&mut Holes::default(), |_, payload| black_box(payload[0]) == 1) }
            });
        });
    }
}

fn layouts(criterion: &mut Criterion) {
    let (from, mut to) = (vec![1_u8; BYTES], vec![0_u8; 2 * BYTES]);
    let mut group = criterion.benchmark_group("scatter");
    group.throughput(Throughput::Bytes(BYTES as u64));
    for length in [8, 64, 512] {
        let run = Run {
            start: to.as_mut_ptr() as usize,
            length,
            count: BYTES / length,
            stride: 2 * length as isize,
        };
        group.bench_function(format!("blocks of {length} B"), |bencher| {
            bencher.iter(|| {
                let mut from = Cursor::contiguous(from.as_ptr() as usize, BYTES);
                // SAFETY: the run covers half of `to`.
                unsafe { copy_layout(&mut Cursor::new(once(black_box(run))), &mut from, BYTES) };
            });
        });
    }
}

fn reductions(criterion: &mut Criterion) {
    let (origin, mut target) = (vec![0_u8; BYTES], vec![0_u8; BYTES]);
    let (origin, target) = (origin.as_ptr() as usize, target.as_mut_ptr() as usize);
    let mut group = criterion.benchmark_group("reduce");
    group.throughput(Throughput::Bytes(BYTES as u64));
    for (family, size, op) in [
        (Family::Real, 8, ReduceOp::Sum),
        (Family::Signed, 4, ReduceOp::Max),
        (Family::LongDouble, 16, ReduceOp::Sum),
    ] {
        let basic = Basic { family, size };
        let reduction =
            Element::of(basic).and_then(|element| Reduction::new(element, op)).expect("valid");
        group.bench_function(format!("{op} of {basic}"), |bencher| {
            // SAFETY: both vectors hold that many bytes.
            bencher.iter(|| unsafe { reduction.apply_contiguous(target, origin, BYTES) });
        });
    }
}

criterion_group!(kernels, ring, layouts, reductions);
criterion_main!(kernels);
