//! The operations, and the loops that apply them at any alignment.

use super::number::{Number, Pair};
use crate::memory::layout::Strided;
use num_traits::PrimInt;
use std::mem::MaybeUninit;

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
    // With no branch, and a field at a time, the compiler makes vectors of it.
    let takes_b = b_is_better | (({ a.value } == { b.value }) & ({ b.index } < { a.index }));
    Pair {
        value: if takes_b { b.value } else { a.value },
        index: if takes_b { b.index } else { a.index },
    }
}

/// Combines `bytes` of whole elements, which must be valid at both addresses.
pub type Contiguous = unsafe fn(target: usize, origin: usize, bytes: usize);

/// One operation on one type.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// For blocks of one element each.
    pub singles: unsafe fn(&Strided),
    /// For any processor, and for one with AVX2.
    loops: [Contiguous; 2],
}

/// The bytes of four vectors, which one turn of a loop combines.
const TURN: usize = 128;

/// AVX-512 is slower: each of its loads from a buffer of `malloc` spans two cache lines.
fn has_avx2() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl Kernel {
    pub const fn vector<T: Copy, C: Combine<T>>() -> Self {
        Self { singles: singles::<T, C>, loops: [contiguous::<T, C>, contiguous_avx2::<T, C>] }
    }

    /// For types that no vector instruction takes.
    pub const fn scalar<T: Copy, C: Combine<T>>() -> Self {
        Self { singles: singles::<T, C>, loops: [scalar::<T, C>; 2] }
    }

    /// The one for this processor.
    pub fn contiguous(&self) -> Contiguous {
        self.loops[usize::from(has_avx2())]
    }
}

/// Combines `count` elements, at most [`TURN`]. All loads come before all stores, so with a constant count
/// the compiler makes vectors of them, and needs no test for an overlap.
#[inline(always)]
unsafe fn combine<T: Copy, C: Combine<T>>(target: usize, origin: usize, count: usize) {
    let (target, origin) = (target as *mut T, origin as *const T);
    let results = &mut [MaybeUninit::<T>::uninit(); TURN][..count];
    // SAFETY: the caller vouches for that many elements at each address, and each result is written first.
    unsafe {
        for (index, result) in results.iter_mut().enumerate() {
            result.write(C::combine(
                target.add(index).read_unaligned(),
                origin.add(index).read_unaligned(),
            ));
        }
        for (index, result) in results.iter().enumerate() {
            target.add(index).write_unaligned(result.assume_init());
        }
    }
}

unsafe fn singles<T: Copy, C: Combine<T>>(blocks: &Strided) {
    // SAFETY: the caller vouches for an element in every block.
    blocks.for_each(|target, origin| unsafe { combine::<T, C>(target, origin, 1) });
}

unsafe fn scalar<T: Copy, C: Combine<T>>(target: usize, origin: usize, bytes: usize) {
    let mut at = 0;
    while at < bytes {
        // SAFETY: an element lies there.
        unsafe { combine::<T, C>(target + at, origin + at, 1) };
        at += size_of::<T>();
    }
}

/// Whole turns, and then one step for each bit of the rest. The size of `T` must be a power of two.
#[inline(always)]
unsafe fn contiguous<T: Copy, C: Combine<T>>(target: usize, origin: usize, bytes: usize) {
    let mut done = 0;
    macro_rules! step {
        ($bytes:expr) => {{
            // SAFETY: that many bytes are left, of whole elements.
            unsafe { combine::<T, C>(target + done, origin + done, $bytes / size_of::<T>()) };
            done += $bytes;
        }};
    }
    macro_rules! steps {
        ($($bit:literal)*) => {$(
            if $bit >= size_of::<T>() && bytes & $bit != 0 {
                step!($bit);
                if done == bytes {
                    return;
                }
            }
        )*};
    }
    if bytes == size_of::<T>() {
        // SAFETY: it is one element.
        return unsafe { combine::<T, C>(target, origin, 1) };
    }
    if bytes >= 16 {
        while bytes - done >= TURN {
            step!(32);
            step!(32);
            step!(32);
            step!(32);
        }
        steps!(64 32 16);
    }
    steps!(8 4 2 1);
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
unsafe fn contiguous_avx2<T: Copy, C: Combine<T>>(target: usize, origin: usize, bytes: usize) {
    // SAFETY: both addresses are valid for those bytes.
    unsafe { contiguous::<T, C>(target, origin, bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The MPI tests reach only the loop that their processor picks.
    #[test]
    fn every_loop_is_right_at_odd_addresses_and_every_length() {
        let origin: Vec<u8> = (0..1001_u32).map(|i| (i * 151) as u8).collect();
        let maximum =
            |pair: &[u8]| u16::from_ne_bytes([pair[0], pair[1]]).max(0x8080).to_ne_bytes();
        let expected: Vec<u8> = origin.chunks_exact(2).flat_map(maximum).collect();
        let loops = &Kernel::vector::<u16, Max>().loops[..=usize::from(has_avx2())];
        for (apply, bytes) in
            loops.iter().flat_map(|it| (2..=1000).step_by(2).map(move |bytes| (it, bytes)))
        {
            let mut target = vec![0x80_u8; 1001];
            // SAFETY: both vectors hold that many bytes.
            unsafe { apply(target.as_mut_ptr() as usize + 1, origin.as_ptr() as _, bytes) };
            assert!(target[1 + bytes..].iter().all(|&it| it == 0x80), "{bytes}");
            assert_eq!(target[1..][..bytes], expected[..bytes]);
        }
    }
}
