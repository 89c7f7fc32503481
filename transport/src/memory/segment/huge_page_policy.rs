//! Where this host gives `malloc`'s memory transparent huge pages.

use std::fs::read_to_string;
use std::sync::LazyLock;

/// No huge page is shorter than half of this, so a shorter block may not hold a whole one.
const LEAST_BLOCK: usize = 4 << 20;

pub struct Policy {
    pub size: usize,
    /// If not, only memory that the program has given `MADV_HUGEPAGE` gets them.
    pub is_for_all: bool,
}

/// `None` if `malloc`'s memory never has huge pages.
pub static POLICY: LazyLock<Option<Policy>> = LazyLock::new(|| {
    let setting = |name| read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{name}")).ok();
    let enabled = setting("enabled").filter(|enabled| !enabled.contains("[never]"))?;
    let malloc_advises =
        std::env::var("GLIBC_TUNABLES").is_ok_and(|all| all.contains("glibc.malloc.hugetlb=1"));
    let size = setting("hpage_pmd_size")?.trim().parse().ok()?;
    Some(Policy { size, is_for_all: enabled.contains("[always]") || malloc_advises })
});

/// The size of a huge page, if memory of that length may get some.
pub fn size_for(bytes: usize) -> Option<usize> {
    (bytes >= LEAST_BLOCK).then(|| POLICY.as_ref())?.map(|policy| policy.size)
}
