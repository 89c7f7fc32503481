//! Stands in for one process of a job.

use crate::TCP;
use crate::support::{PING, Recorder};
use ferry_transport::api::{ProcessId, RmaDomain};
use ferry_transport::connect::{ConnectMethod, Contact, Incoming, Listener, Worker};
use ferry_transport::stream::{End, Endpoint};
use ferry_transport::verbs;
use parking_lot::Mutex;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const LONG: Duration = Duration::from_secs(1000);

#[track_caller]
pub fn eventually(mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// A process with a listener.
pub struct Process {
    pub id: ProcessId,
    method: ConnectMethod,
    pub listener: Option<Listener>,
    pub contact: Contact,
    pub recorder: Arc<Recorder>,
    pub accepted: Arc<Mutex<Vec<Arc<Endpoint>>>>,
    /// While this is `Some`, callers are left there, half-open.
    pub held: Arc<Mutex<Option<Vec<Incoming>>>>,
    pub worker: Worker,
}

impl Process {
    pub fn at(method: ConnectMethod, id: ProcessId, ip: IpAddr) -> Self {
        let verbs = (method != TCP).then(|| verbs::open(&verbs::Config::default()).unwrap());
        let worker = Worker::start(id, LONG, verbs).unwrap();
        let recorder = Arc::<Recorder>::default();
        let (accepted, held) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Option<Vec<_>>>>::default());
        let shared = (recorder.clone(), accepted.clone(), held.clone());
        let on_connection = move |incoming: std::io::Result<Incoming>| match &mut *shared.2.lock() {
            Some(held) => held.push(incoming.unwrap()),
            None => shared.1.lock().push(incoming.unwrap().accept(shared.0.clone(), |_| {})),
        };
        let listener = Listener::start(&worker, [ip], 0..=0, on_connection).unwrap();
        Self {
            id,
            method,
            contact: listener.contact,
            listener: Some(listener),
            recorder,
            accepted,
            held,
            worker,
        }
    }

    pub fn new(method: ConnectMethod, id: ProcessId) -> Self {
        Self::at(method, id, Ipv4Addr::LOCALHOST.into())
    }

    pub fn holding(method: ConnectMethod, id: ProcessId) -> Self {
        let process = Self::new(method, id);
        *process.held.lock() = Some(Vec::new());
        process
    }

    pub fn await_held(&self) {
        eventually(|| self.held.lock().as_ref().is_some_and(|held| !held.is_empty()));
    }

    pub fn let_in(&self) {
        self.await_held();
        for incoming in self.held.lock().take().unwrap() {
            self.accepted.lock().push(incoming.accept(self.recorder.clone(), |_| {}));
        }
    }

    pub fn domain(&self) -> &dyn RmaDomain {
        &*self.worker.driver.as_ref().unwrap().domain
    }

    pub fn address(&self) -> SocketAddr {
        self.contact.addresses().next().unwrap()
    }

    pub fn dial(&self, other: &Self) -> (Arc<Endpoint>, Arc<Recorder>) {
        self.dial_at(&other.contact, vec![other.address()], &[self.method])
    }

    pub fn dial_at(
        &self,
        contact: &Contact,
        addresses: Vec<SocketAddr>,
        methods: &[ConnectMethod],
    ) -> (Arc<Endpoint>, Arc<Recorder>) {
        let recorder = Arc::<Recorder>::default();
        (self.worker.endpoint(contact, addresses, methods, recorder.clone()), recorder)
    }

    pub fn expect_ping(&self, other: &Self) {
        let (endpoint, recorder) = self.dial(other);
        assert!(recorder.call(&endpoint, 0, PING));
        endpoint.close(LONG);
        eventually(|| recorder.ends() == [End::Closed]);
        assert_eq!(recorder.answers(), 1);
    }

    pub fn expect_nothing_left(mut self) {
        self.listener = None;
        eventually(|| self.worker.is_empty());
    }
}
