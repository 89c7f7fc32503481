//! Arithmetic on the values that elements hold.

use rustc_apfloat::{Float, ieee};
use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::Sub;

pub trait Number: Copy {
    fn add(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
}

macro_rules! native {
    ($($type:ty),*: $add:path, $multiply:path) => {$(
        impl Number for $type {
            #[inline(always)]
            fn add(self, other: Self) -> Self {
                $add(self, other)
            }

            #[inline(always)]
            fn multiply(self, other: Self) -> Self {
                $multiply(self, other)
            }
        }

        )*};
}

native!(i8, i16, i32, i64, i128, u8, u16, u32, u64: Self::wrapping_add, Self::wrapping_mul);
native!(f32, f64: std::ops::Add::add, std::ops::Mul::mul);

/// A format that stable Rust lacks, computed in software and rounded as the hardware would.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Soft<F, Bits>(Bits, PhantomData<F>);

pub type Half = Soft<ieee::Half, u16>;
pub type Quad = Soft<ieee::Quad, u128>;

pub trait Storage: Copy + Into<u128> + TryFrom<u128> {}

impl Storage for u16 {}
impl Storage for u128 {}

impl<F: Float, Bits: Storage> Soft<F, Bits> {
    fn value(self) -> F {
        F::from_bits(self.0.into())
    }

    fn new(value: F) -> Self {
        Self(value.to_bits().try_into().ok().expect("the storage is wide enough"), PhantomData)
    }
}

impl<F: Float, Bits: Storage> Number for Soft<F, Bits> {
    fn add(self, other: Self) -> Self {
        Self::new((self.value() + other.value()).value)
    }

    fn multiply(self, other: Self) -> Self {
        Self::new((self.value() * other.value()).value)
    }
}

impl<F: Float, Bits: Storage> PartialEq for Soft<F, Bits> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl<F: Float, Bits: Storage> PartialOrd for Soft<F, Bits> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value().partial_cmp(&other.value())
    }
}

impl<F: Float, Bits: Storage> Sub for Soft<F, Bits> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new((self.value() - other.value()).value)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<T>(T, T);

impl<T: Number + Sub<Output = T>> Number for Complex<T> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0), self.1.add(other.1))
    }

    #[inline(always)]
    fn multiply(self, other: Self) -> Self {
        let (Self(a, b), Self(c, d)) = (self, other);
        Self(a.multiply(c) - b.multiply(d), a.multiply(d).add(b.multiply(c)))
    }
}

/// A value and its index, as `MPI_Pack` would lay them out.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Pair<V: Copy, I: Copy> {
    pub value: V,
    pub index: I,
}
