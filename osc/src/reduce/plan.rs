//! Remembers what each pair of a named type and an operation comes to.
//!
//! Working that out is a chain of table look-ups, which the lock that follows would wait for.

use super::{Element, Reduction};
use ferry_ffi::{Datatype, OpHandle};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

const SLOTS: usize = 256;

/// Its type has no padding, and begins at its buffer's address.
pub struct Plan {
    datatype: usize,
    op: usize,
    pub size: usize,
    pub reduction: Reduction,
}

/// Every plan ever made: a few hundred at the most, since only predefined handles get one.
static PLANS: Mutex<BTreeMap<(usize, usize), &'static Plan>> = Mutex::new(BTreeMap::new());
static RECENT: [AtomicPtr<Plan>; SLOTS] = [const { AtomicPtr::new(ptr::null_mut()) }; SLOTS];

#[inline(always)]
fn slot(datatype: Datatype, op: OpHandle) -> &'static AtomicPtr<Plan> {
    let mixed = (datatype.address() ^ op.address() << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &RECENT[mixed >> (usize::BITS - SLOTS.ilog2())]
}

impl Plan {
    /// Finds only what [`Self::find`] has found lately.
    #[inline(always)]
    pub fn recall(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        // Acquire: pairs with the store in `make`.
        // SAFETY: plans are never freed.
        let plan = unsafe { slot(datatype, op).load(Ordering::Acquire).as_ref() }?;
        (plan.datatype == datatype.address() && plan.op == op.address()).then_some(plan)
    }

    /// `None` unless both are predefined and go together, and the type has no padding.
    #[inline]
    pub fn find(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        Self::recall(datatype, op).or_else(|| Self::make(datatype, op))
    }

    fn make(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        let element = Element::of(datatype.named().filter(|_| datatype.is_dense())?)?;
        let reduction = Reduction::new(element, op.predefined()?)?;
        let plan = Self {
            datatype: datatype.address(),
            op: op.address(),
            size: element.size(),
            reduction,
        };
        let plan = *PLANS
            .lock()
            .entry((plan.datatype, plan.op))
            .or_insert_with(|| Box::leak(Box::new(plan)));
        // Release: pairs with the load in `recall`.
        slot(datatype, op).store(ptr::from_ref(plan).cast_mut(), Ordering::Release);
        Some(plan)
    }
}
