//! The `MPI_MODE_*` assertions that only other ranks' calls can prove false.

use crate::note::ALL_RANKS;
use crate::report::{Party, Race, Subject};
use ferry_ffi::Assertions;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const NOCHECK: &str = ", with MPI_MODE_NOCHECK";

/// A synchronisation call.
#[derive(Clone)]
pub struct SyncCall {
    pub party: Party,
    pub modes: Assertions,
}

impl SyncCall {
    fn with_no_check_shown(&self) -> Party {
        self.party.clone().followed_by(if self.modes.no_check() { NOCHECK } else { "" })
    }
}

/// The locks that are held on any rank of the window. Its first rank keeps them, so that
/// `MPI_Win_lock_all` takes one note.
#[derive(Default)]
pub struct Locks {
    /// By holder and target.
    held: FxHashMap<(usize, u64), Lock>,
}

struct Lock {
    call: SyncCall,
    is_exclusive: bool,
    /// The first shared lock with `MPI_MODE_NOCHECK` that has been held beside this exclusive one.
    intruder: Option<SyncCall>,
}

impl Lock {
    fn race_with(&self, other: &SyncCall) -> Race {
        Race::new(
            "MPI_MODE_NOCHECK is false: conflicting locks are held together",
            Subject::Window,
            [&self.call, other].map(SyncCall::with_no_check_shown),
            "leave the assertion out, or call MPI_Win_unlock before the other rank locks",
        )
    }
}

impl Locks {
    pub fn lock(&mut self, call: SyncCall, target: u64, is_exclusive: bool) -> Vec<Race> {
        let (mut new, mut races) = (Lock { call, is_exclusive, intruder: None }, Vec::new());
        let may_meet = |theirs| theirs == target || theirs == ALL_RANKS || target == ALL_RANKS;
        for (_, old) in self.held.iter_mut().filter(|((_, theirs), _)| may_meet(*theirs)) {
            let (writer, other) = if old.is_exclusive { (old, &mut new) } else { (&mut new, old) };
            if !writer.is_exclusive
                || !(writer.call.modes.no_check() || other.call.modes.no_check())
            {
                continue;
            }
            match writer.call.modes.no_check() || other.is_exclusive {
                true => races.push(writer.race_with(&other.call)),
                false => _ = writer.intruder.get_or_insert(other.call.clone()),
            }
        }
        self.held.insert((new.call.party.rank, target), new);
        races
    }

    pub fn is_exclusive(&self, holder: usize, target: u64) -> bool {
        self.held.get(&(holder, target)).is_some_and(|it| it.is_exclusive)
    }

    /// A lone accumulate is atomic without its lock, so an intruder does it no harm. OpenCoarrays posts
    /// its events like that.
    pub fn unlock(
        &mut self,
        holder: usize,
        target: u64,
        had_lone_accumulate: bool,
    ) -> Option<Race> {
        let lock = self.held.remove(&(holder, target)).filter(|_| !had_lone_accumulate)?;
        lock.intruder.as_ref().map(|intruder| lock.race_with(intruder))
    }
}

/// This rank's posts and its origins' starts, until they are matched.
#[derive(Default)]
pub struct Matches {
    /// By origin. One of the two queues is empty.
    unmatched: FxHashMap<usize, (VecDeque<SyncCall>, VecDeque<SyncCall>)>,
}

impl Matches {
    pub fn post(&mut self, origin: usize, post: SyncCall) -> Option<Race> {
        let (posts, starts) = self.unmatched.entry(origin).or_default();
        let Some(start) = starts.pop_front() else {
            posts.push_back(post);
            return None;
        };
        let title = "MPI_MODE_NOCHECK is false: the start is called before the post";
        (post.modes.no_check() || start.modes.no_check())
            .then(|| Self::race(title, [&start, &post]))
    }

    pub fn start(&mut self, start: SyncCall) -> Option<Race> {
        let (posts, starts) = self.unmatched.entry(start.party.rank).or_default();
        let Some(post) = posts.pop_front() else {
            starts.push_back(start);
            return None;
        };
        let title = "MPI_MODE_NOCHECK is given to only one of a post and its start";
        (post.modes.no_check() != start.modes.no_check())
            .then(|| Self::race(title, [&post, &start]))
    }

    fn race(title: &'static str, calls: [&SyncCall; 2]) -> Race {
        let remedy = "leave the assertion out, or give it to both with MPI_Barrier between them";
        Race::new(title, Subject::Window, calls.map(SyncCall::with_no_check_shown), remedy)
    }
}

/// If some ranks give an assertion and others do not, one that does is followed by one that does not.
pub fn compare_fences(previous_rank: SyncCall, own: SyncCall) -> Option<Race> {
    let (theirs, ours) = (previous_rank.modes, own.modes);
    let given = if theirs.no_precede() && !ours.no_precede() {
        ", with MPI_MODE_NOPRECEDE"
    } else {
        (theirs.no_succeed() && !ours.no_succeed()).then_some(", with MPI_MODE_NOSUCCEED")?
    };
    Some(Race::new(
        "only some ranks give an assertion to a fence",
        Subject::Window,
        [previous_rank.party.followed_by(given), own.party.followed_by(", without it")],
        "give it to MPI_Win_fence on every rank, or on none",
    ))
}
