//! What the predefined datatypes and operations mean.

use super::abi::Handle;
use super::handle_map::HandleMap;
use super::symbols;

/// How the bytes of a predefined datatype are to be read. Sizes come from Open MPI, since those of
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
#[repr(u8)]
pub enum ReduceOp {
    #[strum(to_string = "NO_OP")]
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

impl ReduceOp {
    /// Each at the index of its discriminant.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

/// An `MPI_Op` as the user gave it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OpHandle(Handle);

impl OpHandle {
    /// Names a predefined operation for good.
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// `None` for `MPI_OP_NULL` and user-defined operations.
    pub fn predefined(self) -> Option<ReduceOp> {
        OPS.get((self.address(), 0)).copied()
    }
}

/// Open MPI's symbols, without their `ompi_mpi_` prefix.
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
    (Family::Logical, "c_bool cxx_bool logical logical1 logical2 logical4 logical8 logical16"),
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

pub(crate) static FAMILIES: HandleMap<Family, 256> = HandleMap::empty();
static OPS: HandleMap<ReduceOp, 64> = HandleMap::empty();

/// Fills both tables. Types that this Open MPI was built without are left out.
pub(crate) fn resolve() {
    let key = |name: &str| Some((symbols::find(&format!("ompi_mpi_{name}"))?.addr().get(), 0));
    let of_char = if std::ffi::c_char::MIN != 0 { Family::Signed } else { Family::Unsigned };
    for (family, names) in DATATYPES.into_iter().chain([(of_char, "char")]) {
        names.split_whitespace().filter_map(key).for_each(|key| _ = FAMILIES.insert(key, family));
    }
    for &op in ReduceOp::ALL {
        key(&format!("op_{op}").to_lowercase()).map(|key| OPS.insert(key, op));
    }
}
