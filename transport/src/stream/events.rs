//! Delivers each event to its source.
//!
//! An event carries a token, never a pointer, and tokens are not used twice. Whoever delivers one
//! holds a reference to its source meanwhile. So an event either finds nothing or finds its source
//! whole, whichever thread is closing that.

use crate::primitives::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

pub trait EventSource: Send + Sync {
    /// Something may have become possible.
    fn on_event(&self) {}

    /// Runs its timers. Returns whether any are still running.
    fn on_tick(&self, _now: Instant) -> bool {
        false
    }
}

impl<F: Fn() + Send + Sync> EventSource for F {
    fn on_event(&self) {
        self()
    }
}

#[derive(Default)]
pub struct EventTable(Mutex<Table>);

#[derive(Default)]
struct Table {
    sources: HashMap<u64, Arc<dyn EventSource>, rustc_hash::FxBuildHasher>,
    last_token: u64,
}

/// Events that carry its number are dropped once this is.
pub struct EventToken {
    events: Arc<EventTable>,
    token: u64,
}

impl EventTable {
    /// Its events are dropped until [`Self::register`].
    pub fn reserve(self: &Arc<Self>) -> EventToken {
        let mut table = self.0.lock();
        table.last_token += 1;
        EventToken { events: self.clone(), token: table.last_token }
    }

    /// The token must still exist. The source lives at least as long as that does.
    pub fn register(&self, token: u64, source: Arc<dyn EventSource>) {
        // Dropping a source may drop tokens, so it happens after the table is unlocked.
        let former = self.0.lock().sources.insert(token, source);
        drop(former);
    }

    pub fn deliver(&self, token: u64) {
        let source = self.0.lock().sources.get(&token).cloned();
        if let Some(source) = source {
            source.on_event();
        }
    }

    /// Returns whether any source has a timer running.
    pub fn tick(&self, now: Instant) -> bool {
        let sources: Vec<_> = self.0.lock().sources.values().cloned().collect();
        sources.iter().filter(|source| source.on_tick(now)).count() > 0
    }

    /// Lets go of every source, also of those that the others leave behind.
    pub fn clear(&self) {
        while self.count() > 0 {
            let sources = std::mem::take(&mut self.0.lock().sources);
            drop(sources);
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().sources.len()
    }
}

impl EventToken {
    pub fn number(&self) -> u64 {
        self.token
    }
}

impl Drop for EventToken {
    fn drop(&mut self) {
        // As in `register`.
        let source = self.events.0.lock().sources.remove(&self.token);
        drop(source);
    }
}
