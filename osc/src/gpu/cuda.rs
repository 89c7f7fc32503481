//! CUDA's driver library, which every CUDA program loads, however it links the runtime above it.

use super::capture::{Capture, CaptureNames};
use super::runtime::{Attributes, Copy, Find, GpuRuntime, checked};
use ferry_ffi::Result;
use ferry_transport::api::Direction;
use std::ffi::{c_int, c_uint};
use std::ptr::from_mut;

/// `CU_POINTER_ATTRIBUTE_*`.
const CONTEXT: c_int = 1;
const MEMORY_TYPE: c_int = 2;
const IS_MANAGED: c_int = 8;
const DEVICE_ORDINAL: c_int = 9;
const RANGE_START_ADDR: c_int = 11;
const RANGE_SIZE: c_int = 12;

/// `CU_MEMORYTYPE_*`.
const HOST: c_uint = 1;
const DEVICE: c_uint = 2;

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    from: Copy2dOperand,
    to: Copy2dOperand,
    width: usize,
    height: usize,
}

#[repr(C)]
struct Copy2dOperand {
    x_and_y: [usize; 2],
    memory_type: c_uint,
    host: usize,
    device: usize,
    array: usize,
    pitch: usize,
}

const CAPTURE: CaptureNames = [
    "cuThreadExchangeStreamCaptureMode",
    "cuStreamIsCapturing",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
];

pub struct Cuda {
    calls: Calls,
    capture: Capture,
}

ferry_cabi::symbols! {
    Calls {
        cuCtxPopCurrent_v2(*mut usize) -> c_int;
        cuCtxPushCurrent_v2(usize) -> c_int;
        cuDeviceGet(*mut c_int, c_int) -> c_int;
        cuDevicePrimaryCtxRelease_v2(c_int) -> c_int;
        cuDevicePrimaryCtxRetain(*mut usize, c_int) -> c_int;
        cuMemcpy2DAsync_v2(*const Copy2d, usize) -> c_int;
        cuMemcpyDtoHAsync_v2(usize, usize, usize, usize) -> c_int;
        cuMemcpyHtoDAsync_v2(usize, usize, usize, usize) -> c_int;
        cuPointerGetAttributes(c_uint, *mut c_int, *mut *mut (), usize) -> c_int;
        cuStreamSynchronize(usize) -> c_int;
    }
}

impl GpuRuntime for Cuda {
    fn kind(&self) -> &'static str {
        "cuda"
    }

    fn describe(&self, address: usize) -> Option<Attributes> {
        let (mut found, mut memory_type, mut is_managed) = (Attributes::default(), 0_u32, 0_u32);
        let mut names =
            [MEMORY_TYPE, IS_MANAGED, CONTEXT, DEVICE_ORDINAL, RANGE_START_ADDR, RANGE_SIZE];
        let mut values = [
            from_mut(&mut memory_type).cast(),
            from_mut(&mut is_managed).cast(),
            from_mut(&mut found.context).cast(),
            from_mut(&mut found.device).cast(),
            from_mut(&mut found.start).cast(),
            from_mut(&mut found.size).cast(),
        ];
        let query = self.calls.cuPointerGetAttributes;
        // SAFETY: each value has room for its attribute. Before `cuInit` the call just fails.
        let code =
            unsafe { query(names.len() as _, names.as_mut_ptr(), values.as_mut_ptr(), address) };
        (code == 0 && (memory_type == DEVICE || is_managed != 0)).then_some(found)
    }

    fn enter(&self, memory: &Attributes, work: &dyn Fn() -> Result) -> Result {
        let (calls, mut context, mut device) = (&self.calls, memory.context, 0);
        // SAFETY: the outputs are writable, and the context is retained while it is current.
        unsafe {
            if memory.context == 0 {
                checked("cuDeviceGet", (calls.cuDeviceGet)(&mut device, memory.device))?;
                let code = (calls.cuDevicePrimaryCtxRetain)(&mut context, device);
                checked("cuDevicePrimaryCtxRetain", code)?;
            }
            let pushed = checked("cuCtxPushCurrent", (calls.cuCtxPushCurrent_v2)(context));
            let outcome = pushed.and_then(|()| (work(), (calls.cuCtxPopCurrent_v2)(&mut 0)).0);
            (memory.context == 0).then(|| (calls.cuDevicePrimaryCtxRelease_v2)(device));
            outcome
        }
    }

    fn on_stream(&self, work: &dyn Fn(usize) -> Result) -> Result {
        // SAFETY: the stream is live.
        let wait = |stream| unsafe { (self.calls.cuStreamSynchronize)(stream) };
        self.capture.avoid(|stream| work(stream).and(checked("cuStreamSynchronize", wait(stream))))
    }

    unsafe fn start(&self, direction: Direction, copy: &Copy, stream: usize) -> Result {
        let (calls, &Copy { host, device }) = (&self.calls, copy);
        let (start, width, height) = (device.start, device.length, device.count);
        let operand = |memory_type, host, device, pitch| Copy2dOperand {
            x_and_y: [0; 2],
            memory_type,
            host,
            device,
            array: 0,
            pitch,
        };
        let (here, there) =
            (operand(HOST, host, 0, width), operand(DEVICE, 0, start, device.stride as usize));
        // SAFETY: both sides stay valid until the stream has been waited for.
        checked("cuMemcpyAsync", unsafe {
            let rows =
                |from, to| (calls.cuMemcpy2DAsync_v2)(&Copy2d { from, to, width, height }, stream);
            match (direction, height) {
                (Direction::Put, 1) => (calls.cuMemcpyHtoDAsync_v2)(start, host, width, stream),
                (Direction::Get, 1) => (calls.cuMemcpyDtoHAsync_v2)(host, start, width, stream),
                (Direction::Put, _) => rows(here, there),
                (Direction::Get, _) => rows(there, here),
            }
        })
    }
}

impl Cuda {
    /// The error is a symbol that the library lacks.
    pub fn new(find: Find) -> Result<Self, &'static str> {
        Ok(Self { calls: Calls::resolve(find)?, capture: Capture::resolve(find, CAPTURE) })
    }
}
