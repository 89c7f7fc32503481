//! A word that only NICs touch. In the NIC's own memory, an atomic on it never crosses the bus.

use super::{Domain, RegisteredBuffer};
use crate::Result;
use crate::api::{Access, Registration};
use crate::verbs::library::abi::*;
use crate::verbs::library::{Owned, checked};
use std::io;
use std::sync::Arc;
use std::time::Duration;

const BYTES: usize = size_of::<u64>();
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What a word needs of a device. Soft-RoCE has no memory, so tests have a fake one.
pub trait DeviceMemory {
    type Block;

    fn allocate(&self, bytes: usize) -> io::Result<Self::Block>;
    fn write(&self, block: &Self::Block, bytes: &[u8]) -> io::Result<()>;
    fn register(&self, block: Self::Block, bytes: usize, access: u32) -> io::Result<Registration>;
    fn in_host_memory(&self, bytes: usize) -> Result<Registration>;
}

/// A word of zeros, and whether it is on the device. Tries that `retries` more times if it is full,
/// and then takes host memory.
pub fn new(
    device: &impl DeviceMemory,
    retries: u32,
    log: &mut dyn FnMut(String),
) -> Result<(Registration, bool)> {
    match place_on(device, retries, log) {
        Ok(word) => Ok((word, true)),
        Err(_) => Ok((device.in_host_memory(BYTES)?, false)),
    }
}

fn place_on(
    device: &impl DeviceMemory,
    retries: u32,
    log: &mut dyn FnMut(String),
) -> io::Result<Registration> {
    let mut block = device.allocate(BYTES);
    for retry in 1..=retries {
        if !block.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENOMEM)) {
            break;
        }
        log(format!("device memory is full: retry {retry}/{retries}"));
        std::thread::sleep(RETRY_PAUSE);
        block = device.allocate(BYTES);
    }
    let block = block?;
    device.write(&block, &[0; BYTES])?;
    // Device memory has no virtual address, so peers name it by offset.
    let access = IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    device.register(block, BYTES, access)
}

fn unsupported() -> io::Error {
    io::Error::from_raw_os_error(libc::EOPNOTSUPP)
}

impl DeviceMemory for Arc<Domain> {
    /// With the domain, whose device must stay open.
    type Block = (Owned<ibv_dm>, Self);

    fn allocate(&self, bytes: usize) -> io::Result<Self::Block> {
        let table = self.port.extensions().ok_or_else(unsupported)?;
        let (allocate, free) = table.alloc_dm.zip(table.free_dm).ok_or_else(unsupported)?;
        let mut request = ibv_alloc_dm_attr { length: bytes, log_align_req: 3, comp_mask: 0 };
        // SAFETY: the context is open, and `free` is the call for what `allocate` returns.
        let block = unsafe { Owned::new(allocate(self.port.context.raw, &mut request), free)? };
        Ok((block, self.clone()))
    }

    fn write(&self, (block, _): &Self::Block, bytes: &[u8]) -> io::Result<()> {
        let copy = block.memcpy_to_dm.ok_or_else(unsupported)?;
        // SAFETY: the block is live, and the provider checks the length against it.
        checked(unsafe { copy(block.raw, 0, bytes.as_ptr(), bytes.len()) })
    }

    fn register(&self, block: Self::Block, bytes: usize, access: u32) -> io::Result<Registration> {
        let register =
            self.port.extensions().ok_or_else(unsupported)?.reg_dm_mr.ok_or_else(unsupported)?;
        // SAFETY: the block is live, and belongs to this domain's device.
        let region = unsafe { self.adopt(register(self.raw.raw, block.0.raw, 0, bytes, access)) }?;
        Ok(region.registration(0, block))
    }

    fn in_host_memory(&self, bytes: usize) -> Result<Registration> {
        let RegisteredBuffer { region, memory } =
            RegisteredBuffer::new(self, bytes, Access::Remote)?;
        Ok(region.registration(memory.range().start, memory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::{EINVAL, ENOMEM, EOPNOTSUPP};
    use std::cell::{Cell, RefCell};
    use std::rc::Rc;

    /// Fails its allocations with these errors, and then succeeds.
    #[derive(Default)]
    struct Fake {
        errors: RefCell<Vec<i32>>,
        allocations: Cell<u32>,
        refuses_registration: bool,
        memory: Rc<RefCell<Vec<u8>>>,
    }

    impl DeviceMemory for Fake {
        type Block = Rc<RefCell<Vec<u8>>>;

        fn allocate(&self, bytes: usize) -> io::Result<Self::Block> {
            self.allocations.set(self.allocations.get() + 1);
            self.memory.replace(vec![0xff; bytes]);
            let error = self.errors.borrow_mut().pop().map(io::Error::from_raw_os_error);
            error.map_or_else(|| Ok(self.memory.clone()), Err)
        }

        fn write(&self, block: &Self::Block, bytes: &[u8]) -> io::Result<()> {
            block.borrow_mut().copy_from_slice(bytes);
            Ok(())
        }

        fn register(&self, _: Self::Block, bytes: usize, access: u32) -> io::Result<Registration> {
            if self.refuses_registration {
                Err(unsupported())
            } else {
                Ok(registration(bytes, access))
            }
        }

        fn in_host_memory(&self, bytes: usize) -> Result<Registration> {
            Ok(registration(bytes, 0))
        }
    }

    fn registration(bytes: usize, access: u32) -> Registration {
        let key = crate::api::Key([bytes as u64, access.into(), 0, 0]);
        Registration { key, local_key: 0, _resources: Box::new(()) }
    }

    /// Whether the word is on the device, the number of allocations, and the log.
    fn attempt(errors: &[i32], retries: u32) -> (bool, u32, String) {
        let errors = RefCell::new(errors.iter().rev().copied().collect());
        let (device, mut log) = (Fake { errors, ..Fake::default() }, Vec::new());
        let is_placed = new(&device, retries, &mut |line| log.push(line)).unwrap().1;
        (is_placed, device.allocations.get(), log.join(",").replace("device memory is full: ", ""))
    }

    #[test]
    fn only_a_lack_of_memory_is_retried_and_only_so_often() {
        assert_eq!(attempt(&[], 3), (true, 1, "".into()));
        assert_eq!(attempt(&[ENOMEM], 0), (false, 1, "".into()));
        assert_eq!(attempt(&[ENOMEM; 2], 3), (true, 3, "retry 1/3,retry 2/3".into()));
        assert_eq!(attempt(&[ENOMEM; 9], 2), (false, 3, "retry 1/2,retry 2/2".into()));
        assert_eq!(attempt(&[EOPNOTSUPP], 3), (false, 1, "".into()));
        assert_eq!(attempt(&[ENOMEM, EINVAL], 3), (false, 2, "retry 1/3".into()));
    }

    #[test]
    fn the_word_is_zeroed_and_registered_for_remote_atomics() {
        let device = Fake::default();
        let [bytes, access, ..] = new(&device, 0, &mut drop).unwrap().0.key.0;
        assert_eq!((bytes, device.memory.take()), (8, vec![0; 8]));
        let needed = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED;
        assert_eq!(access, needed.into());
    }

    #[test]
    fn a_block_that_cannot_be_registered_is_freed_and_not_retried() {
        let device = Fake { refuses_registration: true, ..Fake::default() };
        assert!(!new(&device, 3, &mut drop).unwrap().1);
        assert_eq!((Rc::strong_count(&device.memory), device.allocations.get()), (1, 1));
    }
}
