//! Which operations each predefined type has.

use super::kernel::*;
#[cfg(target_arch = "aarch64")]
use super::number::Quad as LongDouble;
use super::number::{Complex, Half, Pair, Quad};
#[cfg(target_arch = "x86_64")]
use super::x87::LongDouble;
use ferry_ffi::{Basic, Family, ReduceOp};

/// A predefined type, by its row in the table. Types that are read alike share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element(pub(super) u8);

struct Row {
    basic: Basic,
    kernels: [Option<Kernel>; ReduceOp::ALL.len()],
}

macro_rules! rows {
    ($($family:ident: $kernel:ident [$($type:ty),*] $ops:tt;)*) => {
        [$($(rows!(@row $family $kernel $type, $ops),)*)*]
    };
    (@row $family:ident $kernel:ident $type:ty, [$($op:ident)*]) => {{
        #[allow(unused_mut)]
        let mut kernels = [None; ReduceOp::ALL.len()];
        $(kernels[ReduceOp::$op as usize] = Some(Kernel::$kernel::<$type, $op>());)*
        Row { basic: Basic { family: Family::$family, size: size_of::<$type>() }, kernels }
    }};
}

static ROWS: &[Row] = &rows! {
    Signed: vector [i8, i16, i32, i64] [Sum Prod Max Min Land Lor Lxor Band Bor Bxor];
    Signed: scalar [i128] [Sum Prod Max Min Land Lor Lxor Band Bor Bxor];
    Unsigned: vector [u8, u16, u32, u64] [Sum Prod Max Min Land Lor Lxor Band Bor Bxor];
    Logical: vector [u8, u16, u32, u64] [Land Lor Lxor];
    Real: vector [f32, f64] [Sum Prod Max Min];
    Real: scalar [Half, Quad] [Sum Prod Max Min];
    LongDouble: scalar [LongDouble] [Sum Prod Max Min];
    Complex: vector [Complex<f32>, Complex<f64>] [Sum Prod];
    Complex: scalar [Complex<Half>, Complex<Quad>] [Sum Prod];
    LongDoubleComplex: scalar [Complex<LongDouble>] [Sum Prod];
    SignedAndInt: vector [Pair<i32, i32>] [MaxLoc MinLoc];
    SignedAndInt: scalar [Pair<i16, i32>, Pair<i64, i32>] [MaxLoc MinLoc];
    RealAndInt: vector [Pair<f32, i32>] [MaxLoc MinLoc];
    RealAndInt: scalar [Pair<f64, i32>] [MaxLoc MinLoc];
    LongDoubleAndInt: scalar [Pair<LongDouble, i32>] [MaxLoc MinLoc];
    TwoSigned: vector [Pair<i32, i32>, Pair<i64, i64>] [MaxLoc MinLoc];
    TwoReals: vector [Pair<f32, f32>, Pair<f64, f64>] [MaxLoc MinLoc];
    TwoReals: scalar [Pair<Quad, Quad>] [MaxLoc MinLoc];
    Opaque: scalar [u8, u32, [u8; 16], [u8; 32]] [];
};

/// The row of each family and size, or one past all rows.
static INDEX: [[u8; Element::MAX_SIZE + 1]; Family::Opaque as usize + 1] = {
    let mut index = [[u8::MAX; Element::MAX_SIZE + 1]; Family::Opaque as usize + 1];
    let mut row = 0;
    while row < ROWS.len() {
        index[ROWS[row].basic.family as usize][ROWS[row].basic.size] = row as u8;
        row += 1;
    }
    index
};

impl Element {
    pub(super) const COUNT: usize = ROWS.len();
    pub const MAX_SIZE: usize = 32;

    pub fn of(basic: Basic) -> Option<Self> {
        Self::from_code(*INDEX[basic.family as usize].get(basic.size)?)
    }

    /// Stands for elements of several types, where they are only moved.
    pub fn byte() -> Self {
        Self::of(Basic { family: Family::Opaque, size: 1 }).expect("it has a row")
    }

    pub fn from_code(code: u8) -> Option<Self> {
        (usize::from(code) < ROWS.len()).then_some(Self(code))
    }

    /// Its number in messages.
    pub fn code(self) -> u8 {
        self.0
    }

    const fn row(self) -> &'static Row {
        &ROWS[self.0 as usize]
    }

    /// Without padding.
    pub const fn size(self) -> usize {
        self.row().basic.size
    }

    pub fn is_pair(self) -> bool {
        self.kernel(ReduceOp::MaxLoc).is_some()
    }

    pub fn is_integer(self) -> bool {
        matches!(self.row().basic.family, Family::Signed | Family::Unsigned)
    }

    pub(super) const fn kernel(self, op: ReduceOp) -> Option<&'static Kernel> {
        self.row().kernels[op as usize].as_ref()
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.row().basic.fmt(formatter)
    }
}
