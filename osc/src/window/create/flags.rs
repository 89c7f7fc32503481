//! What each rank says of itself when a window is created, so that all decide alike.

use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Flags(u16);

bitflags::bitflags! {
    impl Flags: u16 {
        /// Its hints ask for these.
        const NIC_ATOMICS = 1;
        const NIC_LOCKS = 1 << 1;
        const FINDS_RACES = 1 << 2;
        /// The table that it has guessed has mapped its blocks before.
        const WAS_MAPPED = 1 << 3;
        /// See `sync::HAS_LOCKED_ONE`.
        const HAS_LOCKED_ONE = 1 << 4;
        const HAS_LOCKED_ALL = 1 << 5;
        const IS_ON_DEVICE = 1 << 6;
        /// Open MPI then takes buffers that ferry cannot tell from the host's.
        const HAS_INTEL_GPU = 1 << 7;
        const ASKS_FOR_FERRY = 1 << 8;
        /// For ofi, for TCP, or for a certain RDMA device.
        const ASKS_FOR_NETWORK = 1 << 9;
        const USES_TOOL = 1 << 10;
        /// Only a rank whose host has a `Fabric` says so.
        const SPANS_HOSTS = 1 << 11;
        const WATCHES_WAITS = 1 << 12;
    }
}

impl Flags {
    pub fn when(self, is_true: bool) -> Self {
        if is_true { self } else { Self::empty() }
    }
}
