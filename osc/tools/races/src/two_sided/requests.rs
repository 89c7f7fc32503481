//! What each of the program's requests means for order. One that is not listed has order assumed.

use super::messages::{self, Envelope, Match, Receipt};
use super::{collectives, own_part};
use crate::windows;
use ferry_cabi::interpose::Call;
use ferry_ffi::InsideMpi;
use ferry_ffi::two_sided::{Status, is_placeholder};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

pub enum Request {
    /// Its completion tells nothing of other ranks.
    Local,
    /// With any receipt while it is active.
    Send {
        envelope: Envelope,
        is_synchronous: bool,
        receipt: Option<Receipt>,
    },
    /// With its number while it is active.
    Receive(Envelope, Option<u64>),
    Collective(Option<collectives::Clocks>),
}

/// A thread that has freed a request may find another's under its handle.
static ALL: Mutex<BTreeMap<usize, Arc<Mutex<Request>>>> = Mutex::new(BTreeMap::new());

pub fn add(handle: usize, request: Request) {
    match (is_placeholder(handle), request) {
        (false, request) => _ = ALL.lock().insert(handle, Arc::new(request.into())),
        (true, Request::Receive(_, number @ Some(_))) => messages::lose_track(number),
        (true, _) => {}
    }
}

/// `call` is about to start a persistent request.
pub fn start(mpi: InsideMpi, call: &'static str, handle: usize) {
    let Some(request) = ALL.lock().get(&handle).cloned() else {
        return windows::before_telling(mpi, call, |_| false);
    };
    match &mut *request.lock() {
        Request::Send { envelope, is_synchronous, receipt } => {
            *receipt = envelope.send(mpi, call, *is_synchronous)
        }
        Request::Receive(envelope, number) => *number = Some(envelope.post()),
        Request::Local | Request::Collective(_) => {}
    }
}

/// The program is about to free the request.
pub fn forget(handle: usize) {
    let request = ALL.lock().remove(&handle);
    if let Some(Request::Receive(_, number @ Some(_))) =
        request.as_ref().map(|it| it.lock()).as_deref()
    {
        messages::lose_track(*number);
    }
}

impl Request {
    fn complete(&mut self, mpi: InsideMpi, status: Option<&Status>) {
        match (self, status) {
            (Self::Send { receipt, .. }, _) => {
                if let Some(receipt) = receipt.take() {
                    receipt.hear(mpi);
                }
            }
            (Self::Receive(envelope, number @ Some(_)), Some(status)) => {
                envelope.hear(mpi, Match::Received(number.take()), status)
            }
            (Self::Receive(_, number @ Some(_)), None) => {
                messages::lose_track(number.take());
                windows::learn(mpi, None);
            }
            (Self::Collective(clocks @ Some(_)), _) => collectives::finish(mpi, clocks.take()),
            _ => {}
        }
    }
}

/// Which of its requests a call completes. The statuses are its last argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    /// The first argument is the handle itself.
    Given,
    /// It points to the handle. For the others it is a count, and the second points to the handles.
    One,
    All,
    /// The third argument gets its index.
    Any,
    /// The third gets their count, and the fourth their indices.
    Some,
}

/// Passes on a call that waits or tests. One that tests has a flag before its statuses, if `has_flag`.
///
/// # Safety
/// The arguments must be as `which` says.
pub unsafe fn wait(mut call: Call, which: Which, has_flag: bool) -> usize {
    let given = call.arguments;
    let (count, list, last) = match which {
        Which::Given | Which::One => (1, 0, 1),
        Which::All => (given.int(0), 1, 2),
        Which::Any => (given.int(0), 1, 3),
        Which::Some => (given.int(0), 1, 4),
    };
    let last = last + usize::from(has_flag);
    let count = if given.0[list] == 0 { 0 } else { count.max(0) as usize };
    let handle = |at| match which {
        Which::Given => given.0[0],
        // SAFETY: the list has that many handles.
        _ => unsafe { given.read(list, at) },
    };
    let (requests, mut own_statuses) = own_part(|_| {
        let all = ALL.lock();
        let requests = Vec::from_iter((0..count).map(handle).map(|it| (it, all.get(&it).cloned())));
        (requests, vec![Status::default(); if given.0[last] == 0 { count.max(1) } else { 0 }])
    });
    if given.0[last] == 0 {
        call.arguments.0[last] = own_statuses.as_mut_ptr().addr();
    }
    // SAFETY: it is the program's call, with room for the statuses that the program ignores.
    let (code, now) = (unsafe { call.pass_on() }, call.arguments);
    // SAFETY: a call that succeeds has filled its outputs.
    let read = |index, element| unsafe { now.read::<i32>(index, element) };
    own_part(|mpi| {
        let complete = match which {
            _ if code as i32 != 0 => {
                (0..count).filter(|&it| handle(it) != requests[it].0).collect()
            }
            _ if has_flag && read(last - 1, 0) == 0 => Vec::new(),
            Which::Any => Vec::from_iter(usize::try_from(read(2, 0))),
            Which::Some => (0..read(2, 0)).map(|it| read(3, it as usize) as usize).collect(),
            _ => Vec::from_iter(0..count),
        };
        // Sends come last, since their receivers may be waiting for this rank's receipts.
        let mut complete = Vec::from_iter(complete.into_iter().enumerate());
        complete.sort_by_cached_key(|&(_, index)| {
            requests[index].1.as_ref().is_some_and(|it| matches!(*it.lock(), Request::Send { .. }))
        });
        for (place, index) in complete {
            // SAFETY: likewise.
            let status = (code as i32 == 0).then(|| unsafe { now.read(last, place) });
            match &requests[index] {
                (before, Some(request)) => {
                    request.lock().complete(mpi, status.as_ref());
                    let mut all = ALL.lock();
                    let is_listed = all.get(before).is_some_and(|it| Arc::ptr_eq(it, request));
                    if is_listed && handle(index) != *before {
                        all.remove(before);
                    }
                }
                (before, None) if !is_placeholder(*before) => windows::learn(mpi, None),
                _ => {}
            }
        }
        drop((requests, own_statuses));
    });
    code
}
