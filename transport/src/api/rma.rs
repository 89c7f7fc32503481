//! Remote memory access: operations that the target's NIC carries out without its CPU.

use super::{Fill, Full, Key};
use crate::Result;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

/// A process's registered memory, and what its transport can do with it.
pub trait RmaDomain: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// # Safety
    /// The memory must be usable as `access` says for as long as the result lives.
    unsafe fn register(&self, start: usize, bytes: usize, access: Access) -> Result<Registration>;

    /// Eight zeros that only remote atomics can reach, and whether they are in the NIC's own memory.
    fn new_word(&self, log: &mut dyn FnMut(String)) -> Result<(Registration, bool)>;
}

/// A queue of operations on one process. They may wait in a batch until [`Self::try_flush`]. Using a
/// key that has died, or bytes beyond it, fails the link.
pub trait Rma: Send + Sync {
    fn domain(&self) -> &dyn RmaDomain;

    /// # Safety
    /// The local memory that `op` names must stay valid until it is complete, or the queue is halted.
    unsafe fn try_issue(&self, remote: RemoteAddress, op: &mut RmaOp) -> Result<(), Full>;

    /// Starts what is batched. Once the result has completed, all operations so far have finished
    /// with their local memory and, if `at_target`, are visible there.
    fn try_flush(&self, at_target: bool) -> Result<Serial, Full>;

    fn has_completed(&self, serial: Serial) -> bool;

    /// With [`Order::Messages`]: a message follows, whose reply shows that the puts so far are
    /// visible. No later flush may use their keys, which that message may let die.
    fn leave_flush_to_message(&self);

    /// For a link that has failed. No local memory is touched afterwards. If it also `discards` the
    /// operations so far, later flushes do not wait for them.
    fn halt(&self, discards: bool);
}

/// Each callback is called once, if there is room.
pub enum RmaOp<'a> {
    /// That many bytes, which the callback writes.
    Put(usize, Fill<'a>),
    Get(usize, &'a mut dyn FnMut() -> Deliver),
    /// Without a copy. The queue holds the registration of those addresses meanwhile.
    InPlace(Direction, &'a Arc<Registration>, Range<usize>),
    /// With the address of its result, if that is wanted.
    Atomic(Atomic, Option<usize>),
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub order: Order,
    pub has_atomics: bool,
    /// Of a put or a get.
    pub largest_copy: usize,
    /// Of an operation in place.
    pub largest_transfer: usize,
    /// From this length, registering a buffer for one operation is quicker than copying it.
    pub register_from: usize,
}

/// What takes effect at the target in the order in which it is issued, without a flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    None,
    /// The operations of one queue.
    Operations,
    /// Those, and later calls over its link.
    Messages,
}

/// A point in a queue. Later ones are greater, and zero is complete from the start.
pub type Serial = u64;

#[derive(Clone, Copy, Debug)]
pub struct RemoteAddress {
    pub key: Key,
    /// From the first registered byte.
    pub offset: usize,
}

impl RemoteAddress {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// Its keys die with it.
pub struct Registration {
    pub key: Key,
    /// Only its transport can read it.
    pub local_key: u64,
    pub _resources: Box<dyn Send + Sync>,
}

impl Registration {
    /// For a key that holds on to nothing.
    pub fn of_key(key: Key) -> Self {
        Self { key, local_key: 0, _resources: Box::new(()) }
    }
}

/// What a registration allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The memory may be read-only.
    Source,
    Destination,
    /// Processes with the key may read, write and use atomics.
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Put,
    Get,
}

/// On an aligned word of eight bytes. Each fetches what the word held.
#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    Add(u64),
    Swap { expected: u64, new: u64 },
}

/// Takes fetched bytes to their place. It may not call the queue.
pub type Deliver = Box<dyn FnOnce(&[u8]) + Send>;

/// # Safety
/// The address must have room for the bytes when the result is called.
pub unsafe fn deliver_to(address: usize) -> Deliver {
    // SAFETY: it has that room now.
    Box::new(move |data| unsafe { (address as *mut u8).copy_from(data.as_ptr(), data.len()) })
}
