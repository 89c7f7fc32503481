//! Remembers what each pair of a named type and an operation comes to.
//!
//! Working that out is a chain of table look-ups, which the lock that follows would wait for.

use super::{Element, Reduction};
use ferry_ffi::{Datatype, OpHandle};
use std::sync::OnceLock;

/// Twice the number of valid pairs and more, so a search soon ends at an empty slot.
const SLOTS: usize = 2048;

/// Its type has no padding, and begins at its buffer's address.
#[derive(Clone, Copy)]
pub struct Plan {
    handles: (usize, usize),
    pub size: usize,
    pub reduction: Reduction,
}

/// Not `once_cell`, whose first use on a thread allocates.
static PLANS: [OnceLock<Plan>; SLOTS] = [const { OnceLock::new() }; SLOTS];

#[inline(always)]
fn slots(datatype: Datatype, op: OpHandle) -> impl Iterator<Item = &'static OnceLock<Plan>> {
    let mixed = (datatype.address() ^ op.address() << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let first = mixed >> (usize::BITS - SLOTS.ilog2());
    (first..usize::MAX).map(|slot| &PLANS[slot % SLOTS])
}

impl Plan {
    /// Finds only what [`Self::find`] has found before.
    #[inline(always)]
    pub fn recall(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        let handles = (datatype.address(), op.address());
        slots(datatype, op).map_while(OnceLock::get).find(|plan| plan.handles == handles)
    }

    /// `None` unless both are predefined and go together, and the type has no padding.
    #[inline]
    pub fn find(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        Self::recall(datatype, op).or_else(|| Self::make(datatype, op))
    }

    fn make(datatype: Datatype, op: OpHandle) -> Option<&'static Self> {
        let element = Element::of(datatype.named().filter(|_| datatype.is_dense())?)?;
        let reduction = Reduction::new(element, op.predefined()?)?;
        let handles = (datatype.address(), op.address());
        let new = Self { handles, size: element.size(), reduction };
        slots(datatype, op)
            .map(|slot| slot.get_or_init(|| new))
            .find(|plan| plan.handles == handles)
    }
}
