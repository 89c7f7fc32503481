//! Whole networks, and calls over their links, as the layer above makes them.

use crate::UNOBTAINABLE;
use crate::process::{LONG, eventually};
use ferry_transport::api::{Handler, Link, ProcessId, Provider, Sender};
use ferry_transport::connect::{Config, ConnectMethod, Network, Selection};
use libtest_mimic::Trial;
use parking_lot::Mutex;
use std::sync::Arc;

pub fn trials(method: ConnectMethod) -> Vec<Trial> {
    trials![
        method;
        requests_that_have_to_queue_keep_their_bytes,
        a_request_waits_for_the_memory_to_queue_it_and_is_never_skipped,
        a_network_stops_although_a_peer_never_answers
    ]
}

#[derive(Default)]
struct Requests(Mutex<Vec<Vec<u8>>>);

impl Handler for Requests {
    fn serve(&self, _: Sender, request: &[u8], reply: &mut [u8]) {
        // One byte longer, since the test may forbid just that size.
        self.0.lock().push([request, &[0]].concat());
        reply.fill(0);
    }

    fn on_reply(&self, _: ProcessId, _: &[u8]) {}
}

/// The networks of a client and a server, the link between them, and what the server has got.
fn pair() -> ([Network; 2], Arc<dyn Link>, Arc<Requests>) {
    let config =
        Config { selection: Selection::Only("lo".parse().unwrap()), ports: 0..=0, timeout: LONG };
    let requests = Arc::<Requests>::default();
    let both =
        [1, 2].map(|id| Network::start(id, &config, (None, true), requests.clone()).unwrap());
    let link = both[0].connect(&both[1].address(), true).unwrap();
    (both, link, requests)
}

/// The first call is made before the link has connected.
fn expect_calls_to_arrive(link: &dyn Link, requests: &Requests, length: usize) {
    for number in 1..=10 {
        eventually(|| link.try_call(length, 1, &mut |request| request.fill(number), None).is_ok());
    }
    link.try_call(1, 1, &mut |request| request.fill(0), None).unwrap();
    eventually(|| requests.0.lock().last().is_some_and(|last| last == &[0, 0]));
    let expected = (1..=10)
        .map(|number| Vec::from_iter((0..=length).map(|at| if at < length { number } else { 0 })))
        .chain([vec![0, 0]]);
    assert!(requests.0.lock().iter().cloned().eq(expected) && link.failure().is_none());
}

fn requests_that_have_to_queue_keep_their_bytes(_: ConnectMethod) {
    for length in [100, 10_000] {
        let (_both, link, requests) = pair();
        expect_calls_to_arrive(&*link, &requests, length);
    }
}

fn a_request_waits_for_the_memory_to_queue_it_and_is_never_skipped(_: ConnectMethod) {
    let (_both, link, requests) = pair();
    assert!(link.reserve(UNOBTAINABLE).is_err());
    let _reserved = link.reserve(2 * UNOBTAINABLE).unwrap();
    expect_calls_to_arrive(&*link, &requests, UNOBTAINABLE);
}

fn a_network_stops_although_a_peer_never_answers(_: ConnectMethod) {
    let ([client, _server], link, requests) = pair();
    let _stall = requests.0.lock();
    link.try_call(1, 1, &mut |request| request.fill(0), None).unwrap();
    let (stopped, has_stopped) = std::sync::mpsc::channel();
    std::thread::spawn(move || (drop(client), stopped.send(())));
    has_stopped.recv_timeout(std::time::Duration::from_secs(20)).expect("it stops");
}
