//! The keys that one rank has granted to this one.

use super::KeyGrant;
use crate::message::command::Command;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct RemoteKeyCache {
    by_start: BTreeMap<usize, KeyGrant>,
    /// A key can be revoked before it has arrived, since the two travel in different streams.
    pub revocations: u64,
    /// The key to the rank's lock, if NICs work that.
    pub lock: Option<KeyGrant>,
    ahead: Option<Ahead>,
    /// What was asked ahead, if the memory was still being registered then.
    pub pending: Option<Command>,
}

/// A grant that has been asked for, and that nothing waits for.
struct Ahead {
    /// Relaxed: it is read once its request is seen to be answered.
    answer: Arc<[AtomicU64; size_of::<KeyGrant>() / size_of::<u64>()]>,
    question: Command,
    request: Option<u64>,
    revocations: u64,
}

impl RemoteKeyCache {
    pub fn find(&self, offset: usize) -> Option<KeyGrant> {
        self.by_start
            .range(..=offset)
            .next_back()
            .map(|(_, &grant)| grant)
            .filter(|grant| offset < grant.end)
    }

    /// `revocations` is their count from before the grant was asked for.
    pub fn keep(&mut self, grant: KeyGrant, revocations: u64) {
        if grant.start < grant.end && revocations == self.revocations {
            self.by_start.insert(grant.start, grant);
        }
    }

    pub(super) fn forget(&mut self, start: usize) {
        self.by_start.remove(&start);
        self.revocations += 1;
    }

    /// The place for a grant that is asked for ahead, unless one is expected already.
    pub fn expect_ahead(&mut self, question: Command) -> Option<*mut KeyGrant> {
        self.ahead.is_none().then(|| {
            let ahead = Ahead {
                answer: Arc::default(),
                question,
                request: None,
                revocations: self.revocations,
            };
            Arc::as_ptr(&self.ahead.insert(ahead).answer).cast_mut().cast()
        })
    }

    /// `request` is the serial number of the request that asks for it.
    pub fn note_ahead(&mut self, request: u64) {
        self.ahead.as_mut().map(|ahead| ahead.request.insert(request));
    }

    /// Keeps that grant if it has come. Returns whether it had.
    pub fn take_ahead(&mut self, is_answered: impl Fn(u64) -> bool) -> bool {
        let Some(ahead) = self.ahead.take_if(|it| it.request.is_some_and(is_answered)) else {
            return false;
        };
        let words = ahead.answer.each_ref().map(|word| word.load(Relaxed));
        let grant: KeyGrant = zerocopy::transmute!(words);
        self.pending = grant.is_pending().then_some(ahead.question);
        self.keep(grant, ahead.revocations);
        true
    }
}
