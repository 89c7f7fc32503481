//! The predefined operations on the predefined types.
//!
//! They are written here rather than borrowed, because helper threads may not call MPI and Open
//! MPI's compare some unsigned types as signed. Nothing here locks: see `shared::Stripes`.

mod kernel;
mod number;
mod table;
#[cfg(target_arch = "x86_64")]
mod x87;

pub use table::Element;

use super::layout::{Cursor, Runs, copy_bytes, copy_layout, zip};
use ferry_ffi::{Basic, Datatype, Family, HandleMap, OpHandle, ReduceOp};
use kernel::{Contiguous, Kernel};
use std::sync::OnceLock;

/// What each pair of a named type and an operation comes to. Working that out is a chain of
/// look-ups, which the lock that follows would wait for. It has over twice as many slots as pairs.
static KNOWN: HandleMap<Reduction, 2048> = HandleMap::empty();

/// By element and operation, valid or not.
static ALL: [[OnceLock<Reduction>; ReduceOp::ALL.len()]; Element::COUNT] =
    [const { [const { OnceLock::new() }; ReduceOp::ALL.len()] }; Element::COUNT];

/// An operation that is valid for its element type.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub element: Element,
    pub op: ReduceOp,
    size: u8,
    /// How many elements of its datatype lie together.
    pub most: usize,
    /// `None` for `MPI_REPLACE` and `MPI_NO_OP`.
    kernel: Option<&'static Kernel>,
    contiguous: Contiguous,
}

impl Reduction {
    pub fn new(element: Element, op: ReduceOp) -> Option<&'static Self> {
        let make = || {
            let (kernel, size) = (element.kernel(op), element.size() as u8);
            let contiguous: Contiguous = match kernel {
                Some(kernel) => kernel.contiguous(),
                None if op == ReduceOp::Replace => copy_bytes,
                None => |_, _, _| {},
            };
            Self { element, op, size, most: usize::MAX, kernel, contiguous }
        };
        Some(ALL[usize::from(element.code())][op as usize].get_or_init(make))
            .filter(|it| it.kernel.is_some() || matches!(op, ReduceOp::NoOp | ReduceOp::Replace))
    }

    /// Finds only what [`Self::learn`] has been told.
    #[inline(always)]
    pub fn recall(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        KNOWN.get((datatype.address(), op.address()))
    }

    /// Takes note if both are predefined and go together, and the type has no padding but at its end.
    pub fn learn(datatype: Datatype, op: OpHandle) {
        let find = || {
            (Self::recall(datatype, op).is_none()
                && datatype.true_bounds() == (0, datatype.size() as isize))
                .then_some(())?;
            Self::new(Element::of(datatype.named()?)?, op.predefined()?)
        };
        if let Some(&found) = find() {
            let most = if datatype.is_dense() { usize::MAX } else { 1 };
            KNOWN.insert((datatype.address(), op.address()), Self { most, ..found });
        }
    }

    /// Of an element.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size.into()
    }

    /// Whether the origin's buffer is read at all.
    pub fn has_operand(&self) -> bool {
        self.op != ReduceOp::NoOp
    }

    /// Whether [`Self::apply`] needs blocks that hold whole elements.
    pub fn needs_whole_elements(&self) -> bool {
        self.kernel.is_some() && !self.element.is_pair()
    }

    /// Combines `bytes` of whole elements that lie together on both sides.
    ///
    /// # Safety
    /// `bytes` must be writable at `target`, and readable at `origin` if there is an operand.
    #[inline(always)]
    pub unsafe fn apply_contiguous(&self, target: usize, origin: usize, bytes: usize) {
        // SAFETY: both sides hold `bytes`, and a kernel gets whole elements.
        unsafe { (self.contiguous)(target, origin, bytes) }
    }

    /// Combines the next `bytes` of two layouts, which must be whole elements.
    ///
    /// # Safety
    /// The target's bytes must be writable, and the origin's readable if there is an operand.
    pub unsafe fn apply(
        &self,
        target: &mut Cursor<impl Runs>,
        origin: &mut Cursor<impl Runs>,
        bytes: usize,
    ) {
        // SAFETY: `zip` gives only blocks among those bytes, and no block splits an element.
        unsafe {
            match self.kernel {
                Some(_) if self.element.is_pair() => self.apply_packed(target, origin, bytes),
                Some(kernel) => {
                    zip(target, origin, bytes, |blocks| match blocks.length == self.size() {
                        true => (kernel.singles)(blocks),
                        false => {
                            blocks.for_each(|to, from| (self.contiguous)(to, from, blocks.length))
                        }
                    })
                }
                None if self.has_operand() => copy_layout(target, origin, bytes),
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
        const ROOM: usize = 512;
        let (mut values, mut operands) = ([0_u8; ROOM], [0_u8; ROOM]);
        let (values, operands) = (values.as_mut_ptr() as usize, operands.as_mut_ptr() as usize);
        while bytes > 0 {
            let piece = bytes.min(ROOM - ROOM % self.size());
            let packed = |start| Cursor::contiguous(start, piece);
            // SAFETY: both copies have room for the piece, and both layouts hold it.
            unsafe {
                copy_layout(&mut packed(values), &mut target.clone(), piece);
                copy_layout(&mut packed(operands), origin, piece);
                self.apply_contiguous(values, operands, piece);
                copy_layout(target, &mut packed(values), piece);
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
        // SAFETY: each address is valid for a `T`, at any alignment.
        unsafe {
            let read = |address: usize| (address as *const T).read_unaligned();
            let old = read(target);
            if old == read(compare) {
                (target as *mut T).write_unaligned(read(new));
            }
            (result as *mut T).write_unaligned(old);
        }
    }
    // SAFETY: each arm takes a type of `size` bytes.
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
