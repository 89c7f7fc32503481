//! How a caller finds a listener, and how each proves to the other that it belongs to the job.
//!
//! The secret never travels. A caller tries several addresses and may reach strangers at some, so
//! its proof covers the address that it dialled and is of no use at another.

use crate::api::{Fabrics, ProcessId};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAX_ADDRESSES: usize = 16;
/// Names the protocol, and reads differently on a host of another byte order.
const MAGIC: u64 = u64::from_be_bytes(*b"ferry/01");

pub type Secret = [u8; blake3::KEY_LEN];

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct IpAndPort {
    ip: [u8; 16],
    port: u16,
}

impl IpAndPort {
    /// Unused ones have port zero.
    fn get(&self) -> Option<SocketAddr> {
        (self.port != 0).then(|| SocketAddr::new(Ipv6Addr::from(self.ip).to_canonical(), self.port))
    }
}

impl From<SocketAddr> for IpAndPort {
    fn from(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { ip: ip.octets(), port: address.port() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConnectMethod {
    /// The driver's own connection manager, such as rdma_cm.
    Cm,
    /// A socket sets up the driver's data lane.
    Socket,
    /// The socket is the data lane too.
    Tcp,
}

/// All that a process needs to call a listener. It holds the secret, so only the job may see it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Contact {
    pub id: ProcessId,
    secret: Secret,
    addresses: [IpAndPort; MAX_ADDRESSES],
    cm_address: IpAndPort,
    padding: u16,
    pub(super) fabrics: Fabrics,
}

impl Contact {
    pub(super) fn new(
        id: ProcessId,
        secret: Secret,
        addresses: impl Iterator<Item = SocketAddr>,
        cm_address: Option<SocketAddr>,
    ) -> Self {
        let cm_address = cm_address.map(IpAndPort::from).unwrap_or_default();
        let mut contact = Self { id, secret, cm_address, ..Self::default() };
        for (slot, address) in contact.addresses.iter_mut().zip(addresses) {
            *slot = address.into();
        }
        contact
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().filter_map(IpAndPort::get)
    }

    /// What a caller that dials `at` says, and the answer that it expects.
    pub fn greetings(&self, caller: ProcessId, by: ConnectMethod, at: SocketAddr) -> [Greeting; 2] {
        [(Some(by), [caller, self.id]), (None, [self.id, caller])]
            .map(|(method, ends)| Greeting::new(method, ends, &self.secret, at))
    }

    /// Where it listens for [`ConnectMethod::Cm`], if it does.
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

impl Greeting {
    /// A caller gives its `method`, and a listener none. `secret` and the address are the listener's.
    pub(super) fn new(
        method: Option<ConnectMethod>,
        [from, to]: [ProcessId; 2],
        secret: &Secret,
        at: SocketAddr,
    ) -> Self {
        let role = method.map_or(0, |method| 1 + method as u64);
        let mut proof = blake3::Hasher::new_keyed(secret);
        proof.update([MAGIC, role, from, to].as_bytes()).update(IpAndPort::from(at).as_bytes());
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
