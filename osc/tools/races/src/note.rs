//! What an origin tells the ledger of a target. Runs or text may follow a note.

use ferry_ffi::{Assertions, ReduceOp};
use ferry_osc::tool::{Action, Element, Op};
use ferry_stacks::Site;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Kind {
    /// The encoded `CodeLocation` of the site follows. It comes before any other note with that site.
    #[default]
    CodeLocation,
    /// From here to `Changed` they are about operations. One has been called on the runs.
    Access,
    /// The same, from another host. The ledger copies the bytes, until `Compare`.
    Watch,
    /// The sender is about to carry out operations, so its watched bytes are compared and let go.
    Compare,
    /// An operation is about to write the runs.
    Write,
    /// A fetch from the runs is about to be complete.
    Fetch,
    /// All the sender's operations are about to be carried out, and then are complete.
    Complete,
    /// What the sender was about to write is in place.
    Written,
    /// The run has changed while the operation of the site was held back.
    Changed,
    /// For the window's first rank: the text of a report, with its key as the number.
    Report,
    /// For the same: the sender has taken a lock on the rank of that number, or on [`ALL_RANKS`].
    SharedLock,
    ExclusiveLock,
    /// It is about to release that lock. The access is atomic if the epoch has had just one operation,
    /// and that is.
    Unlock,
    /// It is about to call `MPI_Win_start` on this rank.
    Start,
    /// The previous rank has entered a fence with assertions that every rank must give.
    Fence,
}

pub const ALL_RANKS: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Epoch {
    #[default]
    Lock,
    Fence,
    Start,
}

/// How an operation uses its target bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub epoch: Epoch,
    pub writes: bool,
    pub is_atomic: bool,
    /// The code of an atomic operation's one type of element, if it has one.
    pub element: u8,
    /// Whether it replaces or reads single bytes, which stand in for any type.
    pub moves_bytes: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Note {
    pub kind: Kind,
    pub modes: Assertions,
    pub access: Access,
    pub sender: usize,
    pub site: Site,
    pub number: u64,
}

impl Note {
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn of_call(kind: Kind, site: Site, assertions: Assertions) -> Self {
        Self { site, modes: assertions, ..Self::new(kind) }
    }
}

impl Access {
    /// `swapped` is the type of a compare-and-swap.
    pub fn of<P>(op: &Op<P>, epoch: Epoch, swapped: Option<Element>) -> Self {
        let reduction = op.action.reduction();
        let element = reduction.map(|it| it.element).or(swapped).filter(|_| op.record.is_none());
        Self {
            epoch,
            writes: !matches!(op.action, Action::Get)
                && reduction.is_none_or(|it| it.op != ReduceOp::NoOp),
            moves_bytes: reduction.is_some_and(|it| {
                it.size() == 1 && matches!(it.op, ReduceOp::NoOp | ReduceOp::Replace)
            }),
            is_atomic: op.action.is_atomic(),
            element: element.map_or(u8::MAX, Element::code),
        }
    }

    pub fn element(self) -> Option<Element> {
        Element::from_code(self.element)
    }

    pub fn is_passive(self) -> bool {
        self.epoch == Epoch::Lock
    }
}
