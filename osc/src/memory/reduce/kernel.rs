//! The operations, and the loops that apply them at any alignment.

use super::number::{Number, Pair};
use crate::memory::layout::Strided;
use num_traits::PrimInt;

pub trait Combine<T> {
    fn combine(target: T, origin: T) -> T;
}

pub trait Ordered: Copy + PartialOrd {}
impl<T: Copy + PartialOrd> Ordered for T {}
pub trait Integer: From<bool> + PrimInt {}
impl<T: From<bool> + PrimInt> Integer for T {}

macro_rules! operations {
    ($($name:ident<$($parameter:ident: $bound:ident),*>($a:ident, $b:ident: $type:ty) => $result:expr;)*) => {$(
        pub struct $name;

        impl<$($parameter: $bound),*> Combine<$type> for $name {
            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type {
                $result
            }
        }
    )*};
}

operations! {
    Sum<T: Number>(a, b: T) => a.add(b);
    Prod<T: Number>(a, b: T) => a.multiply(b);
    Max<T: Ordered>(a, b: T) => if a < b { b } else { a };
    Min<T: Ordered>(a, b: T) => if b < a { b } else { a };
    Land<T: Integer>(a, b: T) => (!a.is_zero() & !b.is_zero()).into();
    Lor<T: Integer>(a, b: T) => (!a.is_zero() | !b.is_zero()).into();
    Lxor<T: Integer>(a, b: T) => (!a.is_zero() ^ !b.is_zero()).into();
    Band<T: Integer>(a, b: T) => a & b;
    Bor<T: Integer>(a, b: T) => a | b;
    Bxor<T: Integer>(a, b: T) => a ^ b;
    MaxLoc<V: Ordered, I: Ordered>(a, b: Pair<V, I>) => best(a, b, { a.value } < { b.value });
    MinLoc<V: Ordered, I: Ordered>(a, b: Pair<V, I>) => best(a, b, { b.value } < { a.value });
}

/// The lower index wins a tie.
#[inline(always)]
fn best<V: Ordered, I: Ordered>(a: Pair<V, I>, b: Pair<V, I>, b_is_better: bool) -> Pair<V, I> {
    if b_is_better || ({ a.value } == { b.value } && { b.index } < { a.index }) { b } else { a }
}

type Many = unsafe fn(&Strided);

/// One operation on one type. Its functions need addresses that are valid for whole elements.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub one: unsafe fn(target: usize, origin: usize),
    /// For any processor, and for one with AVX2.
    loops: [Many; 2],
}

/// AVX-512 is slower: each of its loads from a buffer of `malloc` spans two cache lines.
fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl Kernel {
    pub const fn new<T: Copy, C: Combine<T>>() -> Self {
        Self { one: one::<T, C>, loops: [many::<T, C>, many_avx2::<T, C>] }
    }

    /// # Safety
    /// `bytes` must be writable at `target` and readable at `origin`.
    #[inline(never)]
    pub unsafe fn apply_contiguous(&self, target: usize, origin: usize, bytes: usize) {
        // SAFETY: it is one block, valid on both sides, and `many` suits this processor.
        unsafe { self.many()(&Strided::contiguous(target, origin, bytes)) }
    }

    pub fn many(&self) -> Many {
        self.loops[usize::from(has_avx2())]
    }
}

#[inline(always)]
unsafe fn one<T: Copy, C: Combine<T>>(target: usize, origin: usize) {
    let (target, origin) = (target as *mut T, origin as *const T);
    // SAFETY: the caller vouches for one element at each address.
    unsafe { target.write_unaligned(C::combine(target.read_unaligned(), origin.read_unaligned())) }
}

#[inline(always)]
unsafe fn many<T: Copy, C: Combine<T>>(blocks: &Strided) {
    // SAFETY: the caller vouches for every block.
    unsafe {
        match blocks.length / size_of::<T>() {
            1 => blocks.for_each(|target, origin| one::<T, C>(target, origin)),
            elements => blocks.for_each(
                #[inline(always)]
                |target, origin| {
                    for index in 0..elements {
                        let (to, from) =
                            ((target as *mut T).add(index), (origin as *const T).add(index));
                        to.write_unaligned(C::combine(to.read_unaligned(), from.read_unaligned()));
                    }
                },
            ),
        }
    }
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn many_avx2<T: Copy, C: Combine<T>>(blocks: &Strided) {
    // SAFETY: every block is valid for whole elements.
    unsafe { many::<T, C>(blocks) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The MPI tests reach only the loop that their processor picks.
    #[test]
    fn every_loop_is_right_at_odd_addresses() {
        let origin: Vec<u8> = (0..1001_u32).map(|i| (i * 151) as u8).collect();
        let maximum =
            |pair: &[u8]| u16::from_ne_bytes([pair[0], pair[1]]).max(0x8080).to_ne_bytes();
        let expected: Vec<u8> = origin.chunks_exact(2).flat_map(maximum).collect();
        for many in &Kernel::new::<u16, Max>().loops[..=usize::from(has_avx2())] {
            let mut target = vec![0x80_u8; 1001];
            let blocks =
                Strided::contiguous(target.as_mut_ptr() as usize + 1, origin.as_ptr() as _, 1000);
            // SAFETY: both vectors hold the block.
            unsafe { many(&blocks) };
            assert_eq!(target[1..], expected);
        }
    }
}
