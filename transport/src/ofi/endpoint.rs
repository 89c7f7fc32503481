//! The process's endpoint with the objects under it, and the buffers that it works on.

use super::abi::*;
use super::choice::{Demands, Offer};
use super::library::Libfabric;
use crate::api::{Access, Capabilities, Key, LayerAddress, Order, Registration, RmaDomain};
use crate::{Error, Result};
use ferry_cabi::zeroed;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;

/// Of each slot's buffer. ofi_rxm sends this much without a round trip.
pub const FRAME: usize = 16 << 10;
/// A slot is a buffer and a context, for one operation at a time. The first ones are for receives.
pub const RECEIVES: usize = 64;
pub const SLOTS: usize = RECEIVES + 256;

/// The pointers of an object's table are filled in, if only with a function that refuses.
macro_rules! call {
    ($object:expr, $table:ident.$name:ident($($argument:expr),*)) => {
        (*(*$object).$table).$name.expect("libfabric fills its tables")($object.cast(), $($argument),*)
    };
}

/// One of libfabric's, which all begin with a `fid`.
struct Object<T>(*mut T);

// SAFETY: the domain is `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    fn open(
        library: &Libfabric,
        call: &str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self> {
        let mut object = null_mut();
        library.check(call, open(&mut object)).map(|()| Self(object))
    }

    fn fid(&self) -> *mut fid {
        self.0.cast()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and whatever was made from it has been dropped.
        unsafe { call!(self.fid(), ops.close()) };
    }
}

#[repr(C, align(64))]
struct Slot(UnsafeCell<fi_context2>, UnsafeCell<[u8; FRAME]>);

// SAFETY: a slot is used by the worker's lock holder, or else by libfabric.
unsafe impl Sync for Slot {}

/// In the order in which they close.
struct Objects {
    endpoint: Object<fid_ep>,
    /// The slots' registration, which efa cannot close while receives are posted.
    unbound_slots: Option<Object<fid_mr>>,
    queue: Object<fid_cq>,
    addresses: Object<fid_av>,
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    slots: Box<[std::mem::MaybeUninit<Slot>]>,
    offer: Offer,
}

pub struct Endpoint {
    /// The slots' registration, if it is bound to the endpoint and so must close first.
    bound_slots: Option<Object<fid_mr>>,
    objects: Arc<Objects>,
    library: &'static Libfabric,
    mr_mode: u32,
    key_bytes: usize,
    longest: usize,
    slots_descriptor: usize,
    wait_fd: Option<c_int>,
    pub name: LayerAddress,
    /// How many sends, reads and writes it takes at a time.
    pub depth: usize,
    /// Whether a write's completion means that it is visible. ofi_rxm promises that for verbs, which ignores the flag.
    pub delivers_writes: bool,
}

/// An operation on `local`, which has that descriptor.
#[derive(Clone, Copy)]
pub struct Post {
    pub kind: PostKind,
    pub local: (usize, usize),
    pub descriptor: usize,
}

/// A read or a write has its remote address and key.
#[derive(Clone, Copy)]
pub enum PostKind {
    Receive,
    Send,
    Read(u64, u64),
    Write(u64, u64),
}

impl Endpoint {
    pub fn open(demands: Demands) -> Result<Self> {
        let library = Libfabric::load()?;
        let offer = Offer::choose(library, demands)?;
        let info = offer.info.0.as_ptr();
        // SAFETY: the info is this function's own, and each object is made from those that are open.
        unsafe {
            // Only writes need it, and sends would take twice the packets.
            (*(*info).tx_attr).op_flags = FI_COMPLETION;
            let fi_domain_attr { mut mr_mode, mr_key_size, av_type, .. } = *(*info).domain_attr;
            if mr_mode & FI_MR_BASIC != 0 {
                mr_mode |= FI_MR_VIRT_ADDR;
            }
            let (longest, depth) = ((*(*info).ep_attr).max_msg_size, (*(*info).tx_attr).size);
            if longest < FRAME {
                let provider = &offer.provider;
                return Err(Error::Libfabric(format!(
                    "its provider {provider} lacks messages of {FRAME} bytes"
                )));
            }
            let fabric = Object::open(library, "fi_fabric", |it| {
                (library.fi_fabric)((*info).fabric_attr, it, null_mut())
            })?;
            let domain = Object::open(library, "fi_domain", |it| {
                call!(fabric.0, ops.domain(info, it, null_mut()))
            })?;
            let mut attributes = fi_av_attr { r#type: av_type, ..zeroed() };
            let addresses = Object::open(library, "fi_av_open", |it| {
                call!(domain.0, ops.av_open(&mut attributes, it, null_mut()))
            })?;
            let open_queue = |wait_obj| {
                let mut attributes =
                    fi_cq_attr { size: 2 * SLOTS, format: FI_CQ_FORMAT_MSG, wait_obj, ..zeroed() };
                Object::open(library, "fi_cq_open", |it| {
                    call!(domain.0, ops.cq_open(&mut attributes, it, null_mut()))
                })
            };
            let queue = open_queue(FI_WAIT_FD).or_else(|_| open_queue(FI_WAIT_NONE))?;
            let endpoint = Object::open(library, "fi_endpoint", |it| {
                call!(domain.0, ops.endpoint(info, it, null_mut()))
            })?;
            library.check("fi_ep_bind", call!(endpoint.fid(), ops.bind(addresses.fid(), 0)))?;
            library.check(
                "fi_ep_bind",
                call!(endpoint.fid(), ops.bind(queue.fid(), FI_SEND | FI_RECV)),
            )?;
            library
                .check("fi_enable", call!(endpoint.fid(), ops.control(FI_ENABLE, null_mut())))?;
            let (mut name, mut length) =
                ([0; size_of::<LayerAddress>()], size_of::<LayerAddress>());
            library.check(
                "fi_getname",
                call!(endpoint.0, cm.getname(name.as_mut_ptr(), &mut length)),
            )?;
            // opx takes any wait object, and has none.
            let mut fd = -1;
            let has_fd = call!(queue.fid(), ops.control(FI_GETWAIT, &mut fd)) == 0 && fd >= 0;
            let (slots, delivers_writes) =
                (Box::new_uninit_slice(SLOTS), !offer.provider.starts_with("verbs"));
            let objects = Objects {
                endpoint,
                unbound_slots: None,
                queue,
                addresses,
                domain,
                fabric,
                slots,
                offer,
            };
            let mut new = Self {
                bound_slots: None,
                objects: Arc::new(objects),
                library,
                mr_mode,
                key_bytes: mr_key_size.clamp(1, 8),
                longest,
                slots_descriptor: 0,
                wait_fd: has_fd.then_some(fd),
                name,
                depth: depth.min(SLOTS - RECEIVES),
                delivers_writes,
            };
            if mr_mode & FI_MR_LOCAL != 0 {
                let (start, bytes) = (new.context(0), size_of_val(&*new.objects.slots));
                let region =
                    new.open_region(start, bytes, FI_SEND | FI_RECV | FI_READ | FI_WRITE)?;
                new.slots_descriptor = (*region.0).mem_desc;
                match Arc::get_mut(&mut new.objects).filter(|_| mr_mode & FI_MR_ENDPOINT == 0) {
                    Some(objects) => objects.unbound_slots = Some(region),
                    None => new.bound_slots = Some(region),
                }
            }
            Ok(new)
        }
    }

    pub fn offer(&self) -> &Offer {
        &self.objects.offer
    }

    pub fn describe(&self, code: c_int) -> String {
        self.library.describe(code)
    }

    fn context(&self, slot: usize) -> usize {
        self.objects.slots[slot].as_ptr() as usize
    }

    /// The first `bytes` of a slot's buffer.
    pub fn buffer(&self, slot: usize, bytes: usize, kind: PostKind) -> Post {
        assert!(bytes <= FRAME);
        let local = (self.context(slot) + size_of::<fi_context2>(), bytes);
        Post { kind, local, descriptor: self.slots_descriptor }
    }

    pub fn insert(&self, name: &LayerAddress) -> Result<fi_addr_t, String> {
        let mut address = 0;
        // SAFETY: the name is one that the same provider has given.
        match unsafe {
            call!(
                self.objects.addresses.0,
                ops.insert(name.as_ptr(), 1, &mut address, 0, null_mut())
            )
        } {
            1 => Ok(address),
            code => Err(format!("fi_av_insert refuses its address: {}", self.describe(code))),
        }
    }

    /// # Safety
    /// It must have been inserted, and have no operation under way.
    pub unsafe fn remove(&self, mut address: fi_addr_t) {
        // SAFETY: the caller vouches for it. A provider that cannot remove one keeps it.
        unsafe { call!(self.objects.addresses.0, ops.remove(&mut address, 1, 0)) };
    }

    /// The error is libfabric's number.
    ///
    /// # Safety
    /// The slot must be idle, and the local memory stay valid until its completion is read.
    pub unsafe fn post(&self, slot: usize, addr: fi_addr_t, post: Post) -> Result<(), c_int> {
        let Post { kind, local: (start, len), mut descriptor } = post;
        let (endpoint, context, desc) =
            (self.objects.endpoint.0, self.context(slot), &raw mut descriptor);
        let msg_iov = &libc::iovec { iov_base: start as _, iov_len: len };
        let message = fi_msg { msg_iov, desc, iov_count: 1, addr, context, data: 0 };
        let access = |rma_iov: &_| fi_msg_rma {
            msg_iov,
            desc,
            iov_count: 1,
            addr,
            rma_iov,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        // SAFETY: the descriptions are read during the call, and the caller vouches for what they name.
        let code = unsafe {
            match kind {
                PostKind::Receive => call!(endpoint, msg.recvmsg(&message, FI_COMPLETION)),
                PostKind::Send => call!(endpoint, msg.sendmsg(&message, FI_COMPLETION)),
                PostKind::Read(addr, key) => {
                    call!(
                        endpoint,
                        rma.readmsg(&access(&fi_rma_iov { addr, len, key }), FI_COMPLETION)
                    )
                }
                PostKind::Write(addr, key) => {
                    let flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
                    call!(endpoint, rma.writemsg(&access(&fi_rma_iov { addr, len, key }), flags))
                }
            }
        };
        if code == 0 { Ok(()) } else { Err(-code as c_int) }
    }

    /// Drives the provider, and passes on some slots that are done, each with the length of a receive or an error.
    /// Its own error is of the whole queue.
    pub fn read_completions(
        &self,
        mut done: impl FnMut(usize, Result<usize, c_int>),
    ) -> Result<usize, c_int> {
        let (queue, mut entries) = (self.objects.queue.0, [zeroed::<fi_cq_msg_entry>(); 16]);
        // Some errors are of no operation.
        let mut done = |context: usize, outcome| {
            let slot = context.wrapping_sub(self.context(0)) / size_of::<Slot>();
            (slot < SLOTS).then(|| done(slot, outcome));
        };
        // SAFETY: there is room for that many.
        match unsafe { call!(queue, ops.read(entries.as_mut_ptr(), entries.len())) } as c_int {
            count @ 0.. => {
                entries[..count as usize].iter().for_each(|it| done(it.op_context, Ok(it.len)));
                Ok(count as usize)
            }
            code if -code == FI_EAGAIN || -code == FI_EINTR => Ok(0),
            code if -code == FI_EAVAIL => {
                // Later versions have a longer entry.
                let mut room = [zeroed::<fi_cq_err_entry>(); 2];
                // SAFETY: there is room for one, and it offers none for the provider's own data.
                if unsafe { call!(queue, ops.readerr(room.as_mut_ptr(), 0)) } == 1 {
                    done(room[0].op_context, Err(room[0].err));
                }
                Ok(1)
            }
            code => Err(-code),
        }
    }

    /// It becomes readable when the provider has work, after [`Self::may_sleep`].
    pub fn wait_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open for as long as the queue.
        self.wait_fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// Only for one that has a [`Self::wait_fd`].
    pub fn may_sleep(&self) -> bool {
        // SAFETY: the queue is of that fabric.
        self.wait_fd.is_some()
            && unsafe {
                call!(self.objects.fabric.0, ops.trywait(&mut self.objects.queue.fid(), 1)) == 0
            }
    }

    /// # Safety
    /// The memory must be usable as `access` says for as long as the result lives.
    unsafe fn open_region(
        &self,
        start: usize,
        bytes: usize,
        access: u64,
    ) -> Result<Object<fid_mr>> {
        const TRIES: usize = 64;
        let (Objects { domain, endpoint, .. }, mut region) = (&*self.objects, null_mut());
        let check = |code: c_int| match -code {
            ..=0 => Ok(()),
            code @ ..256 => Err(Error::pinning(format!("register {bytes} bytes"))(
                std::io::Error::from_raw_os_error(code),
            )),
            _ => self.library.check("fi_mr_reg", code),
        };
        // SAFETY: the caller vouches for the memory, and the region is open once the call has worked.
        unsafe {
            let mut code = 0;
            for _ in 0..TRIES {
                // The key is all that keeps a stranger out, where the provider takes ferry's.
                let key = crate::random::<u64>()? >> (64 - 8 * self.key_bytes) >> 1;
                code = call!(
                    domain.0,
                    mr.reg(start, bytes, access, 0, key, 0, &mut region, null_mut())
                );
                if -code != FI_ENOKEY {
                    break;
                }
            }
            let region = check(code).map(|()| Object(region))?;
            if self.mr_mode & FI_MR_ENDPOINT != 0 {
                check(call!(region.fid(), ops.bind(endpoint.fid(), 0)))?;
                check(call!(region.fid(), ops.control(FI_ENABLE, null_mut())))?;
            }
            Ok(region)
        }
    }
}

impl RmaDomain for Endpoint {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            // `Operations` holds back one that would meet another.
            order: Order::Operations,
            has_atomics: false,
            largest_copy: FRAME,
            largest_transfer: self.longest.min(1 << 30),
            // As for verbs, where registering pins.
            register_from: if self.mr_mode & FI_MR_LOCAL == 0 { 0 } else { 8 << 20 },
        }
    }

    /// The key has the provider's key, the remote address of the first byte, and its address here.
    unsafe fn register(&self, start: usize, bytes: usize, access: Access) -> Result<Registration> {
        let access = match access {
            Access::Remote => FI_REMOTE_READ | FI_REMOTE_WRITE,
            _ if self.mr_mode & FI_MR_LOCAL == 0 => return Ok(Registration::of_key(Key::NONE)),
            Access::Source => FI_WRITE,
            Access::Destination => FI_WRITE | FI_READ,
        };
        // SAFETY: the caller vouches for the memory.
        let region = unsafe { self.open_region(start, bytes, access) }?;
        // SAFETY: it is open.
        let fid_mr { mem_desc, key, .. } = unsafe { *region.0 };
        let first = if self.mr_mode & FI_MR_VIRT_ADDR == 0 { 0 } else { start as u64 };
        let _resources = Box::new((region, self.objects.clone()));
        Ok(Registration {
            key: Key([key, first, start as u64, 0]),
            local_key: mem_desc as u64,
            _resources,
        })
    }

    fn new_word(&self, _: &mut dyn FnMut(String)) -> Result<(Registration, bool)> {
        Err(Error::Libfabric("ferry uses none of its atomics".into()))
    }
}
