//! Random nestings of every datatype constructor, on origin, target and result, move exactly the
//! bytes that `MPI_Pack` and `MPI_Unpack` do. The types are freed before the epoch ends.
// ranks: 2

use fastrand::Rng;
use ferry_mpi_tests::{Datatype, Window, assert_same, run_seeded};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use mpi_sys::*;
use std::ffi::c_void;

const ROOM: usize = 1 << 19;

/// A random type without overlap. Its instances do not overlap either.
fn random_type(rng: &mut Rng, base: MPI_Datatype, depth: u32) -> Datatype {
    if depth == 0 {
        // SAFETY: the base is predefined.
        return Datatype::new(|new| unsafe { MPI_Type_dup(base, new) });
    }
    let inner_depth = rng.u32(..depth).max(rng.u32(..depth));
    let inner = random_type(rng, base, inner_depth);
    let built = Datatype::new(|new| construct(rng, base, &inner, new));
    let span = built.span(1);
    if built.size() == 0 {
        inner
    } else if built.extent() < span.end - span.start {
        // SAFETY: the type is live.
        Datatype::new(|new| unsafe {
            MPI_Type_create_resized(built.0, span.start, span.end - span.start, new)
        })
    } else {
        built
    }
}

fn construct(rng: &mut Rng, base: MPI_Datatype, inner: &Datatype, new: *mut MPI_Datatype) -> i32 {
    let most = if rng.u8(..8) == 0 { 200 } else { 5 };
    let (count, length, extent) = (rng.i32(1..most), rng.i32(1..4), inner.extent());
    let stride = (length + rng.i32(0..3)) * if rng.bool() { 1 } else { -1 };
    let lengths: Vec<i32> = (0..count).map(|_| rng.i32(0..=length)).collect();
    let mut places: Vec<i32> = (0..count).map(|index| (index - count / 2) * stride).collect();
    if rng.bool() {
        rng.shuffle(&mut places);
    }
    let loose_extent = extent + rng.isize(0..3);
    let offsets: Vec<MPI_Aint> =
        places.iter().map(|&place| place as MPI_Aint * loose_extent).collect();
    let sizes = [rng.i32(1..5), rng.i32(2..6), rng.i32(1..4)];
    let part = sizes.map(|size| rng.i32(1..=size));
    let starts = [0, 1, 2].map(|axis| rng.i32(0..=sizes[axis] - part[axis]));
    let order = if rng.bool() { MPI_ORDER_C } else { MPI_ORDER_FORTRAN } as i32;
    let (old, lengths, places, offsets) =
        (inner.0, lengths.as_ptr(), places.as_ptr(), offsets.as_ptr());
    // SAFETY: every array has as many entries as its call reads, and lives until this returns.
    unsafe {
        match rng.u8(..12) {
            0 => MPI_Type_contiguous(count, old, new),
            1 => MPI_Type_vector(count, length, stride, old, new),
            2 => {
                MPI_Type_create_hvector(count, length, stride as MPI_Aint * loose_extent, old, new)
            }
            3 => MPI_Type_indexed(count, lengths, places, old, new),
            4 => MPI_Type_create_hindexed(count, lengths, offsets, old, new),
            5 => MPI_Type_create_indexed_block(count, length, places, old, new),
            6 => MPI_Type_create_hindexed_block(count, length, offsets, old, new),
            7 => {
                let other = random_type(rng, base, 1);
                let before = inner.span(length).start - other.span(1).end - rng.isize(0..9);
                MPI_Type_create_struct(
                    2,
                    [length, 1].as_ptr(),
                    [0, before].as_ptr(),
                    [old, other.0].as_ptr(),
                    new,
                )
            }
            8 => MPI_Type_create_subarray(
                3,
                sizes.as_ptr(),
                part.as_ptr(),
                starts.as_ptr(),
                order,
                old,
                new,
            ),
            9 => {
                let ways = [MPI_DISTRIBUTE_CYCLIC as i32, MPI_DISTRIBUTE_BLOCK as i32];
                let (whole, blocks, grid) =
                    ([7, sizes[1]], [length, MPI_DISTRIBUTE_DFLT_DARG], [2, 2]);
                MPI_Type_create_darray(
                    4,
                    rng.i32(0..4),
                    2,
                    whole.as_ptr(),
                    ways.as_ptr(),
                    blocks.as_ptr(),
                    grid.as_ptr(),
                    order,
                    old,
                    new,
                )
            }
            10 => MPI_Type_create_resized(old, rng.isize(-20..20), extent + rng.isize(0..20), new),
            _ => MPI_Type_dup(old, new),
        }
    }
}

/// A layout that begins at the start of a buffer of [`ROOM`] bytes.
struct Side {
    datatype: Datatype,
    count: i32,
}

impl Side {
    /// Where its displacement zero lies in the buffer.
    fn zero(&self) -> isize {
        -self.datatype.span(self.count).start
    }

    fn address(&self, buffer: &mut [u8]) -> *mut c_void {
        buffer.as_mut_ptr().wrapping_offset(self.zero()).cast()
    }

    fn pack(&self, buffer: &mut [u8]) -> Vec<u8> {
        let mut packed = vec![0_u8; self.datatype.size() * self.count as usize];
        let (to, room) = (packed.as_mut_ptr().cast(), packed.len() as i32);
        // SAFETY: the layout fits the buffer.
        unsafe {
            MPI_Pack(
                self.address(buffer),
                self.count,
                self.datatype.0,
                to,
                room,
                &mut 0,
                RSMPI_COMM_SELF,
            )
        };
        packed
    }

    /// A copy of the buffer, with `packed` spread over it.
    fn unpacked(&self, buffer: &[u8], packed: &[u8]) -> Vec<u8> {
        let (mut copy, from, room) = (buffer.to_vec(), packed.as_ptr().cast(), packed.len() as i32);
        // SAFETY: the layout fits the buffer.
        unsafe {
            MPI_Unpack(
                from,
                room,
                &mut 0,
                self.address(&mut copy),
                self.count,
                self.datatype.0,
                RSMPI_COMM_SELF,
            )
        };
        copy
    }
}

/// Origin, target and result, with as many elements each.
fn random_sides(seed: u64, base: MPI_Datatype) -> [Side; 3] {
    let rng = &mut Rng::with_seed(seed);
    loop {
        let types = [(); 3].map(|()| {
            let depth = rng.u32(0..4);
            let datatype = random_type(rng, base, depth);
            let backwards = -datatype.extent();
            // SAFETY: the type is live.
            let reverse = |new| unsafe { MPI_Type_create_resized(datatype.0, 0, backwards, new) };
            if rng.u8(..10) == 0 { Datatype::new(reverse) } else { datatype }
        });
        let sizes = types.each_ref().map(Datatype::size);
        let mut multiples = (sizes[0]..ROOM).step_by(sizes[0]);
        let common = multiples.find(|bytes| sizes.iter().all(|size| bytes % size == 0));
        let bytes = common.unwrap_or(ROOM) * if rng.u8(..4) == 0 { rng.usize(1..300) } else { 1 };
        let sides =
            types.map(|datatype| Side { count: (bytes / datatype.size()).max(1) as i32, datatype });
        if bytes < ROOM && sides.iter().all(|side| side.datatype.span(side.count).count() <= ROOM) {
            return sides;
        }
    }
}

/// Both ranks do the same to each other, so each knows what its own window must hold.
fn check(world: &SimpleCommunicator, window: &mut Window, seed: u64) {
    let (peer, win, flavor) = (1 - world.rank(), window.raw, window.flavor);
    // SAFETY: predefined handles are addresses of statics.
    let (base, op) = unsafe {
        match seed % 3 {
            0 => (RSMPI_INT32_T, RSMPI_BXOR),
            1 => (RSMPI_UINT16_T, RSMPI_BXOR),
            _ => (
                MPI_Datatype((&raw mut ompi_mpi_short_int).cast()),
                MPI_Op((&raw mut ompi_mpi_op_maxloc).cast()),
            ),
        }
    };
    let combine = |old: &[u8], new: &[u8]| -> Vec<u8> {
        if seed % 3 < 2 {
            return old.iter().zip(new).map(|(old, new)| old ^ new).collect();
        }
        let rank = |pair: &&[u8]| {
            (
                i16::from_ne_bytes([pair[0], pair[1]]),
                !i32::from_ne_bytes([pair[2], pair[3], pair[4], pair[5]]),
            )
        };
        old.chunks(6)
            .zip(new.chunks(6))
            .flat_map(|(old, new)| std::cmp::max_by_key(old, new, rank))
            .copied()
            .collect()
    };
    let mut rng = Rng::with_seed(!seed);
    let [mut source, mut before, blank] = [(); 3].map(|()| {
        let mut bytes = vec![0; ROOM];
        rng.fill(&mut bytes);
        bytes
    });
    let [origin, target, result] = random_sides(seed, base);
    let (operand, old) = (origin.pack(&mut source), target.pack(&mut before));
    let fetched = result.unpacked(&blank, &old);

    for (call, after, fetched) in [
        ("put", &operand, &blank),
        ("get", &old, &fetched),
        ("accumulate", &operand, &blank),
        ("get-accumulate", &combine(&old, &operand), &fetched),
    ] {
        let mut sink = blank.clone();
        window.memory().copy_from_slice(&before);
        let epoch = window.fenced(|| {
            let [o, t, r] = random_sides(seed, base);
            let (from, to) = (o.address(&mut source), r.address(&mut sink));
            let at = window.displacement(peer, 0) + t.zero() as MPI_Aint;
            // A window's displacements may not be negative, so the type takes such an offset.
            let shift = at.min(0);
            // SAFETY: each layout fits its buffer, and the buffers outlive the epoch.
            unsafe {
                let shifted = Datatype::new(|new| {
                    MPI_Type_create_hindexed_block(1, t.count, &shift, t.datatype.0, new)
                });
                let (n, tt) = if shift < 0 { (1, shifted.0) } else { (t.count, t.datatype.0) };
                let (at, ot, rt) = (at - shift, o.datatype.0, r.datatype.0);
                let replace = MPI_Op((&raw mut ompi_mpi_op_replace).cast());
                match call {
                    "put" => MPI_Put(from, o.count, ot, peer, at, n, tt, win),
                    "get" => MPI_Get(to, r.count, rt, peer, at, n, tt, win),
                    "accumulate" => {
                        MPI_Accumulate(from, o.count, ot, peer, at, n, tt, replace, win)
                    }
                    _ => MPI_Get_accumulate(
                        from, o.count, ot, to, r.count, rt, peer, at, n, tt, op, win,
                    ),
                };
            }
            Ok(())
        });
        epoch.expect("errors are fatal");
        let what = format!("seed {seed}, {flavor:?}, {call}");
        assert_same(window.memory(), &target.unpacked(&before, after), &format!("{what}, window"));
        assert_same(&sink, fetched, &format!("{what}, result"));
    }
}

fn main() {
    run_seeded(ROOM, 0..300, check);
}
