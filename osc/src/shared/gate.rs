//! The words that keep `MPI_Win_lock_all` and exclusive locks apart.
//!
//! Each host has a [`Gate`] that admits one of the two, its side, and all hosts of a window agree on
//! which. A rank that passes the gate counts itself in its own [`Entries`], and writes nothing that
//! is shared. `sync::gating` turns the gates to the other side, by the commands here.

use super::lock::{FairLock, LockWord};
use crate::primitives::{AtomicU32, Ordering, fence};
use serde::{Deserialize, Serialize};

/// `false` is the side that a window's gates start with.
pub type Side = bool;

/// What a gate says. Zero is open, on the first side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GateState(u32);

const SIDE: u32 = 1;
const CLOSED: u32 = 2;
/// The bits from here up count the reopenings, which tell earlier entries from later ones.
const GENERATION: u32 = 4;

impl GateState {
    #[inline(always)]
    pub fn side(self) -> Side {
        self.0 & SIDE != 0
    }

    #[inline(always)]
    pub fn admits(self, side: Side) -> bool {
        self.0 & (SIDE | CLOSED) == side.into()
    }

    #[inline(always)]
    fn generation(self) -> u32 {
        self.0 / GENERATION
    }
}

/// One rank's entries, and its requests that wait for the gate to turn.
#[derive(Default)]
#[repr(C)]
pub struct Entries {
    by_side: [AtomicU32; 2],
    /// The gate's, when a count last left zero. Relaxed: it only steers a holdoff.
    generation: AtomicU32,
}

impl Entries {
    /// Counts an entry, and returns how many there were. The caller must then check the gate, behind
    /// a SeqCst fence or change of a lock on this host: either it sees a closure, or [`Gate::handle_command`]
    /// sees the entry.
    #[inline(always)]
    pub fn add(&self, side: Side, gate: GateState, is_multithreaded: bool) -> u32 {
        let earlier = self.change(side, 1, is_multithreaded);
        if earlier == 0 {
            self.generation.store(gate.generation(), Ordering::Relaxed);
        }
        earlier
    }

    #[inline(always)]
    pub fn remove(&self, side: Side, is_multithreaded: bool) {
        self.change(side, u32::MAX, is_multithreaded);
    }

    #[inline(always)]
    fn change(&self, side: Side, amount: u32, is_multithreaded: bool) -> u32 {
        let count = &self.by_side[usize::from(side)];
        // Release, twice: pairs with `count`, so that the other side sees what was done inside.
        if is_multithreaded {
            return count.fetch_add(amount, Ordering::Release);
        }
        // Relaxed: only this thread writes it.
        let earlier = count.load(Ordering::Relaxed);
        count.store(earlier.wrapping_add(amount), Ordering::Release);
        earlier
    }

    pub fn count(&self, side: Side) -> u32 {
        // Acquire: see `change`.
        self.by_side[usize::from(side)].load(Ordering::Acquire)
    }
}

/// The steps of turning a gate to `side`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GateCommand {
    /// Makes the rank `by` the one that may turn the window's gates, if that is now `from`.
    Claim { by: u32, from: Option<u32> },
    /// Keeps newcomers out.
    Close(Side),
    /// Lets the other side's newcomers in again.
    Reopen(Side),
    /// Changes nothing.
    Watch(Side),
    /// Opens the gate on that side, and ends the claim.
    Turn(Side),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GateAnswer {
    /// The claim or the turn is made, or no rank is inside on the other side.
    Done,
    /// Only ranks that came after the last reopening are inside.
    LaterEntries,
    EarlierEntries,
    /// The claim is not whose the command took it to be.
    ClaimedBy(Option<u32>),
}

/// A rank of the gate's host.
pub trait GateUser {
    fn lock(&self) -> &FairLock;
    fn entries(&self) -> &Entries;
    /// The entries of a rank that has died keep nobody out.
    fn has_died(&self) -> bool;
}

/// Zeros are its initial state.
#[derive(Default)]
#[repr(C)]
pub struct Gate {
    state: AtomicU32,
    /// One more than the rank that is turning the gates, or zero.
    claim: AtomicU32,
}

impl Gate {
    #[inline(always)]
    pub fn state(&self) -> GateState {
        // SeqCst: see `Entries::add`. It also pairs with the turn, which follows the other side's exits.
        GateState(self.state.load(Ordering::SeqCst))
    }

    /// Only the claimant changes the state, so a load and a store do.
    fn change(&self, change: impl FnOnce(u32) -> u32) {
        // SeqCst: see `state`.
        self.state.store(change(self.state().0), Ordering::SeqCst);
    }

    pub fn handle_command<E: GateUser>(
        &self,
        command: GateCommand,
        ranks: impl Iterator<Item = E> + Clone,
    ) -> GateAnswer {
        let side = match command {
            GateCommand::Claim { by, from } => {
                // AcqRel, Acquire: pairs with the store that ended the last claim.
                let from = from.map_or(0, |rank| rank + 1);
                let claimed =
                    self.claim.compare_exchange(from, by + 1, Ordering::AcqRel, Ordering::Acquire);
                return claimed.map_or_else(
                    |now| GateAnswer::ClaimedBy(now.checked_sub(1)),
                    |_| GateAnswer::Done,
                );
            }
            GateCommand::Turn(side) => {
                self.change(|state| state & !(SIDE | CLOSED) | u32::from(side));
                // Release: pairs with the next claim.
                self.claim.store(0, Ordering::Release);
                return GateAnswer::Done;
            }
            GateCommand::Close(side) => {
                self.change(|state| state | CLOSED);
                side
            }
            // A claimant that was lost may have left some gates turned. Those must stay closed.
            GateCommand::Reopen(side) if self.state().side() != side => {
                self.change(|state| (state & !CLOSED).wrapping_add(GENERATION));
                side
            }
            GateCommand::Reopen(side) | GateCommand::Watch(side) => side,
        };
        self.find_entries(!side, ranks)
    }

    fn find_entries<E: GateUser>(
        &self,
        side: Side,
        ranks: impl Iterator<Item = E> + Clone,
    ) -> GateAnswer {
        let state = self.state();
        if state.side() != side {
            return GateAnswer::Done;
        }
        // SeqCst, and the locks' loads: pair with the two ways in `Entries::add`.
        fence(Ordering::SeqCst);
        ranks.clone().for_each(|rank| _ = rank.lock().load());
        let mut answer = GateAnswer::Done;
        for rank in ranks.filter(|rank| rank.entries().count(side) > 0 && !rank.has_died()) {
            if rank.entries().generation.load(Ordering::Relaxed) != state.generation() {
                return GateAnswer::EarlierEntries;
            }
            answer = GateAnswer::LaterEntries;
        }
        answer
    }
}
