//! Lock programs, and what plain unfair locks with an eager, ordered `MPI_Win_lock_all` make of them.

use fastrand::Rng;
use ferry_ffi::LockKind;
use std::collections::HashSet;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Lock(LockKind, usize),
    Unlock(usize),
    LockAll,
    UnlockAll,
    /// To that rank. It does not wait.
    Send(usize),
    Receive(usize),
    Compute(Duration),
}

/// Who holds what, by holder and then by target.
#[derive(Clone)]
pub struct Holders(pub Vec<Vec<Option<LockKind>>>);

impl Holders {
    pub fn new(ranks: usize) -> Self {
        Self(vec![vec![None; ranks]; ranks])
    }

    pub fn allows(&self, action: Action) -> bool {
        let is_free = |kind, target: usize| {
            let mut held = self.0.iter().filter_map(|holder| holder[target]);
            held.all(|other| (kind, other) == (LockKind::Shared, LockKind::Shared))
        };
        match action {
            Action::Lock(kind, target) => is_free(kind, target),
            Action::LockAll => (0..self.0.len()).all(|target| is_free(LockKind::Shared, target)),
            _ => true,
        }
    }

    pub fn apply(&mut self, rank: usize, action: Action) {
        match action {
            Action::Lock(kind, target) => self.0[rank][target] = Some(kind),
            Action::Unlock(target) => self.0[rank][target] = None,
            Action::LockAll => self.0[rank].fill(Some(LockKind::Shared)),
            Action::UnlockAll => self.0[rank].fill(None),
            _ => {}
        }
    }
}

/// Programs that finish in at least one order. Messages are sent and awaited inside epochs too.
pub fn random_programs(rng: &mut Rng) -> Vec<Vec<Action>> {
    let ranks = rng.usize(2..=4);
    let (mut programs, mut holders) = (vec![Vec::new(); ranks], Holders::new(ranks));
    let mut has_all = vec![false; ranks];
    let unlock = |holders: &Holders, has_all: bool, rank: usize| match has_all {
        true => Some(Action::UnlockAll),
        false => holders.0[rank].iter().position(Option::is_some).map(Action::Unlock),
    };
    for _ in 0..rng.usize(8..36) {
        let (rank, other) = (rng.usize(..ranks), rng.usize(..ranks));
        let release = unlock(&holders, has_all[rank], rank);
        let action = match rng.u8(..11) {
            0..2 if release.is_none() => Action::LockAll,
            2..4 if holders.0[rank][other].is_none() => Action::Lock(LockKind::Shared, other),
            4..6 if holders.0[rank][other].is_none() => Action::Lock(LockKind::Exclusive, other),
            6..8 if other != rank => {
                programs[other].push(Action::Receive(rank));
                Action::Send(other)
            }
            _ => release.unwrap_or(Action::Compute(Duration::ZERO)),
        };
        if holders.allows(action) {
            holders.apply(rank, action);
            has_all[rank] ^= matches!(action, Action::LockAll | Action::UnlockAll);
            programs[rank].push(action);
            if rng.u8(..3) == 0 {
                programs[rank].push(Action::Compute(Duration::from_micros(1 << rng.u8(..13))));
            }
        }
    }
    for rank in 0..ranks {
        while let Some(action) = unlock(&holders, std::mem::take(&mut has_all[rank]), rank) {
            holders.apply(rank, action);
            programs[rank].push(action);
        }
    }
    programs
}

/// Whether a message from `sender` awaits `rank`, once each rank has done that many actions.
pub fn has_message(programs: &[Vec<Action>], done: &[usize], sender: usize, rank: usize) -> bool {
    let count =
        |of: usize, action| programs[of][..done[of]].iter().filter(|&&it| it == action).count();
    count(sender, Action::Send(rank)) > count(rank, Action::Receive(sender))
}

/// Tries every order.
pub fn always_finishes(programs: &[Vec<Action>]) -> bool {
    let ranks = programs.len();
    let spell_out = |&action: &Action| match action {
        Action::LockAll => {
            (0..ranks).map(|target| Action::Lock(LockKind::Shared, target)).collect()
        }
        Action::Compute(_) => Vec::new(),
        _ => vec![action],
    };
    let programs: Vec<Vec<_>> =
        programs.iter().map(|it| it.iter().flat_map(spell_out).collect()).collect();
    let (mut open, mut seen) = (vec![(vec![0; ranks], Holders::new(ranks))], HashSet::new());
    while let Some((done, holders)) = open.pop() {
        let next: Vec<_> =
            (0..ranks).filter_map(|rank| Some((rank, *programs[rank].get(done[rank])?))).collect();
        let mut is_stuck = !next.is_empty();
        for (rank, action) in next {
            let may_go = match action {
                Action::Receive(sender) => has_message(&programs, &done, sender, rank),
                _ => holders.allows(action),
            };
            is_stuck &= !may_go;
            let mut done = done.clone();
            done[rank] += 1;
            if may_go && seen.insert(done.clone()) {
                let mut holders = holders.clone();
                holders.apply(rank, action);
                open.push((done, holders));
            }
        }
        if is_stuck {
            return false;
        }
    }
    true
}
