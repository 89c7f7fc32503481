//! The processors for which copies are tuned. No result depends on which it is.

use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    Zen3Or4,
    Zen5,
    Other,
}

pub static PROCESSOR: LazyLock<Processor> = LazyLock::new(|| match family() {
    Some(0x19) => Processor::Zen3Or4,
    Some(0x1a) => Processor::Zen5,
    _ => Processor::Other,
});

fn family() -> Option<u8> {
    #[cfg(target_arch = "x86_64")]
    return raw_cpuid::CpuId::new().get_feature_info().map(|cpu| cpu.family_id());
    #[cfg(not(target_arch = "x86_64"))]
    None
}
