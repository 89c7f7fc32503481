//! The program's communicators, each under a number that all its members agree on without a message.
//!
//! One that is not listed has members in another job, or comes from a session. Order through it is assumed.

use crate::clock;
use crate::hash::hash;
use ferry_ffi::two_sided::{CommHandle, ROOT};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Communicator {
    pub handle: CommHandle,
    pub number: u64,
    /// By their ranks in `MPI_COMM_WORLD`.
    pub members: Arc<[u32]>,
    /// The other group, if there are two.
    remote: Option<Arc<[u32]>>,
    /// How many have been made from this one with each set of members.
    children: Mutex<FxHashMap<u64, u64>>,
}

static ALL: Mutex<Option<FxHashMap<CommHandle, Arc<Communicator>>>> = Mutex::new(None);

pub fn start() {
    *ALL.lock() = Some(FxHashMap::default());
    // SAFETY: both last until `stop`.
    for (number, handle) in unsafe { CommHandle::predefined() }.into_iter().enumerate() {
        if let Some((members, _)) = handle.members() {
            insert(handle, hash(number), members.into(), None);
        }
    }
}

pub fn stop() {
    *ALL.lock() = None;
}

pub fn find(handle: usize) -> Option<Arc<Communicator>> {
    // SAFETY: it is only compared.
    ALL.lock().as_ref()?.get(&unsafe { CommHandle::new(handle) }?).cloned()
}

pub fn remove(communicator: &Communicator) {
    if let Some(all) = &mut *ALL.lock() {
        all.remove(&communicator.handle);
    }
}

/// `parent` must be the same on every member. Without one, the world stands in.
pub fn add(handle: CommHandle, parent: Option<&Communicator>) -> Option<()> {
    // SAFETY: it is only compared.
    let world = ALL.lock().as_ref()?.get(&unsafe { CommHandle::predefined() }[0]).cloned()?;
    let (members, remote) = handle.members()?;
    // The two groups see each other the other way round.
    let groups = hash(&members).wrapping_add(remote.as_ref().map_or(0, hash));
    let number = parent.unwrap_or(&world).next_number(groups);
    insert(handle, number, members.into(), remote.map(Into::into));
    Some(())
}

fn insert(handle: CommHandle, number: u64, members: Arc<[u32]>, remote: Option<Arc<[u32]>>) {
    let new = Communicator { handle, number, members, remote, children: Mutex::default() };
    if let Some(all) = &mut *ALL.lock() {
        all.insert(handle, Arc::new(new));
    }
}

impl Communicator {
    /// Those that the program's ranks count.
    pub fn peers(&self) -> &[u32] {
        self.remote.as_deref().unwrap_or(&self.members)
    }

    pub fn world_rank(&self, rank: i32) -> Option<u32> {
        self.peers().get(usize::try_from(rank).ok()?).copied()
    }

    /// Whether that argument of a collective means this rank.
    pub fn is_root(&self, root: i32) -> bool {
        root == ROOT || self.world_rank(root) == Some(clock::own_rank())
    }

    /// For a duplicate, which may not be asked for its members until its request is complete.
    pub fn add_copy(&self, handle: CommHandle) {
        insert(handle, self.next_number(0), self.members.clone(), self.remote.clone());
    }

    fn next_number(&self, groups: u64) -> u64 {
        let mut children = self.children.lock();
        let count = children.entry(groups).or_default();
        *count += 1;
        hash((self.number, groups, *count))
    }
}
