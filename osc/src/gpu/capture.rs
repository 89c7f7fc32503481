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

type Call<A> = unsafe extern "C" fn(A) -> c_int;
type Call2<A, B> = unsafe extern "C" fn(A, B) -> c_int;

/// Exchanging the thread's mode, asking whether a stream captures, and creating and destroying one.
pub type CaptureNames = [&'static str; 4];

pub struct Capture {
    exchange_mode: Option<Call<*mut c_int>>,
    is_capturing: Option<Call2<usize, *mut c_int>>,
    create: Option<Call2<*mut usize, c_uint>>,
    destroy: Option<Call<usize>>,
}

impl Capture {
    pub fn resolve(find: impl Fn(&str) -> Option<NonNull<c_void>>, names: CaptureNames) -> Self {
        let [exchange_mode, is_capturing, create, destroy] = names.map(find);
        // SAFETY: each is null or the address of a function of that type.
        #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
        unsafe {
            Self {
                exchange_mode: transmute(exchange_mode),
                is_capturing: transmute(is_capturing),
                create: transmute(create),
                destroy: transmute(destroy),
            }
        }
    }

    /// Gives `copy` a stream of the current device that no graph captures. It must wait for that.
    pub fn avoid(&self, copy: impl FnOnce(usize) -> Result) -> Result {
        let (mut mode, mut status, mut stream) = (MODE_RELAXED, 0, STREAM_PER_THREAD);
        // SAFETY: the outputs are writable, and the stream is idle when it is destroyed.
        unsafe {
            self.exchange_mode.map(|exchange| exchange(&mut mode));
            self.is_capturing.map(|ask| ask(stream, &mut status));
            let outcome = match self.create.zip(self.destroy).filter(|_| status != 0) {
                None => copy(stream),
                Some((create, destroy)) => checked("creating a stream", create(&mut stream, 0))
                    .and_then(|()| {
                        let outcome = copy(stream);
                        destroy(stream);
                        outcome
                    }),
            };
            self.exchange_mode.map(|exchange| exchange(&mut mode));
            outcome
        }
    }
}
