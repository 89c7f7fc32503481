//! How a caller finds a listener, and how each proves to the other that it belongs to the job.
//!
//! The secret never travels. A caller tries several addresses and may reach strangers at some, so
//! its proof covers the address that it dialled and is of no use at another.

use crate::ProcessId;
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

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: address.port() }
    }
}

/// All that a process needs to call a listener. It holds the secret, so only the job may see it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Contact {
    id: ProcessId,
    pub(super) secret: Secret,
    /// Unused ones have port zero.
    addresses: [Address; MAX_ADDRESSES],
}

impl Contact {
    pub(super) fn new(
        id: ProcessId,
        secret: Secret,
        addresses: impl Iterator<Item = SocketAddr>,
    ) -> Self {
        let mut contact = Self { id, secret, ..Self::default() };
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

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let used = self.addresses.iter().filter(|address| address.port != 0);
        used.map(|address| SocketAddr::new(Ipv6Addr::from(address.ip).to_canonical(), address.port))
    }
}

/// The first bytes in each direction.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    magic: u64,
    pub from: ProcessId,
    to: ProcessId,
    proof: [u8; blake3::OUT_LEN],
}

#[derive(Clone, Copy)]
pub enum Side {
    Caller,
    Listener,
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

/// A greeting that arrives in pieces.
#[derive(Default)]
pub struct PartialGreeting {
    greeting: Greeting,
    received: usize,
}

impl PartialGreeting {
    /// Reads nothing past the greeting.
    pub fn read(&mut self, mut socket: impl std::io::Read) -> std::io::Result<Option<Greeting>> {
        use std::io::ErrorKind::{UnexpectedEof, WouldBlock};
        match socket.read(&mut self.greeting.as_mut_bytes()[self.received..]) {
            Ok(0) => return Err(std::io::Error::new(UnexpectedEof, "the connection was closed")),
            Ok(read) => self.received += read,
            Err(error) if error.kind() == WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok((self.received == size_of::<Greeting>()).then_some(self.greeting))
    }
}
