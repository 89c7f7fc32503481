//! Every choice that depends on the processor. No result does.

use crate::Result;
use crate::api::Values;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

crate::settings! {
    PROCESSOR: c"processor" = c"auto",
        c"The processor that copies are tuned for: auto, generic or zen4 (Zen 3 and 4)";
}

pub struct Tuning {
    /// Whether `rep movsb` crawls when the destination lies just past the source within a page.
    pub has_slow_aliased_copies: bool,
    /// Messages from this length are written into a ring past the caches.
    pub stream_from: usize,
    /// A mapped copy shorter than this is too quick for the kernel to be of help with a part of it.
    pub split_from: usize,
}

pub const GENERIC: Tuning =
    Tuning { has_slow_aliased_copies: false, stream_from: usize::MAX, split_from: 0 };
pub const ZEN_4: Tuning =
    Tuning { has_slow_aliased_copies: true, stream_from: 4 << 10, split_from: 4 << 20 };

/// Relaxed: it only ever points to a constant.
static CURRENT: AtomicPtr<Tuning> = AtomicPtr::new(ptr::from_ref(&GENERIC).cast_mut());

impl Tuning {
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: only static references are stored.
        unsafe { &*CURRENT.load(Relaxed) }
    }

    pub fn make_current(&'static self) {
        CURRENT.store(ptr::from_ref(self).cast_mut(), Relaxed);
    }

    pub(crate) fn read(values: Values) -> Result<&'static Self> {
        let found = if family() == Some(0x19) { &ZEN_4 } else { &GENERIC };
        values.choice(&PROCESSOR, &[("auto", found), ("generic", &GENERIC), ("zen4", &ZEN_4)])
    }
}

fn family() -> Option<u8> {
    #[cfg(target_arch = "x86_64")]
    return raw_cpuid::CpuId::new().get_feature_info().map(|cpu| cpu.family_id());
    #[cfg(not(target_arch = "x86_64"))]
    None
}
