//! AMD's HIP runtime.

use super::capture::{Capture, CaptureNames};
use super::runtime::{Attributes, Copy, Find, GpuRuntime, checked};
use ferry_ffi::Result;
use ferry_transport::api::Direction;
use std::ffi::{c_int, c_uint};

/// `HIP_POINTER_ATTRIBUTE_*`.
const MEMORY_TYPE: c_int = 2;
const IS_MANAGED: c_int = 8;
const DEVICE_ORDINAL: c_int = 9;
const RANGE_START_ADDR: c_int = 11;
const RANGE_SIZE: c_int = 12;

/// `hipMemcpyDefault`, which also takes managed memory.
const ANY_DIRECTION: c_int = 4;
/// `HSA_SYSTEM_INFO_VERSION_MAJOR`.
const HSA_VERSION: c_int = 0;
/// ROCm 6 has renumbered `hipMemoryType`.
const ROCM_6: c_int = 60_000_000;

const CAPTURE: CaptureNames = [
    "hipThreadExchangeStreamCaptureMode",
    "hipStreamIsCapturing",
    "hipStreamCreateWithFlags",
    "hipStreamDestroy",
];

pub struct Hip {
    calls: Calls,
    capture: Capture,
}

ferry_cabi::symbols! {
    Calls {
        hipDrvPointerGetAttributes(c_uint, *mut c_int, *mut *mut usize, usize) -> c_int;
        hipGetDevice(*mut c_int) -> c_int;
        hipMemcpy2DAsync(usize, usize, usize, usize, usize, usize, c_int, usize) -> c_int;
        hipMemcpyAsync(usize, usize, usize, c_int, usize) -> c_int;
        hipRuntimeGetVersion(*mut c_int) -> c_int;
        hipSetDevice(c_int) -> c_int;
        hipStreamSynchronize(usize) -> c_int;
        // From the library beneath it.
        hsa_system_get_info(c_int, *mut u16) -> c_int;
    }
}

impl Hip {
    /// The error is a symbol that the library lacks.
    pub fn new(find: Find) -> Result<Self, &'static str> {
        Ok(Self { calls: Calls::resolve(find)?, capture: Capture::resolve(find, CAPTURE) })
    }

    /// Unlike HIP's other queries, this leaves no error behind for the program's `hipGetLastError`.
    /// It may leave the `value` as it is for an address that it does not know.
    fn attribute_or(&self, mut name: c_int, address: usize, mut value: usize) -> usize {
        // SAFETY: no attribute is wider than the value, whose low bytes come first.
        unsafe {
            (self.calls.hipDrvPointerGetAttributes)(1, &mut name, &mut &raw mut value, address)
        };
        value
    }

    fn attribute(&self, name: c_int, address: usize) -> usize {
        self.attribute_or(name, address, 0)
    }
}

impl GpuRuntime for Hip {
    fn kind(&self) -> &'static str {
        "rocm"
    }

    fn describe(&self, address: usize) -> Option<Attributes> {
        // Any call of HIP's would start it, perhaps before the program has chosen its devices.
        // SAFETY: the output has the attribute's size.
        if address == 0 || unsafe { (self.calls.hsa_system_get_info)(HSA_VERSION, &mut 0) } != 0 {
            return None;
        }
        // First, since ROCm 5 dereferences a host address when it is asked for its type.
        let device = Some(self.attribute_or(DEVICE_ORDINAL, address, usize::MAX) as c_int)
            .filter(|&it| it >= 0)?;
        let mut version = 0;
        // SAFETY: the output is writable.
        unsafe { (self.calls.hipRuntimeGetVersion)(&mut version) };
        let is_device =
            self.attribute(MEMORY_TYPE, address) == if version < ROCM_6 { 1 } else { 2 };
        (is_device || self.attribute(IS_MANAGED, address) != 0).then(|| Attributes {
            device,
            context: 0,
            start: self.attribute(RANGE_START_ADDR, address),
            size: self.attribute(RANGE_SIZE, address),
        })
    }

    fn enter(&self, memory: &Attributes, work: &dyn Fn() -> Result) -> Result {
        let mut former = 0;
        // SAFETY: the output is writable, and the other calls take no pointer.
        unsafe {
            checked("hipGetDevice", (self.calls.hipGetDevice)(&mut former))?;
            checked("hipSetDevice", (self.calls.hipSetDevice)(memory.device))?;
            (work(), (self.calls.hipSetDevice)(former)).0
        }
    }

    fn on_stream(&self, work: &dyn Fn(usize) -> Result) -> Result {
        // SAFETY: the stream is live.
        let wait = |stream| unsafe { (self.calls.hipStreamSynchronize)(stream) };
        self.capture.avoid(|stream| work(stream).and(checked("hipStreamSynchronize", wait(stream))))
    }

    unsafe fn start(&self, direction: Direction, copy: &Copy, stream: usize) -> Result {
        let (Calls { hipMemcpyAsync: one, hipMemcpy2DAsync: many, .. }, &Copy { host, device }) =
            (&self.calls, copy);
        let (here, there) = ((host, device.length), (device.start, device.stride as usize));
        let ((to, to_pitch), (from, from_pitch)) =
            if direction == Direction::Put { (there, here) } else { (here, there) };
        let width = device.length;
        // SAFETY: both sides stay valid until the stream has been waited for.
        checked("hipMemcpyAsync", unsafe {
            match device.count {
                1 => one(to, from, width, ANY_DIRECTION, stream),
                rows => many(to, to_pitch, from, from_pitch, width, rows, ANY_DIRECTION, stream),
            }
        })
    }
}
