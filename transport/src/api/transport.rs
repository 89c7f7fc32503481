//! The names of the transports, and which of them two processes share.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Shm,
    Verbs,
    Tcp,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Shm, Self::Verbs, Self::Tcp];

    /// As settings and info keys spell it.
    pub fn name(self) -> &'static str {
        ["shm", "verbs", "tcp"][self as usize]
    }

    /// As text spells it.
    pub fn title(self) -> &'static str {
        if self == Self::Tcp { "TCP" } else { self.name() }
    }

    pub fn has_rma(self) -> bool {
        self == Self::Verbs
    }
}

/// A set of transports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Transports(u32);

impl Transports {
    pub fn with(self, transport: Transport) -> Self {
        Self(self.0 | 1 << transport as u32)
    }

    pub fn has(self, transport: Transport) -> bool {
        self.with(transport) == self
    }

    pub fn iter(self) -> impl Iterator<Item = Transport> {
        Transport::ALL.into_iter().filter(move |&transport| self.has(transport))
    }

    /// With commas between them.
    pub fn names(self) -> &'static CStr {
        static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
            let join =
                |bits| Vec::from_iter(Transports(bits).iter().map(Transport::name)).join(",");
            (0..1 << Transport::ALL.len()).flat_map(|bits| CString::new(join(bits))).collect()
        });
        &NAMES[self.0 as usize]
    }

    pub fn parse(names: &str) -> Option<Self> {
        let find = |name: &str| Transport::ALL.into_iter().find(|it| it.name() == name.trim());
        names.split(',').try_fold(Self::default(), |set, name| Some(set.with(find(name)?)))
    }
}

/// For each transport, the kind of fabric that a process is on, or zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Fabrics([u8; 4]);

impl Fabrics {
    pub fn with(mut self, transport: Transport, kind: u8) -> Self {
        self.0[transport as usize] = kind;
        self
    }

    /// Best first, so both processes find the same.
    pub fn shared_with(self, other: Self) -> impl Iterator<Item = Transport> {
        let is_shared = move |index: usize| self.0[index] != 0 && self.0[index] == other.0[index];
        Transport::ALL.into_iter().filter(move |&transport| is_shared(transport as usize))
    }
}
