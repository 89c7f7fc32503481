//! Remote memory access that is as awkward as its capabilities allow. It starts nothing until it has
//! to, reads sources and places writes late, reorders what it may, and runs out of room. Using a dead
//! key, or exceeding a limit, fails the test.

use fastrand::Rng;
use ferry_transport::api::{
    Access, Atomic, Capabilities, Deliver, Direction, Full, Key, Order, Registration,
    RemoteAddress, Rma, RmaDomain, RmaOp, Serial, deliver_to,
};
use ferry_transport::{Error, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct FakeDomain(Capabilities, Arc<Mutex<Keys>>);

struct Keys {
    live: BTreeMap<u64, (Range<usize>, Access)>,
    last: u64,
    rng: Rng,
}

struct LiveKey(FakeDomain, u64, #[expect(dead_code, reason = "it is held")] Option<Box<u64>>);

impl Drop for LiveKey {
    fn drop(&mut self) {
        self.0.1.lock().live.remove(&self.1);
    }
}

impl FakeDomain {
    pub fn new(capabilities: Capabilities, rng: Rng) -> Self {
        Self(capabilities, Arc::new(Keys { live: BTreeMap::new(), last: 0, rng }.into()))
    }

    pub fn with_order(&self, order: Order) -> Self {
        Self(Capabilities { order, ..self.0 }, self.1.clone())
    }

    pub fn live_keys(&self) -> usize {
        self.1.lock().live.len()
    }

    pub fn word(&self) -> Registration {
        let mut word = Box::new(0);
        let address = &raw mut *word as usize;
        self.add(address..address + 8, Access::Remote, Some(word))
    }

    fn add(&self, bytes: Range<usize>, access: Access, word: Option<Box<u64>>) -> Registration {
        let keys = &mut *self.1.lock();
        keys.last += 1;
        keys.live.insert(keys.last, (bytes, access));
        let _resources = Box::new(LiveKey(self.clone(), keys.last, word));
        Registration { key: Key([keys.last, !keys.last, 0, 1]), local_key: keys.last, _resources }
    }

    fn address_of(&self, RemoteAddress { key, offset }: RemoteAddress, bytes: usize) -> usize {
        let (range, access) = self.1.lock().live.get(&key.0[0]).cloned().expect("the key is alive");
        assert!(access == Access::Remote && key.0[1] == !key.0[0] && offset + bytes <= range.len());
        range.start + offset
    }
}

impl RmaDomain for FakeDomain {
    fn capabilities(&self) -> Capabilities {
        self.0
    }

    unsafe fn register(&self, start: usize, bytes: usize, access: Access) -> Result<Registration> {
        if access != Access::Remote && self.1.lock().rng.u8(..5) == 0 {
            return Err(Error::NoMemory { bytes });
        }
        Ok(self.add(start..start + bytes, access, None))
    }

    fn new_word(&self, _: &mut dyn FnMut(String)) -> Result<(Registration, bool)> {
        Ok((self.word(), false))
    }
}

enum Work {
    /// It has finished with its local memory.
    Place(Vec<u8>),
    Send(Range<usize>, Arc<Registration>),
    Get(usize, Deliver, Option<Arc<Registration>>),
    Atomic(Atomic, Option<usize>),
}

#[derive(Clone)]
pub struct FakeQueue {
    domains: [FakeDomain; 2],
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// By their numbers, from one.
    pending: BTreeMap<u64, (RemoteAddress, Work)>,
    pub issued: u64,
    started: u64,
    discarded: u64,
    /// No flush waits for the puts up to here to be placed.
    left_to_messages: u64,
    /// A flush at the target uses the key of the last put, unless that is left to a message.
    last_put: Option<RemoteAddress>,
    pub overtakings: usize,
    has_failed: bool,
    is_halted: bool,
    rng: Rng,
}

impl FakeQueue {
    pub fn new(domains: [FakeDomain; 2], rng: Rng) -> Self {
        Self { domains, state: Arc::new(State { rng, ..State::default() }.into()) }
    }

    pub fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.state.lock()
    }

    /// What is under way may still touch local memory, until the queue is halted.
    pub fn fail(&self) {
        self.state().has_failed = true;
    }

    /// Returns the last operation that the message must follow.
    pub fn on_message(&self) -> Serial {
        let mut state = self.state();
        if self.domains[0].0.order == Order::Messages {
            state.started = state.issued;
            return state.issued;
        }
        0
    }

    pub fn has_placed(&self, last: u64) -> bool {
        self.state().pending.range(..=last).next().is_none()
    }

    pub fn step(&self) -> bool {
        let state = &mut *self.state();
        let ready: Vec<u64> =
            state.pending.range(..=state.started).map(|(&number, _)| number).collect();
        let Some(&number) = state.rng.choice(&ready).filter(|_| !state.is_halted) else {
            return false;
        };
        let may_land = number == ready[0] || self.domains[0].0.order == Order::None;
        let (remote, work) = state.pending.remove(&number).unwrap();
        let target = |bytes| self.domains[1].address_of(remote, bytes) as *mut u8;
        // SAFETY: the target's key is alive, and the issuer vouches for its local memory.
        unsafe {
            match work {
                Work::Send(bytes, _registration) => {
                    let data = std::slice::from_raw_parts(bytes.start as _, bytes.len()).to_vec();
                    state.pending.insert(number, (remote, Work::Place(data)));
                    return true;
                }
                _ if !may_land => return state.pending.insert(number, (remote, work)).is_none(),
                Work::Place(data) => target(data.len()).copy_from(data.as_ptr(), data.len()),
                Work::Get(bytes, scatter, _registration) => {
                    scatter(std::slice::from_raw_parts(target(bytes), bytes))
                }
                Work::Atomic(atomic, result) => {
                    let word = target(8).cast::<u64>();
                    assert!(word.is_aligned());
                    let old = word.replace(match atomic {
                        Atomic::Add(amount) => amount.wrapping_add(*word),
                        Atomic::Swap { expected, new } => {
                            if *word == expected {
                                new
                            } else {
                                *word
                            }
                        }
                    });
                    result.inspect(|&result| (result as *mut u64).write_unaligned(old));
                }
            }
        }
        state.overtakings += usize::from(number != ready[0]);
        true
    }
}

impl Rma for FakeQueue {
    fn domain(&self) -> &dyn RmaDomain {
        &self.domains[0]
    }

    unsafe fn try_issue(&self, remote: RemoteAddress, op: &mut RmaOp) -> Result<(), Full> {
        let (state, limits) = (&mut *self.state(), self.domains[0].0);
        if !state.has_failed && (state.pending.len() >= 6 || state.rng.u8(..8) == 0) {
            state.started = state.issued;
            return Err(Full);
        }
        let work = match op {
            RmaOp::Put(bytes, fill) => {
                let mut data = vec![0xbb; *bytes];
                fill(&mut data);
                assert!(*bytes <= limits.largest_copy);
                Work::Place(data)
            }
            RmaOp::Get(bytes, to) => {
                assert!(*bytes <= limits.largest_copy);
                Work::Get(*bytes, to(), None)
            }
            RmaOp::InPlace(direction, local, bytes) => {
                let (range, access) = self.domains[0].1.lock().live[&local.local_key].clone();
                assert!(
                    range.start <= bytes.start
                        && bytes.end <= range.end
                        && bytes.len() <= limits.largest_transfer
                );
                assert!(*direction == Direction::Put || access != Access::Source);
                match direction {
                    Direction::Put => Work::Send(bytes.clone(), local.clone()),
                    Direction::Get => Work::Get(
                        bytes.len(),
                        // SAFETY: the buffer stays until the get is complete.
                        unsafe { deliver_to(bytes.start) },
                        Some(local.clone()),
                    ),
                }
            }
            RmaOp::Atomic(atomic, result) => Work::Atomic(*atomic, *result),
        };
        state.last_put = Some(remote).filter(|_| matches!(work, Work::Place(_) | Work::Send(..)));
        state.issued += 1;
        state.pending.insert(state.issued, (remote, work));
        Ok(())
    }

    /// The lowest bit of a serial number says whether it is for the target.
    fn try_flush(&self, at_target: bool) -> Result<Serial, Full> {
        let state = &mut *self.state();
        state.started = state.issued;
        if state.issued == state.discarded {
            return Ok(0);
        } else if state.rng.u8(..8) == 0 {
            return Err(Full);
        }
        state.last_put.take_if(|_| at_target).map(|put| self.domains[1].address_of(put, 1));
        Ok(2 * state.issued + u64::from(at_target))
    }

    fn has_completed(&self, serial: Serial) -> bool {
        let state = self.state();
        let may_remain = |(&number, (_, work)): (&u64, &(_, Work))| {
            matches!(work, Work::Place(_))
                && (serial.is_multiple_of(2) || number <= state.left_to_messages)
        };
        serial == 0 || (!state.has_failed && state.pending.range(..=serial / 2).all(may_remain))
    }

    fn leave_flush_to_message(&self) {
        let state = &mut *self.state();
        assert!(self.domains[0].0.order == Order::Messages);
        (state.left_to_messages, state.last_put) = (state.issued, None);
    }

    fn halt(&self, discards: bool) {
        let state = &mut *self.state();
        state.is_halted = true;
        if discards {
            state.discarded = state.issued;
        }
    }
}
