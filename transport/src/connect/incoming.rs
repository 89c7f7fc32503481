//! Callers that have proved themselves, and the callee's connection manager.

use super::handshake::{ConnectMethod, Greeting, Secret};
use super::reactor::Reactor;
use crate::api::ProcessId;
use crate::stream::{End, Endpoint, EventToken, Lane, Manager, Owner};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

/// Checks greetings, for all the acceptors of one listener.
pub struct Authenticator {
    pub(super) secret: Secret,
    pub reactor: Arc<Reactor>,
    pub(super) on_connection: Box<dyn Fn(io::Result<Incoming>) + Send + Sync>,
}

/// Sends the listener's answer, and sets up a data lane whose events carry the token's number.
type Accept = Box<dyn FnOnce(u64) -> io::Result<Box<dyn Manager>> + Send>;

/// A caller that has proved itself. Dropping it turns the caller away.
pub struct Incoming {
    pub peer: ProcessId,
    accept: Accept,
    reactor: Arc<Reactor>,
}

impl Authenticator {
    /// The answer, if the greeting is from a process of the job that has dialled that address that way.
    pub fn check(&self, heard: &Greeting, by: ConnectMethod, at: SocketAddr) -> Option<Greeting> {
        let (own, caller) = (self.reactor.process, heard.from);
        let is_genuine = heard.matches(&Greeting::new(Some(by), [caller, own], &self.secret, at));
        is_genuine.then(|| Greeting::new(None, [own, caller], &self.secret, at))
    }

    pub fn admit(&self, peer: ProcessId, accept: Accept) {
        (self.on_connection)(Ok(Incoming { peer, accept, reactor: self.reactor.clone() }));
    }
}

impl Incoming {
    /// Gives the caller an endpoint of its own, which lives until it ends. `before_requests` sees it first.
    pub fn accept(
        self,
        owner: Arc<dyn Owner>,
        before_requests: impl FnOnce(&Arc<Endpoint>),
    ) -> Arc<Endpoint> {
        let token = self.reactor.events.reserve();
        let number = token.number();
        let manager = Accepted { accept: Some(self.accept), inner: None, token };
        let endpoint = Arc::new(Endpoint::callee(self.peer, Box::new(manager), owner));
        self.reactor.events.register(number, endpoint.clone());
        before_requests(&endpoint);
        endpoint.try_connect();
        endpoint
    }
}

struct Accepted {
    accept: Option<Accept>,
    inner: Option<Box<dyn Manager>>,
    token: EventToken,
}

impl Manager for Accepted {
    /// A failure loses no call, since none has come. The caller tries another way, or reports it.
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        if let Some(accept) = self.accept.take() {
            self.inner = accept(self.token.number()).ok();
        }
        self.inner.as_mut().and_then(|inner| inner.connect().ok()).ok_or(End::Closed)
    }

    fn check(&mut self, now: Instant) -> Result<bool, End> {
        self.inner.as_mut().map_or(Ok(false), |inner| inner.check(now))
    }
}
