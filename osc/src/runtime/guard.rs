//! Starts a process-wide service at its first use, exactly once, however many threads race to it.

use crate::primitives::{Arc, Mutex};
use std::ops::Deref;

/// Dropping a service stops it, so a start that fails half-way undoes itself.
pub trait Service {
    /// It has gained its first lease, for the first time or again.
    fn resume(&self) {}

    /// It has lost its last lease. It stays, since another is likely to follow.
    fn pause(&self) {}
}

pub struct Guard<S>(Mutex<State<S>>);

struct State<S> {
    service: Option<Arc<S>>,
    leases: usize,
}

/// Keeps a service running.
pub struct Lease<'a, S: Service> {
    guard: &'a Guard<S>,
    service: Arc<S>,
}

impl<S> Default for Guard<S> {
    fn default() -> Self {
        Self(Mutex::new(State { service: None, leases: 0 }))
    }
}

impl<S: Service> Guard<S> {
    /// Other threads wait while `start` runs, so it must not wait for other processes. If it
    /// fails, the next call tries again.
    pub fn lease<E>(&self, start: impl FnOnce() -> Result<S, E>) -> Result<Lease<'_, S>, E> {
        let mut state = self.0.lock();
        let service = match &state.service {
            Some(service) => service.clone(),
            None => state.service.insert(Arc::new(start()?)).clone(),
        };
        if state.leases == 0 {
            service.resume();
        }
        state.leases += 1;
        Ok(Lease { guard: self, service })
    }

    /// Stops the service if it has no lease. The next lease starts a new one.
    pub fn stop(&self) {
        let mut state = self.0.lock();
        if state.leases == 0 {
            state.service = None;
        }
    }
}

impl<S: Service> Deref for Lease<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.service
    }
}

impl<S: Service> Drop for Lease<'_, S> {
    fn drop(&mut self) {
        let mut state = self.guard.0.lock();
        state.leases -= 1;
        if state.leases == 0 {
            self.service.pause();
        }
    }
}
