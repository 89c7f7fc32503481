//! Leads each event to whatever it is for.
//!
//! An event carries a token, never a pointer, and tokens are not used twice. Whoever delivers one
//! holds a reference to its source meanwhile. So an event either finds nothing or finds its source
//! whole, whichever thread is closing that.

use crate::sync::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

pub trait Source: Send + Sync {
    /// Something may have become possible.
    fn on_event(&self);

    /// Runs its timers. Returns whether any are still running.
    fn on_tick(&self, now: Instant) -> bool;
}

pub struct Routes(Mutex<Table>);

#[derive(Default)]
struct Table {
    sources: HashMap<u64, Arc<dyn Source>, rustc_hash::FxBuildHasher>,
    last_token: u64,
}

/// A token. Events that carry it are dropped once this is.
pub struct Route {
    routes: Arc<Routes>,
    token: u64,
}

impl Routes {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Table::default())))
    }

    /// It leads nowhere until [`Self::lead`].
    pub fn reserve(self: &Arc<Self>) -> Route {
        let mut table = self.0.lock();
        table.last_token += 1;
        Route { routes: self.clone(), token: table.last_token }
    }

    /// The token's route must still exist. The source lives at least as long as that does.
    pub fn lead(&self, token: u64, source: Arc<dyn Source>) {
        // Dropping a source may drop routes, so it happens after the table is unlocked.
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

    /// Lets go of every source.
    pub fn clear(&self) {
        let sources = std::mem::take(&mut self.0.lock().sources);
        drop(sources);
    }

    pub fn count(&self) -> usize {
        self.0.lock().sources.len()
    }
}

impl Route {
    pub fn token(&self) -> u64 {
        self.token
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        // As in `lead`.
        let source = self.routes.0.lock().sources.remove(&self.token);
        drop(source);
    }
}
