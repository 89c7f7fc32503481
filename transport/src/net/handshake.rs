//! How a caller finds a listener, and how each proves to the other that it belongs to the job.
//!
//! The secret never travels. A caller tries several addresses and may reach strangers at some, so
//! its proof covers the address that it dialled and is of no use at another.

use crate::ProcessId;
use crate::verbs::Fabric;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_ADDRESSES: usize = 16;
/// Names the protocol, and reads differently on a host of another byte order.
const MAGIC: u64 = u64::from_be_bytes(*b"ferry/01");

pub type Secret = [u8; blake3::KEY_LEN];

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Address {
    ip: [u8; 16],
    port: u16,
}

impl Address {
    /// Unused ones have port zero.
    fn get(&self) -> Option<SocketAddr> {
        (self.port != 0).then(|| SocketAddr::new(Ipv6Addr::from(self.ip).to_canonical(), self.port))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: address.port() }
    }
}

/// What carries the data between two processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Verbs,
    Tcp,
}

/// What a process can carry data by. Zeros are nothing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub struct Offer {
    tcp: u16,
    fabric: u16,
    atomics: u16,
}

impl Offer {
    pub fn new(tcp: bool, fabric: Option<Fabric>, atomics: bool) -> Self {
        Self {
            tcp: tcp.into(),
            fabric: fabric.map_or(0, |fabric| fabric as u16),
            atomics: atomics.into(),
        }
    }

    /// The best that both have, so both ends find the same.
    pub fn carrier(self, other: Self) -> Option<Carrier> {
        match self.fabric != 0 && self.fabric == other.fabric {
            true => Some(Carrier::Verbs),
            false => self.shares_tcp(other).then_some(Carrier::Tcp),
        }
    }

    pub(super) fn shares_tcp(self, other: Self) -> bool {
        self.tcp & other.tcp != 0
    }

    pub fn has_atomics(self) -> bool {
        self.atomics != 0
    }
}

/// All that a process needs to call a listener. It holds the secret, so only the job may see it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Contact {
    id: ProcessId,
    pub(super) secret: Secret,
    addresses: [Address; MAX_ADDRESSES],
    cm_address: Address,
    pub(super) offer: Offer,
}

impl Contact {
    pub(super) fn new(
        id: ProcessId,
        secret: Secret,
        addresses: impl Iterator<Item = SocketAddr>,
        cm_address: Option<SocketAddr>,
    ) -> Self {
        let cm_address = cm_address.map(Address::from).unwrap_or_default();
        let mut contact = Self { id, secret, cm_address, ..Self::default() };
        contact
            .addresses
            .iter_mut()
            .zip(addresses)
            .for_each(|(slot, address)| *slot = address.into());
        contact
    }

    pub fn id(&self) -> ProcessId {
        self.id
    }

    pub fn offer(&self) -> Offer {
        self.offer
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().filter_map(Address::get)
    }

    /// Where it listens by rdma_cm, if it does.
    pub fn cm_address(&self) -> Option<SocketAddr> {
        self.cm_address.get()
    }
}

/// The first bytes in each direction. rdma_cm carries no more than these 56.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    magic: u64,
    pub from: ProcessId,
    to: ProcessId,
    proof: [u8; blake3::OUT_LEN],
}

/// Who greets. A caller's proof also says what it has come for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    TcpCaller,
    Listener,
    /// It will exchange queue pair addresses over the socket.
    VerbsCaller,
    CmCaller,
}

impl Greeting {
    /// `secret` and `address` are the listener's.
    pub fn new(
        side: Side,
        from: ProcessId,
        to: ProcessId,
        secret: &Secret,
        address: SocketAddr,
    ) -> Self {
        let mut proof = blake3::Hasher::new_keyed(secret);
        proof
            .update([MAGIC, side as u64, from, to].as_bytes())
            .update(Address::from(address).as_bytes());
        Self { magic: MAGIC, from, to, proof: proof.finalize().into() }
    }

    /// Takes the same time wherever two proofs differ.
    pub fn matches(&self, expected: &Self) -> bool {
        (self.magic, self.from, self.to) == (expected.magic, expected.from, expected.to)
            && blake3::Hash::from(self.proof) == blake3::Hash::from(expected.proof)
    }
}

/// A value that arrives in pieces.
#[derive(Default)]
pub struct Partial<T> {
    value: T,
    received: usize,
}

impl<T: Copy + FromBytes + IntoBytes> Partial<T> {
    /// Reads nothing past the value.
    pub fn read(&mut self, mut socket: impl std::io::Read) -> std::io::Result<Option<T>> {
        use std::io::ErrorKind::{UnexpectedEof, WouldBlock};
        match socket.read(&mut self.value.as_mut_bytes()[self.received..]) {
            Ok(0) => return Err(std::io::Error::new(UnexpectedEof, "the connection was closed")),
            Ok(read) => self.received += read,
            Err(error) if error.kind() == WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok((self.received == size_of::<T>()).then_some(self.value))
    }
}
