//! Has two processes share one connection, whichever of them calls first.
//!
//! The second to call takes the spare stream of the connection that it has accepted. If both dial at
//! once, the one with the lower id holds the other's request, and the other gives its own attempt up.

use super::lane::OpenConnection;
use crate::api::ProcessId;
use crate::connect::{Authenticator, Dialling, MakeManager, Reactor};
use crate::stream::{End, Lane, Manager};
use crate::verbs::device::Device;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

/// The stream for the calls of the side that has accepted.
const SPARE: usize = 1;

#[derive(Default)]
pub struct Pairings {
    peers: Mutex<FxHashMap<ProcessId, States>>,
    /// Admits the calls that come back over a connection that this process has dialled.
    pub authenticator: OnceLock<Weak<Authenticator>>,
}

/// Of each endpoint that dials one peer or answers it, by its token.
type States = FxHashMap<u64, State>;

enum State {
    /// For another endpoint's state to change.
    Waiting,
    /// Or has dialled.
    Dialling,
    Accepting,
    /// With its spare stream, until that is taken.
    Accepted(Weak<OpenConnection>),
}

/// One endpoint's place among those of its peer.
pub struct Pairing {
    all: Arc<Pairings>,
    reactor: Arc<Reactor>,
    peer: ProcessId,
    pub token: u64,
}

enum Way {
    Spare(Arc<OpenConnection>),
    Wait,
    Dial,
}

impl Pairing {
    pub fn new(all: &Arc<Pairings>, reactor: &Arc<Reactor>, peer: ProcessId, token: u64) -> Self {
        Self { all: all.clone(), reactor: reactor.clone(), peer, token }
    }

    /// Gives this endpoint the state that `decide` finds from all, or none, and tells those who wait
    /// or dial if that is news to them.
    fn change<T>(&self, decide: impl FnOnce(&mut States) -> (Option<State>, T)) -> T {
        let mut peers = self.all.peers.lock();
        let states = peers.entry(self.peer).or_default();
        let before = states.remove(&self.token);
        let (state, outcome) = decide(states);
        let is_news = match (&before, &state) {
            (Some(State::Dialling), Some(State::Dialling)) => false,
            (Some(State::Dialling | State::Accepting), _) | (_, Some(State::Accepting)) => true,
            _ => false,
        };
        if is_news {
            let others =
                states.iter().filter(|(_, it)| matches!(it, State::Waiting | State::Dialling));
            others.for_each(|(&token, _)| self.reactor.deliver_later(token));
        }
        states.extend(state.map(|state| (self.token, state)));
        if states.is_empty() {
            peers.remove(&self.peer);
        }
        outcome
    }

    /// Whether to answer the peer's request now. If not, an event follows when that may have changed.
    pub fn may_accept(&self) -> bool {
        self.change(|others| {
            let is_dialling = others.values().any(|state| matches!(state, State::Dialling));
            let holds = is_dialling && self.reactor.process < self.peer;
            (Some(if holds { State::Waiting } else { State::Accepting }), !holds)
        })
    }

    /// For an accepted connection that works: returns its lane, and offers the spare one.
    pub fn accepted(&self, open: &Arc<OpenConnection>) -> Box<dyn Lane> {
        self.change(|_| (Some(State::Accepted(Arc::downgrade(open))), open.lane(0)))
    }

    fn find_way(&self) -> Way {
        self.change(|others| {
            let mut spares = others.values_mut().filter_map(|state| match state {
                State::Accepted(spare) => std::mem::take(spare).upgrade(),
                _ => None,
            });
            match spares.next() {
                Some(open) => (None, Way::Spare(open)),
                None if others.values().any(|state| matches!(state, State::Accepting)) => {
                    (Some(State::Waiting), Way::Wait)
                }
                None => (Some(State::Dialling), Way::Dial),
            }
        })
    }
}

impl Drop for Pairing {
    fn drop(&mut self) {
        self.change(|_| (None, ()));
    }
}

impl Pairings {
    /// A connection for this process to dial. It has the peer's calls over that served too.
    pub fn dial(&self, device: &Arc<Device>, to: &Dialling) -> io::Result<Arc<OpenConnection>> {
        let (open, peer) =
            (OpenConnection::new(device, &to.reactor, to.token.number())?, to.listener.id);
        let (weak, authenticator) = (Arc::downgrade(&open), self.authenticator.get().cloned());
        // Taken by the first call, so that a callee that is slow to start is not made twice.
        let once = Mutex::new(authenticator);
        let admit = move || {
            let authenticator = once.lock().take().and_then(|it| it.upgrade());
            let Some((authenticator, open)) = authenticator.zip(weak.upgrade()) else { return };
            // The lane comes first, so that turning the caller away closes its stream.
            let lane = open.lane(SPARE);
            let accept = move |token| {
                open.watch(SPARE, token);
                Ok(Box::new(Ready(Some(lane))) as _)
            };
            authenticator.admit(peer, Box::new(accept));
        };
        open.connection.on_unwatched.get_or_init(|| Box::new(admit));
        Ok(open)
    }
}

struct Ready(Option<Box<dyn Lane>>);

impl Manager for Ready {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        Ok(self.0.take())
    }
}

/// A caller's connection manager, which dials only if the peer has not.
pub struct SharingDial {
    pub attempt: Option<Box<dyn Manager>>,
    /// It keeps the token.
    pub make: MakeManager,
    pub pairing: Pairing,
}

impl Manager for SharingDial {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        // A process that calls itself needs both ends.
        let is_to_self = self.pairing.peer == self.pairing.reactor.process;
        match if is_to_self { Way::Dial } else { self.pairing.find_way() } {
            Way::Dial => self.attempt.get_or_insert_with(&self.make).connect(),
            way => {
                self.attempt = None;
                let Way::Spare(open) = way else { return Ok(None) };
                open.watch(SPARE, self.pairing.token);
                Ok(Some(open.lane(SPARE)))
            }
        }
    }

    /// A spare stream that has failed leaves this method untried.
    fn has_another_lane(&mut self) -> bool {
        self.attempt.as_mut().is_none_or(|attempt| attempt.has_another_lane())
    }

    fn check(&mut self, now: Instant) -> Result<bool, End> {
        self.attempt.as_mut().map_or(Ok(false), |attempt| attempt.check(now))
    }
}
