//! What a window's NICs do beyond puts and gets, if every rank's hints ask for it.
//!
//! A NIC's atomics are not atomic against the CPU's. So a word that NICs work on is left to them
//! altogether: the ranks on its own host, its owner too, go through the NIC like any other.

mod atomics;
mod lock;

use super::Window;
use super::hints::Wishes;
use super::local::Local;
use crate::control::MAX_NIC_LOCK_RANKS;
use crate::protocol::Channel;
use crate::runtime::{Team, transport_error};
use ferry_ffi::{Result, say};
use ferry_transport::verbs::Word;
use once_cell::sync::OnceCell;
use std::sync::Arc;

#[derive(Default)]
pub struct Nic {
    /// By this rank, whose hints then report what came of it.
    pub was_wished_for: bool,
    pub has_atomics: bool,
    pub has_locks: bool,
    /// A second channel to each rank in `Team::mapped`, over verbs.
    pub loopbacks: Box<[OnceCell<Arc<Channel>>]>,
}

impl Nic {
    /// `wishes` are those that all ranks have. They agree on the outcome afterwards.
    pub fn new(wishes: Wishes, team: &Team, local: &Local) -> Result<Self> {
        let Some(device) =
            local.runtime.device.get().filter(|_| team.has_nic_atomics() && wishes.any())
        else {
            return Ok(Self::default());
        };
        let has_locks = wishes.nic_locks != 0 && team.contacts.len() <= MAX_NIC_LOCK_RANKS;
        if has_locks {
            let settings = &local.runtime.settings;
            let mut log = |line| say(format_args!("{line}"));
            let word = Word::new(device.domain(), settings.device_memory_retries, &mut log)
                .map_err(transport_error)?;
            if settings.verbose {
                let place = if word.is_on_device() { "device" } else { "host" };
                say(format_args!("window {}: its lock is in {place} memory", local.key));
            }
            *local.exposure.keyring.lock_word.lock() = Some(Box::new(word));
        }
        let loopbacks = team.mapped.iter().map(|_| OnceCell::new()).collect();
        Ok(Self {
            was_wished_for: true,
            has_atomics: wishes.nic_atomics != 0,
            has_locks,
            loopbacks,
        })
    }

    pub fn channels(&self) -> impl Iterator<Item = &Arc<Channel>> {
        self.loopbacks.iter().filter_map(OnceCell::get)
    }
}

impl Window {
    fn nic_channel(&self, rank: usize) -> &Arc<Channel> {
        match self.team.mapped.binary_search(&rank) {
            Ok(index) => self.nic.loopbacks[index]
                .get_or_init(|| self.open_channel(rank, self.team.loopback(index))),
            Err(_) => self.channel(rank),
        }
    }
}
