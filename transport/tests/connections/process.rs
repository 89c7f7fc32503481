//! Stands in for one process of a job.

use crate::support::{PING, Witness};
use ferry_transport::ProcessId;
use ferry_transport::endpoint::{End, Endpoint};
use ferry_transport::net::{Contact, Incoming, Listener, Way, Worker};
use ferry_transport::verbs::{Choice, Device};
use parking_lot::Mutex;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const LONG: Duration = Duration::from_secs(1000);

#[track_caller]
pub fn eventually(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// A process with a listener.
pub struct Process {
    pub id: ProcessId,
    way: Way,
    pub device: Option<Arc<Device>>,
    pub listener: Option<Listener>,
    pub contact: Contact,
    pub witness: Arc<Witness>,
    pub accepted: Arc<Mutex<Vec<Arc<Endpoint>>>>,
    /// While this is `Some`, callers are left there, half-open.
    pub held: Arc<Mutex<Option<Vec<Incoming>>>>,
    pub worker: Worker,
}

impl Process {
    pub fn at(way: Way, id: ProcessId, ip: IpAddr) -> Self {
        let device = (way != Way::Tcp).then(|| Device::open(&Choice::default()).unwrap());
        let worker = Worker::start(id, LONG, device.clone()).unwrap();
        let witness = Arc::<Witness>::default();
        let (accepted, held) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Option<Vec<_>>>>::default());
        let shared = (witness.clone(), accepted.clone(), held.clone());
        let on_connection = move |incoming: std::io::Result<Incoming>| match &mut *shared.2.lock() {
            Some(held) => held.push(incoming.unwrap()),
            None => shared.1.lock().push(incoming.unwrap().accept(shared.0.clone())),
        };
        let listener = Listener::start(&worker, [ip], 0..=0, on_connection).unwrap();
        Self {
            id,
            way,
            device,
            contact: *listener.contact(),
            listener: Some(listener),
            witness,
            accepted,
            held,
            worker,
        }
    }

    pub fn new(way: Way, id: ProcessId) -> Self {
        Self::at(way, id, Ipv4Addr::LOCALHOST.into())
    }

    pub fn holding(way: Way, id: ProcessId) -> Self {
        let process = Self::new(way, id);
        *process.held.lock() = Some(Vec::new());
        process
    }

    pub fn await_held(&self) {
        eventually(|| self.held.lock().as_ref().is_some_and(|held| !held.is_empty()));
    }

    pub fn let_in(&self) {
        self.await_held();
        for incoming in self.held.lock().take().unwrap() {
            self.accepted.lock().push(incoming.accept(self.witness.clone()));
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.contact.addresses().next().unwrap()
    }

    pub fn dial(&self, other: &Self) -> (Arc<Endpoint>, Arc<Witness>) {
        self.dial_at(&other.contact, vec![other.address()], &[self.way])
    }

    pub fn dial_at(
        &self,
        contact: &Contact,
        addresses: Vec<SocketAddr>,
        ways: &[Way],
    ) -> (Arc<Endpoint>, Arc<Witness>) {
        let witness = Arc::<Witness>::default();
        (self.worker.endpoint(contact, addresses, ways, witness.clone()), witness)
    }

    pub fn expect_ping(&self, other: &Self) {
        let (endpoint, witness) = self.dial(other);
        assert!(witness.call(&endpoint, 0, PING));
        endpoint.close(LONG);
        eventually(|| witness.ends() == [End::Closed]);
        assert_eq!(witness.answers(), 1);
    }

    pub fn expect_nothing_left(mut self) {
        self.listener = None;
        eventually(|| self.worker.is_empty());
    }
}
