//! Listeners and endpoints on real sockets, over loopback.

mod support;

use ferry_transport::ProcessId;
use ferry_transport::endpoint::{End, Endpoint};
use ferry_transport::net::{Contact, Incoming, Listener, Worker};
use parking_lot::Mutex;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};
use support::{PING, Shape, Witness};
use zerocopy::IntoBytes;

const LONG: Duration = Duration::from_secs(1000);
/// No allocation of exactly this size succeeds.
const UNOBTAINABLE: usize = 54_321;

struct Stingy;

// SAFETY: it passes everything on, or fails as an allocator may.
unsafe impl GlobalAlloc for Stingy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() == UNOBTAINABLE {
            return std::ptr::null_mut();
        }
        // SAFETY: passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Stingy = Stingy;

#[track_caller]
fn eventually(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// A process with a listener.
struct Process {
    id: ProcessId,
    listener: Option<Listener>,
    contact: Contact,
    witness: Arc<Witness>,
    accepted: Arc<Mutex<Vec<Arc<Endpoint>>>>,
    /// While this is `Some`, callers are left there, half-open.
    held: Arc<Mutex<Option<Vec<Incoming>>>>,
    worker: Worker,
}

impl Process {
    fn at(id: ProcessId, ip: IpAddr) -> Self {
        let worker = Worker::start(id, LONG).unwrap();
        let witness = Arc::<Witness>::default();
        let (accepted, held) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Option<Vec<_>>>>::default());
        let shared = (witness.clone(), accepted.clone(), held.clone());
        let on_connection = move |incoming: Incoming| match &mut *shared.2.lock() {
            Some(held) => held.push(incoming),
            None => shared.1.lock().push(incoming.accept(shared.0.clone())),
        };
        let listener = Listener::start(&worker, [ip], 0..=0, on_connection).unwrap();
        Self {
            id,
            contact: *listener.contact(),
            listener: Some(listener),
            witness,
            accepted,
            held,
            worker,
        }
    }

    fn new(id: ProcessId) -> Self {
        Self::at(id, Ipv4Addr::LOCALHOST.into())
    }

    fn holding(id: ProcessId) -> Self {
        let process = Self::new(id);
        *process.held.lock() = Some(Vec::new());
        process
    }

    fn await_held(&self) {
        eventually(|| self.held.lock().as_ref().is_some_and(|held| !held.is_empty()));
    }

    fn let_in(&self) {
        self.await_held();
        for incoming in self.held.lock().take().unwrap() {
            self.accepted.lock().push(incoming.accept(self.witness.clone()));
        }
    }

    fn address(&self) -> SocketAddr {
        self.contact.addresses().next().unwrap()
    }

    fn dial(&self, other: &Self) -> (Arc<Endpoint>, Arc<Witness>) {
        self.dial_at(&other.contact, vec![other.address()])
    }

    fn dial_at(
        &self,
        contact: &Contact,
        addresses: Vec<SocketAddr>,
    ) -> (Arc<Endpoint>, Arc<Witness>) {
        let witness = Arc::<Witness>::default();
        (self.worker.endpoint(contact, addresses, witness.clone()), witness)
    }

    fn expect_ping(&self, other: &Self) {
        let (endpoint, witness) = self.dial(other);
        assert!(witness.call(&endpoint, 0, PING));
        endpoint.close(LONG);
        eventually(|| witness.ends() == [End::Closed]);
        assert_eq!(witness.answers(), 1);
    }

    fn expect_nothing_left(mut self) {
        self.listener = None;
        eventually(|| self.worker.is_empty());
    }
}

fn outcomes(witness: &Witness) -> Vec<(u64, Result<(), End>)> {
    witness.0.lock().completed.clone()
}

#[test]
fn each_of_256_clients_at_once_gets_its_own_endpoint() {
    let (server, clients) = (Process::new(1), Process::new(2));
    let dialled: Vec<_> = (0..256).map(|_| clients.dial(&server)).collect();
    for number in 0..3 {
        assert!(dialled.iter().all(|(endpoint, witness)| witness.call(endpoint, number, PING)));
    }
    eventually(|| dialled.iter().all(|(_, witness)| witness.answers() == 3));
    eventually(|| server.accepted.lock().len() == 256);

    dialled.iter().step_by(2).for_each(|(endpoint, _)| endpoint.abort(End::Aborted));
    for (endpoint, witness) in dialled.iter().skip(1).step_by(2) {
        assert!(witness.call(endpoint, 3, PING));
        endpoint.close(LONG);
        eventually(|| witness.ends() == [End::Closed]);
        assert_eq!(witness.0.lock().answered, [0, 1, 2, 3]);
    }
    clients.expect_nothing_left();
    server.expect_nothing_left();
}

#[test]
fn a_client_can_come_back_again_and_again_over_ipv4_and_ipv6() {
    for ip in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
        let (server, client) = (Process::at(1, ip), Process::new(2));
        (0..50).for_each(|_| client.expect_ping(&server));
        eventually(|| server.witness.ends() == vec![End::Closed; 50]);
        server.expect_nothing_left();
    }
}

#[test]
fn two_processes_that_dial_and_flood_each_other_both_finish() {
    const CALLS: u64 = 400;
    let both = [Process::new(1), Process::new(2)];
    let start = std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        for (this, other) in [(&both[0], &both[1]), (&both[1], &both[0])] {
            scope.spawn(|| {
                let (endpoint, witness) = this.dial(other);
                start.wait();
                for number in 0..CALLS {
                    while !witness.call(
                        &endpoint,
                        number,
                        Shape { header: 100, payload: 200_000, reply: Some(100_000) },
                    ) {
                        this.worker.poll();
                    }
                }
                eventually(|| witness.answers() == CALLS as usize);
                assert!(other.witness.served_from(this.id).into_iter().eq(0..CALLS));
            });
        }
    });
}

/// `Witness::call` overwrites each header as soon as `send` returns.
#[test]
fn copied_headers_wait_in_order_while_the_connection_is_half_open() {
    let (server, client) = (Process::holding(1), Process::new(2));
    let (endpoint, witness) = client.dial(&server);
    assert!((0..50).all(|number| witness.call(&endpoint, number, PING)));
    server.await_held();
    assert!((50..100).all(|number| witness.call(&endpoint, number, PING)));
    assert_eq!(outcomes(&witness), []);
    server.let_in();
    eventually(|| witness.answers() == 100);
    assert!(server.witness.served_from(2).into_iter().eq(0..100));
}

#[test]
fn a_header_that_cannot_be_copied_fails_that_one_message() {
    let (server, client) = (Process::holding(1), Process::new(2));
    let (endpoint, witness) = client.dial(&server);
    for (number, header) in [(0, 10), (1, UNOBTAINABLE - 16), (2, 10)] {
        assert!(witness.call(&endpoint, number, Shape { header, ..PING }));
    }
    assert_eq!(outcomes(&witness), [(1, Err(End::NoMemory))]);
    assert_eq!(
        Arc::strong_count(&witness),
        4,
        "this test, the endpoint and two completions hold it"
    );
    server.let_in();
    eventually(|| witness.answers() == 2);
    assert_eq!(outcomes(&witness), [(1, Err(End::NoMemory)), (0, Ok(())), (2, Ok(()))]);
    assert_eq!(server.witness.served_from(2), [0, 2]);
}

#[test]
fn closing_finishes_in_every_state() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum State {
        Unused,
        HalfOpen,
        PeerDoesNotRead,
        PeerGone,
        NobodyListens,
    }
    let closers: [fn(&Endpoint); 2] = [
        |endpoint| endpoint.close(Duration::from_millis(100)),
        |endpoint| endpoint.abort(End::Aborted),
    ];
    let states = [
        State::Unused,
        State::HalfOpen,
        State::PeerDoesNotRead,
        State::PeerGone,
        State::NobodyListens,
    ];
    for (state, close) in states.into_iter().flat_map(|state| closers.map(|close| (state, close))) {
        let (mut server, client) = (
            if state == State::HalfOpen { Process::holding(1) } else { Process::new(1) },
            Process::new(2),
        );
        let (endpoint, witness) = client.dial(&server);
        let mut calls = 0;
        if matches!(state, State::PeerDoesNotRead | State::PeerGone) {
            calls += u64::from(witness.call(&endpoint, 0, PING));
            eventually(|| witness.answers() == 1 && server.accepted.lock().len() == 1);
        }
        match state {
            State::PeerGone => server.accepted.lock()[0].abort(End::Aborted),
            State::NobodyListens => server.listener = None,
            _ => {}
        }
        let stall = (state == State::PeerDoesNotRead).then(|| server.witness.0.lock());
        while state != State::Unused
            && calls < 100
            && witness.call(&endpoint, calls, Shape { payload: 200_000, ..PING })
        {
            calls += 1;
        }
        close(&endpoint);
        eventually(|| !witness.ends().is_empty());
        drop(stall);
        assert_eq!(witness.ends().len(), 1, "{state:?}");
        assert!(state == State::Unused || witness.ends() != [End::Closed], "{state:?}");
        let mut completed: Vec<_> =
            outcomes(&witness).into_iter().map(|(number, _)| number).collect();
        completed.sort();
        assert!(completed.into_iter().eq(0..calls), "{state:?}");
        *server.held.lock() = None;
        client.expect_nothing_left();
        server.expect_nothing_left();
    }
}

#[test]
fn a_disconnect_that_races_a_close_ends_everything_once() {
    let (server, client) = (Process::new(1), Process::new(2));
    for round in 0..1500 {
        let (endpoint, witness) = client.dial(&server);
        assert!(witness.call(&endpoint, 0, PING));
        eventually(|| witness.answers() == 1 && !server.accepted.lock().is_empty());
        let accepted = server.accepted.lock().remove(0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if round % 3 == 0 { accepted.close(LONG) } else { accepted.abort(End::Aborted) }
            });
            scope.spawn(|| client.worker.poll());
            (0..round % 50 * 100).for_each(|_| std::hint::spin_loop());
            assert!(witness.call(&endpoint, 1, PING));
            if round % 2 == 0 { endpoint.close(LONG) } else { endpoint.abort(End::Aborted) }
        });
        drop(endpoint);
        eventually(|| Arc::strong_count(&witness) == 1);
        assert_eq!((witness.ends().len(), outcomes(&witness).len()), (1, 2));
    }
    eventually(|| server.witness.ends().len() == 1500);
    client.expect_nothing_left();
    server.expect_nothing_left();
}

#[test]
fn the_right_listener_is_found_behind_wrong_addresses() {
    let (server, other, client) = (Process::new(1), Process::new(3), Process::new(2));
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (endpoint, witness) = client.dial_at(
        &server.contact,
        vec![other.address(), silent.local_addr().unwrap(), server.address()],
    );
    assert!(witness.call(&endpoint, 0, PING));
    eventually(|| witness.answers() == 1);
    assert!(other.accepted.lock().is_empty());

    // What the silent one heard is of no use at the real address.
    let (mut overheard, mut replay) = (Vec::new(), TcpStream::connect(server.address()).unwrap());
    silent.accept().unwrap().0.read_to_end(&mut overheard).unwrap();
    replay.write_all(&overheard).unwrap();
    assert!(!overheard.is_empty() && replay.read(&mut [0]).unwrap_or(0) == 0);
}

#[test]
fn a_wrong_secret_never_reaches_the_connection_handler() {
    let (server, client) = (Process::new(1), Process::new(2));
    let mut forged = server.contact;
    forged.as_mut_bytes()[size_of::<ProcessId>()] ^= 1;
    let (endpoint, witness) = client.dial_at(&forged, vec![server.address()]);
    assert!(witness.call(&endpoint, 0, PING));
    eventually(
        || matches!(&witness.ends()[..], [End::Failed(why)] if why.starts_with("cannot connect to 127.0.0.1:")),
    );
    assert!(server.accepted.lock().is_empty());
    client.expect_ping(&server);
}

#[test]
fn a_crowd_of_silent_and_noisy_strangers_is_dropped_and_keeps_no_one_out() {
    let (server, client) = (Process::new(1), Process::new(2));
    let knock = |noise: usize| {
        let mut stranger = TcpStream::connect(server.address()).unwrap();
        // It may be dropped before it has finished.
        let _ = stranger.write_all(&vec![noise as u8; noise]);
        stranger
    };
    let strangers: Vec<_> =
        (0..200).map(|index| knock([0, 0, 0, 7, 0, 0, 0, 100_000][index % 8])).collect();
    client.expect_ping(&server);
    for mut stranger in strangers {
        stranger.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let answer = stranger.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(answer, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{answer:?}");
    }
    assert_eq!(server.accepted.lock().len(), 1);
}
