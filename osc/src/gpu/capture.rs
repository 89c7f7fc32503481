//! Keeps ferry's copies apart from a graph that the program is capturing. CUDA and HIP differ only in
//! the names of these calls, and their releases without graphs lack them.

use super::runtime::checked;
use ferry_ffi::Result;
use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;
use std::ptr::NonNull;

/// Each thread's own stream. It waits for the default stream, where a `cudaMemcpy` that has returned
/// may still be under way, and for no other. Nobody has to create or destroy it.
const STREAM_PER_THREAD: usize = 2;
/// In any other mode, a thread that waits for a stream invalidates a capture by another thread.
const MODE_RELAXED: c_int = 2;

type Call<A> = Option<unsafe extern "C" fn(A) -> c_int>;
type Call2<A, B> = Option<unsafe extern "C" fn(A, B) -> c_int>;

/// Exchanging the thread's mode, asking whether a stream captures, and creating and destroying one.
pub type CaptureNames = [&'static str; 4];

#[repr(C)]
pub struct Capture(
    Call<*mut c_int>,
    Call2<usize, *mut c_int>,
    Call2<*mut usize, c_uint>,
    Call<usize>,
);

impl Capture {
    pub fn resolve(find: impl Fn(&str) -> Option<NonNull<c_void>>, names: CaptureNames) -> Self {
        // SAFETY: each is null or the address of a function of its field's type.
        unsafe { transmute::<[Option<NonNull<c_void>>; 4], Self>(names.map(find)) }
    }

    /// Gives `copy` a stream of the current device that no graph captures. It must wait for that.
    pub fn avoid(&self, copy: impl FnOnce(usize) -> Result) -> Result {
        let Self(exchange_mode, is_capturing, create, destroy) = *self;
        let (mut mode, mut status, mut stream) = (MODE_RELAXED, 0, STREAM_PER_THREAD);
        // SAFETY: the outputs are writable, and the stream is idle when it is destroyed.
        unsafe {
            exchange_mode.map(|exchange| exchange(&mut mode));
            is_capturing.map(|ask| ask(stream, &mut status));
            let own = create.zip(destroy).filter(|_| status != 0);
            let created = own.map_or(0, |(create, _)| create(&mut stream, 0));
            let outcome = checked("creating a stream", created).and_then(|()| copy(stream));
            own.filter(|_| created == 0).map(|(_, destroy)| destroy(stream));
            exchange_mode.map(|exchange| exchange(&mut mode));
            outcome
        }
    }
}
