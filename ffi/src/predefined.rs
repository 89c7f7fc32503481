//! What the predefined datatypes and operations mean.

use crate::abi::Handle;
use crate::host::host;
use crate::symbols;

/// How the bytes of a predefined datatype are to be read. Sizes come from the host, since those of
/// the Fortran types depend on how it was built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Signed,
    Unsigned,
    Logical,
    /// IEEE 754 binary formats.
    Real,
    LongDouble,
    Complex,
    LongDoubleComplex,
    /// A value and a C `int`, for `MPI_MAXLOC` and `MPI_MINLOC`.
    SignedAndInt,
    RealAndInt,
    LongDoubleAndInt,
    /// Fortran's pairs, whose index has the type of the value.
    TwoSigned,
    TwoReals,
    /// No arithmetic is defined on it.
    Opaque,
}

/// A predefined datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Basic {
    pub family: Family,
    /// Without padding, as `MPI_Type_size` gives it.
    pub size: usize,
}

impl std::fmt::Display for Basic {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        use Family::*;
        let kind = match self.family {
            Signed => "signed integer",
            Unsigned => "unsigned integer",
            Logical => "logical",
            Real => "floating-point",
            LongDouble => "long double",
            Complex => "complex",
            LongDoubleComplex => "long double complex",
            SignedAndInt | TwoSigned => "integer pair",
            RealAndInt | LongDoubleAndInt | TwoReals => "floating-point pair",
            Opaque => "non-arithmetic",
        };
        write!(formatter, "{}-byte {kind}", self.size)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    NoOp,
    Replace,
    Sum,
    Prod,
    Max,
    Min,
    Land,
    Lor,
    Lxor,
    Band,
    Bor,
    Bxor,
    MaxLoc,
    MinLoc,
}

impl Op {
    /// Each at the index of its discriminant.
    pub const ALL: [Self; 14] = {
        use Op::*;
        [NoOp, Replace, Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor, MaxLoc, MinLoc]
    };

    pub fn name(self) -> &'static str {
        const NAMES: [&str; Op::ALL.len()] = [
            "NO_OP", "REPLACE", "SUM", "PROD", "MAX", "MIN", "LAND", "LOR", "LXOR", "BAND", "BOR",
            "BXOR", "MAXLOC", "MINLOC",
        ];
        NAMES[self as usize]
    }
}

/// An `MPI_Op` as the user gave it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OpHandle(Handle);

impl OpHandle {
    /// Names a predefined operation for good.
    #[inline]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// `None` for `MPI_OP_NULL` and user-defined operations.
    #[inline]
    pub fn predefined(self) -> Option<Op> {
        host().predefined.ops.get(self.0)
    }
}

/// The host's symbols, without their `ompi_mpi_` prefix.
const DATATYPES: [(Family, &str); 13] = [
    (
        Family::Signed,
        "signed_char short int long long_long_int int8_t int16_t int32_t int64_t aint \
                      offset count integer integer1 integer2 integer4 integer8 integer16",
    ),
    (
        Family::Unsigned,
        "unsigned_char unsigned_short unsigned unsigned_long unsigned_long_long \
                        uint8_t uint16_t uint32_t uint64_t byte character",
    ),
    (Family::Logical, "c_bool cxx_bool logical logical1 logical2 logical4 logical8"),
    (Family::Real, "short_float float double real dblprec real2 real4 real8 real16"),
    (Family::LongDouble, "long_double"),
    (
        Family::Complex,
        "c_short_float_complex c_complex c_float_complex c_double_complex cplex \
                       cxx_sfltcplex cxx_cplex cxx_dblcplex dblcplex complex4 complex8 complex16 \
                       complex32",
    ),
    (Family::LongDoubleComplex, "c_long_double_complex cxx_ldblcplex ldblcplex"),
    (Family::SignedAndInt, "short_int 2int long_int"),
    (Family::RealAndInt, "float_int double_int"),
    (Family::LongDoubleAndInt, "longdbl_int"),
    (Family::TwoSigned, "2integer"),
    (Family::TwoReals, "2real 2dblprec"),
    (Family::Opaque, "wchar packed 2cplex 2dblcplex"),
];

pub(crate) struct Predefined {
    pub families: ByAddress<Family, 256>,
    ops: ByAddress<Op, 64>,
}

impl Predefined {
    /// Types that this host was built without are left out.
    pub fn resolve() -> Self {
        let mut all = Self { families: ByAddress::new(), ops: ByAddress::new() };
        for (family, names) in DATATYPES {
            names.split_whitespace().for_each(|name| all.families.insert(name, family));
        }
        let char_is_signed = std::ffi::c_char::MIN != 0;
        all.families.insert("char", if char_is_signed { Family::Signed } else { Family::Unsigned });
        for op in Op::ALL {
            all.ops.insert(&format!("op_{}", op.name().to_lowercase()), op);
        }
        all
    }
}

/// A fixed hash table keyed by handle: one multiplication and, as a rule, one comparison.
pub(crate) struct ByAddress<T, const SLOTS: usize>([(usize, Option<T>); SLOTS]);

impl<T: Copy, const SLOTS: usize> ByAddress<T, SLOTS> {
    fn new() -> Self {
        Self([(0, None); SLOTS])
    }

    #[inline]
    fn slot(&self, address: usize) -> usize {
        let mut slot = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2());
        while self.0[slot].0 != address && self.0[slot].0 != 0 {
            slot = (slot + 1) % SLOTS;
        }
        slot
    }

    fn insert(&mut self, name: &str, value: T) {
        if let Some(symbol) = symbols::find(&format!("ompi_mpi_{name}")) {
            let address = symbol.addr().get();
            self.0[self.slot(address)] = (address, Some(value));
        }
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Option<T> {
        self.0[self.slot(handle.addr())].1
    }
}
