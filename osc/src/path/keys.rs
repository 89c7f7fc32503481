//! Gets remote keys from other ranks, and takes this rank's back from them.

use super::PeerRef;
use super::channel::Channel;
use super::peer_list::Peers;
use crate::message::{Command, Entry, KeyGrant, RemoteKeyCache};
use ferry_ffi::{InsideMpi, Result};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::ops::Range;

/// Each key costs a round trip and a registration. Past a few, they must cover this much on average.
const FEW_KEYS: usize = 4;
const WORTH_A_KEY: usize = 64 << 10;

type Grants = SmallVec<[KeyGrant; 1]>;

impl Peers {
    /// Adjacent grants for the offsets `span`, if all have a key, they are not too many and the
    /// channel has remote memory access. Asks the target the first time.
    pub(super) fn keys(&self, channel: Channel, span: &Range<usize>) -> Result<Option<Grants>> {
        let cache = self.key_cache(channel);
        channel.origin.take_key_ahead();
        let (mut grants, mut offset) = (SmallVec::new(), span.start);
        while offset < span.end {
            if grants.len() >= FEW_KEYS.max((offset - span.start) / WORTH_A_KEY + 1) {
                return Ok(None);
            }
            let (known, revocations) = {
                let cache = cache.lock();
                (cache.find(offset), cache.revocations)
            };
            let ask = || {
                let grant =
                    channel.ask_for_key(Command::RequestKey { rank: self.rank as u32, offset });
                grant.inspect(|&grant| cache.lock().keep(grant, revocations))
            };
            let grant = known.map_or_else(ask, Ok)?;
            if grant.locate(offset).is_none() || channel.origin.rma.get().is_none() {
                return Ok(None);
            }
            grants.push(grant);
            offset = grant.end;
        }
        Ok(Some(grants))
    }

    /// Sends the first request for a key along with the operations, and does not wait for the answer.
    pub(super) fn ask_for_key_ahead(&self, channel: Channel, offset: usize) {
        let (cache, mut writer) = (self.key_cache(channel), channel.writer());
        let question = Command::RequestKey { rank: self.rank as u32, offset };
        let Some(answer) = cache.lock().expect_ahead(question) else { return };
        // SAFETY: the origin keeps the cache, and that keeps the answer's place until it has come.
        let mut entry = unsafe { Entry::command(question, None).fetching(answer) };
        let request = channel.retry(|| writer.try_add_unawaited(&mut entry));
        cache.lock().note_ahead(request);
    }

    /// As [`Self::keys`] for the target's lock, in a window whose locks NICs work.
    pub(super) fn lock_key(&self, channel: Channel) -> Result<KeyGrant> {
        let cache = self.key_cache(channel);
        let known = cache.lock().lock;
        let ask = || {
            channel.ask_for_key(Command::RequestLockKey).inspect(|&it| cache.lock().lock = Some(it))
        };
        known.map_or_else(ask, Ok)
    }

    fn key_cache<'a>(&self, channel: Channel<'a>) -> &'a Mutex<RemoteKeyCache> {
        channel.origin.keys.get_or_init(|| self.window.keys.cache_of(channel.origin.link.id()))
    }

    /// Kills the keys to bytes that have been detached or attached anew, once no rank would use them again.
    pub fn revoke_keys(&self, mpi: InsideMpi, detached: &[Range<usize>]) {
        let keys = &self.window.keys;
        let revoked: Vec<_> = detached.iter().flat_map(|bytes| keys.revoke(bytes)).collect();
        for chunk in &revoked {
            let start = chunk.span.start;
            for &rank in &chunk.holders {
                if rank == self.rank {
                    keys.forget(
                        PeerRef::new(mpi, self, rank).nic_channel().origin.link.id(),
                        start,
                    );
                    continue;
                }
                let channel = PeerRef::new(mpi, self, rank).channel();
                if channel.origin.link.failure().is_none() {
                    channel.add_command(&mut channel.writer(), Command::RevokeKey { start });
                    channel.drain().unwrap_or_else(|_| channel.discard_if_lost());
                }
            }
        }
        keys.retire(revoked, |span| self.window.view().touches(span));
    }
}
