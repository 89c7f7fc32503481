//! The predefined operations on the predefined types.
//!
//! They are written here rather than borrowed, because helper threads may not call MPI and the
//! host's compare some unsigned types as signed. Nothing here locks: see `control::Stripes`.

mod kernel;
mod number;
mod plan;
mod table;

pub use plan::Plan;
pub use table::Element;

use crate::layout::{Cursor, Runs, copy, copy_bytes, zip};
use ferry_ffi::{Basic, Family, Op};
use kernel::Kernel;

/// An operation that is valid for its element type.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub element: Element,
    pub op: Op,
    /// `None` for `MPI_REPLACE` and `MPI_NO_OP`.
    kernel: Option<&'static Kernel>,
}

impl Reduction {
    #[inline]
    pub fn new(element: Element, op: Op) -> Option<Self> {
        let kernel = element.kernel(op);
        (kernel.is_some() || matches!(op, Op::NoOp | Op::Replace)).then_some(Self {
            element,
            op,
            kernel,
        })
    }

    /// Whether the origin's buffer is read at all.
    #[inline]
    pub fn has_operand(&self) -> bool {
        self.op != Op::NoOp
    }

    /// Whether [`Self::apply`] needs blocks that hold whole elements.
    #[inline]
    pub fn needs_whole_elements(&self) -> bool {
        self.kernel.is_some() && !self.element.is_pair()
    }

    /// Combines `count` elements, `bytes` in all, that lie together on both sides.
    ///
    /// # Safety
    /// `bytes` must be writable at `target`, and readable at `origin` if there is an operand.
    #[inline(always)]
    pub unsafe fn apply_contiguous(
        &self,
        target: usize,
        origin: usize,
        count: usize,
        bytes: usize,
    ) {
        // SAFETY: passed on.
        unsafe {
            match self.kernel {
                Some(kernel) if count == 1 => (kernel.one)(target, origin),
                Some(kernel) => kernel.apply_contiguous(target, origin, bytes),
                None if self.has_operand() => copy_bytes(target, origin, bytes),
                None => {}
            }
        }
    }

    /// Combines the next `bytes` of two layouts, which must be whole elements.
    ///
    /// # Safety
    /// The target's bytes must be writable, and the origin's readable if there is an operand.
    #[inline]
    pub unsafe fn apply(
        &self,
        target: &mut Cursor<impl Runs>,
        origin: &mut Cursor<impl Runs>,
        bytes: usize,
    ) {
        // SAFETY: passed on.
        unsafe {
            match self.kernel {
                Some(_) if self.element.is_pair() => self.apply_packed(target, origin, bytes),
                Some(kernel) => {
                    let many = kernel.many();
                    zip(target, origin, bytes, |blocks| many(blocks));
                }
                None if self.has_operand() => zip(target, origin, bytes, |blocks| copy(blocks)),
                None => {}
            }
        }
    }

    /// Padding can split a pair over two blocks, so pairs are combined in packed copies.
    #[inline(never)]
    unsafe fn apply_packed(
        &self,
        target: &mut Cursor<impl Runs>,
        origin: &mut Cursor<impl Runs>,
        mut bytes: usize,
    ) {
        const ROOM: usize = 1024;
        let (mut values, mut operands) = ([0_u8; ROOM], [0_u8; ROOM]);
        let (values, operands) = (values.as_mut_ptr() as usize, operands.as_mut_ptr() as usize);
        while bytes > 0 {
            let piece = bytes.min(self.element.round_down(ROOM));
            let packed = |start| Cursor::contiguous(start, piece);
            // SAFETY: both copies have room for the piece; the rest is passed on.
            unsafe {
                zip(&mut packed(values), &mut target.clone(), piece, |blocks| copy(blocks));
                zip(&mut packed(operands), origin, piece, |blocks| copy(blocks));
                self.apply_contiguous(values, operands, piece / self.element.size(), piece);
                zip(target, &mut packed(values), piece, |blocks| copy(blocks));
            }
            bytes -= piece;
        }
    }
}

/// The widest type that compare-and-swap takes.
pub const MAX_SWAP: usize = 16;

/// The bytes of x86-64's `long double` that hold its value. Programs leave the rest undefined.
const X87_BYTES: usize = 10;

/// How many bytes compare-and-swap compares for that type, bit by bit, if it takes the type.
#[inline(always)]
pub fn swap_bytes(basic: Basic) -> Option<usize> {
    match basic.family {
        Family::LongDouble if cfg!(target_arch = "x86_64") => Some(X87_BYTES),
        // The padded pairs have none of these sizes.
        _ => (basic.size.is_power_of_two() && basic.size <= MAX_SWAP).then_some(basic.size),
    }
}

#[inline(always)]
pub fn is_swappable(bytes: usize) -> bool {
    (bytes.is_power_of_two() && bytes <= MAX_SWAP) || bytes == X87_BYTES
}

/// Compare-and-swap of `size` bytes. `result` may be either operand.
///
/// # Safety
/// All four addresses must be valid for `size` bytes, which [`is_swappable`].
#[inline(always)]
pub unsafe fn compare_and_swap(
    target: usize,
    new: usize,
    compare: usize,
    result: usize,
    size: usize,
) {
    #[inline(always)]
    unsafe fn swap<T: Copy + PartialEq>(target: usize, new: usize, compare: usize, result: usize) {
        // SAFETY: passed on.
        unsafe {
            let read = |address: usize| (address as *const T).read_unaligned();
            let old = read(target);
            if old == read(compare) {
                (target as *mut T).write_unaligned(read(new));
            }
            (result as *mut T).write_unaligned(old);
        }
    }
    // SAFETY: passed on.
    unsafe {
        match size {
            8 => swap::<u64>(target, new, compare, result),
            4 => swap::<u32>(target, new, compare, result),
            2 => swap::<u16>(target, new, compare, result),
            1 => swap::<u8>(target, new, compare, result),
            X87_BYTES => swap::<[u8; X87_BYTES]>(target, new, compare, result),
            _ => swap::<u128>(target, new, compare, result),
        }
    }
}
