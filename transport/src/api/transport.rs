//! The names of the transports, and which of them two processes share.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Shm,
    Verbs,
    Ofi,
    Tcp,
}

impl Transport {
    /// The one that reaches only this host, and maps its memory.
    pub const LOCAL: Self = Self::Shm;
    pub const ALL: [Self; 4] = [Self::Shm, Self::Verbs, Self::Ofi, Self::Tcp];

    /// As settings and info keys spell it.
    pub fn name(self) -> &'static str {
        ["shm", "verbs", "ofi", "tcp"][self as usize]
    }

    /// In any letter case. Open MPI calls its own shared memory `sm` and `vader`.
    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "sm" | "vader" => Some(Self::Shm),
            name => Self::ALL.into_iter().find(|transport| transport.name() == name),
        }
    }

    /// As text spells it.
    pub fn title(self) -> &'static str {
        if self == Self::Tcp { "TCP" } else { self.name() }
    }

    pub fn is_local(self) -> bool {
        self == Self::LOCAL
    }

    pub fn has_rma(self) -> bool {
        matches!(self, Self::Verbs | Self::Ofi)
    }

    /// What the statistics call its way to move bytes without a message.
    pub fn direct_path(self) -> Option<&'static str> {
        [Some("shm single copy"), Some("RDMA"), Some("ofi RMA"), None][self as usize]
    }

    /// Whether it is the one for a [`Fabric`](crate::fabric::Fabric).
    pub fn is_for_fabrics(self) -> bool {
        self == Self::Ofi
    }
}

/// A set of transports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Transports(u32);

impl Transports {
    pub const LOCAL: Self = Self(1 << Transport::LOCAL as u32);

    pub fn has_local(self) -> bool {
        self.iter().any(Transport::is_local)
    }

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

    /// Reads a list as Open MPI reads one of components: `^` in front means all but these, and an
    /// empty list means all. `None` if a name is unknown, or no transport is left.
    pub fn parse(list: &str) -> Option<Self> {
        let excludes = list.is_empty() || list.starts_with('^');
        let names = list.trim_start_matches('^').split(',').map(str::trim);
        let named = names
            .filter(|name| !name.is_empty())
            .try_fold(Self::default(), |set, name| Some(set.with(Transport::named(name)?)))?;
        let chosen = Transport::ALL.into_iter().filter(|&it| named.has(it) != excludes);
        Some(chosen.fold(Self::default(), Self::with)).filter(|&set| set != Self::default())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_open_mpi_reads_them() {
        for (list, expected) in [
            ("tcp, shm", c"shm,tcp"),
            ("SM,Verbs,", c"shm,verbs"),
            ("vader", c"shm"),
            ("^verbs", c"shm,ofi,tcp"),
            ("^^sm,TCP", c"verbs,ofi"),
            ("", c"shm,verbs,ofi,tcp"),
        ] {
            assert_eq!(Transports::parse(list).map(Transports::names), Some(expected), "{list}");
        }
        for list in ["smoke", "^smoke", "shm,^tcp", "^shm,verbs,ofi,tcp", ","] {
            assert_eq!(Transports::parse(list), None, "{list}");
        }
    }
}
