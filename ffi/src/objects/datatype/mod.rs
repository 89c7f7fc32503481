//! Datatypes, read from the description that Open MPI compiles in `MPI_Type_commit`.
//!
//! Reading it in place costs no call, no allocation and no cache that a freed type could leave
//! stale, and the layout is by construction the one that `MPI_Pack` and `MPI_Send` use.

pub mod probe;

pub(crate) use probe::reads_datatypes;

use crate::library::abi::{self, Handle};
use crate::library::ompi;
use crate::library::predefined::{Basic, FAMILIES, Family};
use std::marker::PhantomData;

/// An `MPI_Datatype` as the user gave it, for the length of that call.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Datatype<'call>(Handle, PhantomData<&'call abi::Datatype>);

/// One instruction of a datatype's description.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// `count` blocks of `length` bytes, `stride` apart.
    Blocks {
        offset: isize,
        length: usize,
        count: usize,
        stride: isize,
    },
    /// The steps up to the matching [`Step::End`] apply `count` times, `stride` apart.
    Repeat {
        count: usize,
        stride: isize,
    },
    End,
}

/// The description of one instance of a datatype.
#[derive(Clone, Copy)]
pub struct Steps<'call> {
    entries: &'call [abi::Entry],
    basic_types: *const *const abi::Datatype,
}

impl<'call> Datatype<'call> {
    /// Names a predefined type for good, and any other for the length of the call.
    pub fn address(self) -> usize {
        self.0.addr()
    }

    fn fields(self) -> &'call abi::Datatype {
        // SAFETY: a handle is null or points to a datatype that does not change during the call.
        unsafe { self.0.cast::<abi::Datatype>().as_ref() }.expect("checked by `is_usable`")
    }

    /// Whether it is a committed type. The other methods may panic if not.
    pub fn is_usable(self) -> bool {
        !self.0.is_null()
            && self.fields().flags & abi::DATATYPE_COMMITTED != 0
            && self.0 != ompi().symbols.ompi_mpi_datatype_null
    }

    /// Whether it is committed, and any number of instances fill one range of bytes in order.
    pub fn is_dense(self) -> bool {
        const DENSE: u16 =
            abi::DATATYPE_COMMITTED | abi::DATATYPE_CONTIGUOUS | abi::DATATYPE_NO_GAPS;
        !self.0.is_null() && self.fields().flags & DENSE == DENSE
    }

    pub fn size(self) -> usize {
        self.fields().size
    }

    /// The distance from one instance to the next.
    pub fn extent(self) -> isize {
        self.fields().ub.wrapping_sub(self.fields().lb)
    }

    /// The offsets of the first byte of one instance, and of the byte after its last.
    pub fn true_bounds(self) -> (isize, isize) {
        (self.fields().true_lb, self.fields().true_ub)
    }

    pub fn steps(self) -> Steps<'call> {
        let description = &self.fields().optimised;
        let entries = match description.used {
            0 => &[],
            // SAFETY: a committed type owns that many entries for as long as it lives.
            used => unsafe { std::slice::from_raw_parts(description.entries, used) },
        };
        Steps { entries, basic_types: ompi().symbols.opal_datatype_basicDatatypes }
    }

    /// What it is, if it is a named predefined type.
    pub fn named(self) -> Option<Basic> {
        let family = *FAMILIES.get((self.address(), 0))?;
        Some(Basic { family, size: self.size() })
    }

    /// What it is, if it is predefined: named, or made by `MPI_Type_create_f90_*`.
    pub fn predefined(self) -> Option<Basic> {
        self.named().or_else(|| {
            let family = match (self.combiner(), self.size()) {
                (abi::COMBINER_F90_INTEGER, _) => Family::Signed,
                // Open MPI makes the widest kinds from C's long double.
                (abi::COMBINER_F90_REAL, 16) => Family::LongDouble,
                (abi::COMBINER_F90_REAL, _) => Family::Real,
                (abi::COMBINER_F90_COMPLEX, 32) => Family::LongDoubleComplex,
                (abi::COMBINER_F90_COMPLEX, _) => Family::Complex,
                _ => return None,
            };
            Some(Basic { family, size: self.size() })
        })
    }

    fn combiner(self) -> i32 {
        let (mut combiner, envelope) = (0, ompi().symbols.PMPI_Type_get_envelope);
        // SAFETY: the type is usable, and the outputs are writable.
        unsafe {
            match ompi().of_6.as_ref().map(|it| it.PMPI_Type_get_envelope_c) {
                // The other call is a fatal error on a type that was made with large counts.
                Some(large) => large(self.0, &mut 0, &mut 0, &mut 0, &mut 0, &mut combiner),
                None => envelope(self.0, &mut 0, &mut 0, &mut 0, &mut combiner),
            }
        };
        combiner
    }

    /// The predefined type that it is built from, if there is just one.
    pub fn base(self) -> Option<Basic> {
        self.named().or_else(|| {
            let find = ompi().symbols.ompi_datatype_get_single_predefined_type_from_args;
            // SAFETY: the type is usable; the result is null or lives at least as long.
            let base = Self(unsafe { find(self.0) }, PhantomData);
            base.is_usable().then(|| base.predefined())?
        })
    }
}

impl Steps<'_> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, index: usize) -> Option<Step> {
        let entry = self.entries.get(index)?;
        Some(match entry.kind {
            abi::ENTRY_LOOP => {
                Step::Repeat { count: entry.block_length[0] as usize, stride: entry.displacement }
            }
            abi::ENTRY_END_LOOP => Step::End,
            kind => {
                // SAFETY: every other kind is an index into Open MPI's table of basic types.
                let element = unsafe { (**self.basic_types.add(kind.into())).size };
                let elements: usize = zerocopy::transmute!(entry.block_length);
                Step::Blocks {
                    offset: entry.displacement,
                    length: elements * element,
                    count: entry.count as usize,
                    stride: entry.extent,
                }
            }
        })
    }
}
