//! Which processes have ferry, as each tells its launcher while MPI starts.
//!
//! Open MPI lets each rank choose its component alone, and ranks that choose differently wait for each
//! other for ever. So this must be known before the first message of a window.

use crate::primitives::AtomicI32;
use crate::settings;
use ferry_ffi::{Comm, ProcessName, Result, delegate, modex, say_once};
use ferry_transport::memory::ipc_namespace;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;

/// Every later version must publish it too, and begin with the same two numbers.
const KEY: &CStr = c"osc.ferry";

#[derive(Clone, Copy)]
struct Presence {
    priority: i32,
    ipc_namespace: u64,
    tools: Tools,
}

bitflags::bitflags! {
    /// Those that follow a whole job, and so need every rank of it.
    #[derive(Clone, Copy)]
    pub struct Tools: u8 {
        const RACES = 1;
        const PROFILE = 1 << 1;
        /// Any of those, or `osc_ferry_verbose`.
        const WATCHES_WAITS = 1 << 2;
    }
}

impl Tools {
    pub fn of_this_process() -> Self {
        let mut tools = Self::empty();
        tools.set(Self::RACES, settings::finds_races());
        tools.set(Self::PROFILE, settings::ProfileSettings::read().is_ok_and(|it| it.is_on));
        tools.set(Self::WATCHES_WAITS, !tools.is_empty() || settings::is_verbose());
        if settings::priority() < 0 { Self::empty() } else { tools }
    }

    /// Those that every rank has. It sends no message, which a rank without them would not answer.
    pub fn of_all(comm: &Comm) -> Result<Self> {
        let (names, mut known) = (comm.names()?, KNOWN.lock());
        let Some(known) = known.as_mut().filter(|_| !names.is_empty()) else {
            return Ok(if comm.size == 1 { Self::of_this_process() } else { Self::empty() });
        };
        let mut each = names.into_iter().map(|it| *known.entry(it).or_insert_with(|| look_up(it)));
        Ok(each.try_fold(Self::all(), |all, it| Some(all & it?.tools)).unwrap_or(Self::empty()))
    }
}

/// What has been looked up since MPI started. `None` if the launcher takes no values.
static KNOWN: Mutex<Option<FxHashMap<ProcessName, Option<Presence>>>> = Mutex::new(None);

/// Relaxed: stored while MPI starts, which precedes every window.
static OWN_PRIORITY: AtomicI32 = AtomicI32::new(-1);

pub fn publish() {
    let (priority, tools) = (settings::priority(), Tools::of_this_process());
    let own = Presence { priority, ipc_namespace: ipc_namespace(), tools };
    OWN_PRIORITY.store(own.priority, Relaxed);
    let text = CString::new(format!("{priority} {} {}", own.ipc_namespace, tools.bits()));
    let is_published = text.is_ok_and(|text| modex::publish(KEY, &text));
    *KNOWN.lock() = is_published.then(|| FxHashMap::from_iter([(modex::own_name(), Some(own))]));
}

fn look_up(process: ProcessName) -> Option<Presence> {
    let text = modex::look_up(process, KEY)?;
    let mut words = text.split(' ');
    let (priority, ipc_namespace) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    let tools = Tools::from_bits_truncate(words.next().and_then(|it| it.parse().ok()).unwrap_or(0));
    Some(Presence { priority, ipc_namespace, tools })
}

/// The lowest of the ranks' priorities, which is negative if one of them has no ferry.
pub fn common_priority(comm: &Comm) -> Result<i32> {
    let (own, names) = (OWN_PRIORITY.load(Relaxed), comm.names()?);
    let mut known = KNOWN.lock();
    let Some(known) = known.as_mut().filter(|_| own >= 0) else { return Ok(own) };
    let mut lowest = own;
    // The rank before this one comes first, so that few ranks speak of one that has no ferry.
    for (step, rank) in (comm.rank..comm.rank + names.len()).rev().enumerate() {
        let (rank, name) = (rank % names.len(), names[rank % names.len()]);
        let theirs = known.entry(name).or_insert_with(|| look_up(name));
        lowest = theirs.map_or(-1, |it| it.priority.min(lowest));
        if lowest < 0 {
            if step == 0 || delegate::is_only_component("ferry") {
                say_once!(
                    "stepping aside: rank {rank} of a window has not loaded ferry, has turned it \
                     off, or has a version before 0.3"
                );
            }
            break;
        }
    }
    Ok(lowest)
}

/// Whether a process of this job on this host may be unable to attach this one's System V segments.
pub fn is_ipc_divided() -> bool {
    let (own, mut known) = (ipc_namespace(), KNOWN.lock());
    let Some(known) = known.as_mut() else { return false };
    modex::local_peers().into_iter().any(|name| {
        known.entry(name).or_insert_with(|| look_up(name)).is_none_or(|it| it.ipc_namespace != own)
    })
}
