//! A word that only NICs touch. In the NIC's own memory, an atomic on it never crosses the bus.

use super::abi::*;
use super::library::{Owned, checked};
use super::memory::{Access, Buffer, Domain, Region, Remote};
use crate::Result;
use std::io;
use std::sync::Arc;
use std::time::Duration;

const BYTES: usize = size_of::<u64>();
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// It starts as zero.
pub struct Word(Place<Arc<Domain>>, Remote);

#[allow(dead_code, reason = "the fields are held until they are dropped")]
enum Place<D: DeviceMemory> {
    /// The registration goes first.
    Device(D::Registration, D::Block),
    Host(Buffer),
}

/// What a word needs of a device. Soft-RoCE has no memory, so tests have a fake one.
trait DeviceMemory {
    type Block;
    type Registration;

    fn allocate(&self, bytes: usize) -> io::Result<Self::Block>;
    fn write(&self, block: &Self::Block, bytes: &[u8]) -> io::Result<()>;
    fn register(
        &self,
        block: &Self::Block,
        bytes: usize,
        access: u32,
    ) -> io::Result<Self::Registration>;
}

impl Word {
    /// Tries the device `retries` more times if it is full, and then takes host memory.
    pub fn new(domain: &Arc<Domain>, retries: u32, log: &mut dyn FnMut(String)) -> Result<Self> {
        match place_on(domain, retries, log) {
            Ok((region, block)) => {
                let remote = Remote { address: 0, ..region.remote() };
                Ok(Self(Place::Device(region, block), remote))
            }
            Err(_) => {
                let buffer = Buffer::new(domain, BYTES, Access::Remote)?;
                let remote = buffer.region.remote();
                Ok(Self(Place::Host(buffer), remote))
            }
        }
    }

    pub fn remote(&self) -> Remote {
        self.1
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.0, Place::Device(..))
    }
}

fn place_on<D: DeviceMemory>(
    device: &D,
    retries: u32,
    log: &mut dyn FnMut(String),
) -> io::Result<(D::Registration, D::Block)> {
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
    Ok((device.register(&block, BYTES, access)?, block))
}

fn unsupported() -> io::Error {
    io::Error::from_raw_os_error(libc::EOPNOTSUPP)
}

impl Domain {
    /// The calls that the headers make inline, if the provider's table reaches back to them.
    fn extensions(&self) -> io::Result<&verbs_context> {
        let context = &self.port.context;
        if context.abi_compat != usize::MAX {
            return Err(unsupported());
        }
        // SAFETY: that mark says that the context is the last field of such a table.
        unsafe {
            let table = context.raw.wrapping_byte_sub(std::mem::offset_of!(verbs_context, context));
            let table = table.cast::<verbs_context>();
            if (*table).sz >= size_of::<verbs_context>() { Ok(&*table) } else { Err(unsupported()) }
        }
    }
}

impl DeviceMemory for Arc<Domain> {
    /// With the domain, whose device must stay open.
    type Block = (Owned<ibv_dm>, Self);
    type Registration = Region;

    fn allocate(&self, bytes: usize) -> io::Result<Self::Block> {
        let table = self.extensions()?;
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

    fn register(&self, (block, _): &Self::Block, bytes: usize, access: u32) -> io::Result<Region> {
        let register = self.extensions()?.reg_dm_mr.ok_or_else(unsupported)?;
        // SAFETY: the block is live, and belongs to this domain's device.
        unsafe { self.adopt(register(self.raw.raw, block.raw, 0, bytes, access)) }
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
        type Registration = (usize, u32);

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

        fn register(&self, _: &Self::Block, bytes: usize, access: u32) -> io::Result<(usize, u32)> {
            if self.refuses_registration { Err(unsupported()) } else { Ok((bytes, access)) }
        }
    }

    /// Whether the word is on the device, the number of allocations, and the log.
    fn attempt(errors: &[i32], retries: u32) -> (bool, u32, String) {
        let errors = RefCell::new(errors.iter().rev().copied().collect());
        let (device, mut log) = (Fake { errors, ..Fake::default() }, Vec::new());
        let is_placed = place_on(&device, retries, &mut |line| log.push(line)).is_ok();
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
        let ((bytes, access), block) = place_on(&Fake::default(), 0, &mut drop).unwrap();
        assert_eq!((bytes, block.take()), (8, vec![0; 8]));
        let needed = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED;
        assert_eq!(access, needed);
    }

    #[test]
    fn a_block_that_cannot_be_registered_is_freed_and_not_retried() {
        let device = Fake { refuses_registration: true, ..Fake::default() };
        assert!(place_on(&device, 3, &mut drop).is_err());
        assert_eq!((Rc::strong_count(&device.memory), device.allocations.get()), (1, 1));
    }
}
