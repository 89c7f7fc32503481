//! Keeps ferry's own accesses from ThreadSanitizer, in a program that was built with it.
//!
//! It sees what ferry has the C library do, but none of Rust's locks, and would report races.

use crate::{Library, find};
use std::ffi::{c_char, c_int};
use std::marker::PhantomData;
use std::sync::LazyLock;

crate::symbols! {
    Annotations {
        __tsan_init();
        AnnotateIgnoreReadsBegin(*const c_char, c_int);
        AnnotateIgnoreReadsEnd(*const c_char, c_int);
        AnnotateIgnoreWritesBegin(*const c_char, c_int);
        AnnotateIgnoreWritesEnd(*const c_char, c_int);
    }
}

static CALLS: LazyLock<Option<Annotations>> =
    LazyLock::new(|| Annotations::resolve(|name| find(&Library::this(), name)).ok());

pub fn is_present() -> bool {
    CALLS.is_some()
}

/// This thread's accesses go unchecked until it is dropped.
pub struct Ignored(&'static Annotations, PhantomData<*const ()>);

pub fn ignore() -> Option<Ignored> {
    let calls = CALLS.as_ref()?;
    // SAFETY: the calls change only the sanitizer's record of this thread.
    unsafe {
        (calls.AnnotateIgnoreReadsBegin)(c"ferry".as_ptr(), 0);
        (calls.AnnotateIgnoreWritesBegin)(c"ferry".as_ptr(), 0);
    }
    Some(Ignored(calls, PhantomData))
}

impl Drop for Ignored {
    fn drop(&mut self) {
        // SAFETY: as in `ignore`.
        unsafe {
            (self.0.AnnotateIgnoreWritesEnd)(c"ferry".as_ptr(), 0);
            (self.0.AnnotateIgnoreReadsEnd)(c"ferry".as_ptr(), 0);
        }
    }
}
