//! The first exchange of every creation, which makes sure that all ranks run the same ferry.

use ferry_ffi::{Comm, Result, error};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// With a hash of the sources, since the protocol also changes between releases.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("FERRY_SOURCE_HASH"));

/// This layout must never change: with another size, `MPI_Allgather` would truncate or hang before any
/// rank saw a version. What does not fit the body needs a second exchange.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Envelope {
    /// Text, padded with zeros.
    version: [u8; 32],
    body: [u8; 224],
}

/// [`Comm::all_gather`], which fails on every rank if two have different versions.
pub fn all_gather<T: FromBytes + IntoBytes + Immutable>(comm: &Comm, mine: T) -> Result<Vec<T>> {
    let mut own = Envelope::new_zeroed();
    const { assert!(VERSION.len() <= 32 && size_of::<T>() <= 224) };
    own.version[..VERSION.len()].copy_from_slice(VERSION.as_bytes());
    own.body[..size_of::<T>()].copy_from_slice(mine.as_bytes());
    let all = comm.all_gather(own)?;
    if let Some(rank) = all.iter().position(|it| it.version != all[0].version) {
        let [first, other] =
            [0, rank].map(|it| String::from_utf8_lossy(&all[it].version).replace('\0', ""));
        let error = error!(
            Other,
            "the ranks of a window have different versions of ferry: rank 0 has {first}, and rank \
             {rank} has {other}"
        );
        // Open MPI turns it into a bare `MPI_ERR_WIN`.
        error.print();
        return Err(error);
    }
    Ok(all.iter().map(|it| T::read_from_prefix(&it.body).expect("it fits").0).collect())
}
