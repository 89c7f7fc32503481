//! Checks that a 6.0 describes its datatypes as ferry reads them.

use super::{Datatype, Step, Steps};
use crate::library::symbols::SymbolsOf6;
use crate::library::{abi, ompi};
use std::marker::PhantomData;
use std::ptr;

/// Whether a new datatype with blocks in a loop reads as what it was made from. MPI must be running.
pub fn reads_datatypes(of_6: &SymbolsOf6) -> bool {
    const TURNS: isize = 50;
    const STRIDE: isize = 128;
    let (lengths, offsets) = ([2, 1, 3], [4, 20, 36]);
    let blocks = offsets.into_iter().zip(lengths).map(|(at, ints)| at..at + 4 * ints as isize);
    let one_turn = blocks.flatten();
    let expected: Vec<_> =
        (0..TURNS).flat_map(|turn| one_turn.clone().map(move |at| turn * STRIDE + at)).collect();

    // Pointers in the description are followed only if its neighbours are in their places.
    // SAFETY: it is a static of the size of the mirror.
    let int = unsafe { &*of_6.ompi_mpi_int.cast::<abi::Datatype>() };
    if !(int.size == 4 && int.optimised.used == 1) {
        return false;
    }
    let (mut inner, mut outer) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the arguments are valid, so no call fails, and both types are freed after their use.
    unsafe {
        let (lengths, offsets) = (lengths.as_ptr(), offsets.as_ptr());
        (of_6.PMPI_Type_create_hindexed)(3, lengths, offsets, of_6.ompi_mpi_int, &mut inner);
        (of_6.PMPI_Type_create_hvector)(TURNS as i32, 1, STRIDE, inner, &mut outer);
        (of_6.PMPI_Type_commit)(&mut outer);
        let datatype = Datatype(outer, PhantomData);
        let bounds = (expected[0], expected[expected.len() - 1] + 1);
        let mut found = Vec::new();
        let is_right = Datatype(ompi().symbols.ompi_mpi_byte, PhantomData).is_dense()
            && datatype.is_usable()
            && !datatype.is_dense()
            && (datatype.size(), datatype.true_bounds()) == (expected.len(), bounds)
            && datatype.extent() == bounds.1 - bounds.0
            && datatype.steps().entries.iter().all(|entry| entry.kind < abi::ENTRY_KINDS_IN_6)
            && expand(datatype.steps(), 0, 0, &mut found, expected.len()).is_some()
            && found == expected;
        (of_6.PMPI_Type_free)(&mut outer);
        (of_6.PMPI_Type_free)(&mut inner);
        is_right
    }
}

/// Lists the offset of each byte, from the step `next` to the end of its loop. Returns the step after
/// that, or `None` rather than list over `most`.
fn expand(
    steps: Steps,
    mut next: usize,
    base: isize,
    offsets: &mut Vec<isize>,
    most: usize,
) -> Option<usize> {
    let nth = |index: usize, stride: isize| base.wrapping_add(stride.wrapping_mul(index as isize));
    loop {
        next = match steps.get(next).unwrap_or(Step::End) {
            Step::End => return Some(next + 1),
            Step::Blocks { offset, length, count, stride } => {
                (length.checked_mul(count)? <= most - offsets.len()).then_some(())?;
                let starts = (0..count).map(|block| nth(block, stride).wrapping_add(offset));
                offsets.extend(starts.flat_map(|at| at..at.wrapping_add(length as isize)));
                next + 1
            }
            Step::Repeat { count: count @ 1.., stride } if count <= most => (0..count)
                .try_fold(0, |_, turn| expand(steps, next + 1, nth(turn, stride), offsets, most))?,
            Step::Repeat { .. } => return None,
        };
    }
}
