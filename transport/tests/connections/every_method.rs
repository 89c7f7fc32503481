//! Listening, queueing, closing and failing, whichever manager and lane carry the connection.

use crate::process::{LONG, Process, eventually};
use crate::support::{PING, Recorder, Shape};
use crate::{TCP, UNOBTAINABLE, VERBS_BY_CM};
use ferry_transport::api::ProcessId;
use ferry_transport::connect::ConnectMethod;
use ferry_transport::stream::{End, Endpoint};
use libtest_mimic::Trial;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use zerocopy::IntoBytes;

pub fn trials(method: ConnectMethod) -> Vec<Trial> {
    let mut trials = trials![
        method;
        each_of_256_clients_at_once_gets_its_own_endpoint,
        a_client_can_come_back_again_and_again_over_ipv4_and_ipv6,
        two_processes_that_dial_and_flood_each_other_both_finish,
        headers_wait_in_order_while_the_connection_is_half_open,
        a_header_that_finds_no_memory_is_refused_and_the_next_goes,
        closing_finishes_in_every_state,
        a_disconnect_that_races_a_close_ends_everything_once,
        a_wrong_secret_never_reaches_the_connection_handler
    ];
    if method != VERBS_BY_CM {
        trials.extend(trials![
            method;
            the_right_listener_is_found_behind_wrong_addresses,
            a_crowd_of_silent_and_noisy_strangers_is_dropped_and_keeps_no_one_out
        ]);
    }
    trials
}

/// An emulated device is far slower than a socket.
fn repeats(method: ConnectMethod, over_tcp: u64) -> u64 {
    if method == TCP { over_tcp } else { over_tcp / 10 }
}

fn outcomes(recorder: &Recorder) -> Vec<(u64, Result<(), End>)> {
    recorder.0.lock().completed.clone()
}

fn each_of_256_clients_at_once_gets_its_own_endpoint(method: ConnectMethod) {
    let (server, clients) = (Process::new(method, 1), Process::new(method, 2));
    let dialled: Vec<_> = (0..256).map(|_| clients.dial(&server)).collect();
    for number in 0..3 {
        assert!(dialled.iter().all(|(endpoint, recorder)| recorder.call(endpoint, number, PING)));
    }
    eventually(|| dialled.iter().all(|(_, recorder)| recorder.answers() == 3));
    eventually(|| server.accepted.lock().len() == 256);

    dialled.iter().step_by(2).for_each(|(endpoint, _)| endpoint.abort(End::Aborted));
    for (endpoint, recorder) in dialled.iter().skip(1).step_by(2) {
        assert!(recorder.call(endpoint, 3, PING));
        endpoint.close(LONG);
        eventually(|| recorder.ends() == [End::Closed]);
        assert_eq!(recorder.0.lock().answered, [0, 1, 2, 3]);
    }
    clients.expect_nothing_left();
    server.expect_nothing_left();
}

fn a_client_can_come_back_again_and_again_over_ipv4_and_ipv6(method: ConnectMethod) {
    for ip in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
        let (server, client) = (Process::at(method, 1, ip), Process::new(method, 2));
        let visits = repeats(method, 50);
        (0..visits).for_each(|_| client.expect_ping(&server));
        eventually(|| server.recorder.ends() == vec![End::Closed; visits as usize]);
        server.expect_nothing_left();
    }
}

fn two_processes_that_dial_and_flood_each_other_both_finish(method: ConnectMethod) {
    let calls = repeats(method, 400);
    let both = [Process::new(method, 1), Process::new(method, 2)];
    let start = std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        for (this, other) in [(&both[0], &both[1]), (&both[1], &both[0])] {
            scope.spawn(|| {
                let (endpoint, recorder) = this.dial(other);
                start.wait();
                for number in 0..calls {
                    while !recorder.call(
                        &endpoint,
                        number,
                        Shape { header: 100, payload: 200_000, reply: Some(100_000) },
                    ) {
                        this.worker.poll();
                    }
                }
                eventually(|| recorder.answers() == calls as usize);
                assert!(other.recorder.served_from(this.id).into_iter().eq(0..calls));
            });
        }
    });
}

fn headers_wait_in_order_while_the_connection_is_half_open(method: ConnectMethod) {
    let (server, client) = (Process::holding(method, 1), Process::new(method, 2));
    let (endpoint, recorder) = client.dial(&server);
    assert!((0..50).all(|number| recorder.call(&endpoint, number, PING)));
    server.await_held();
    assert!((50..100).all(|number| recorder.call(&endpoint, number, PING)));
    assert_eq!(outcomes(&recorder), []);
    server.let_in();
    eventually(|| recorder.answers() == 100);
    assert!(server.recorder.served_from(2).into_iter().eq(0..100));
}

fn a_header_that_finds_no_memory_is_refused_and_the_next_goes(method: ConnectMethod) {
    let (server, client) = (Process::holding(method, 1), Process::new(method, 2));
    let (endpoint, recorder) = client.dial(&server);
    let holders = Arc::strong_count(&recorder);
    for (number, header) in [(0, 10), (1, UNOBTAINABLE - 16), (2, 10)] {
        assert_eq!(recorder.call(&endpoint, number, Shape { header, ..PING }), number != 1);
    }
    assert_eq!(outcomes(&recorder), []);
    assert_eq!(Arc::strong_count(&recorder), holders + 2, "two completions hold it");
    server.let_in();
    eventually(|| recorder.answers() == 2);
    assert_eq!(outcomes(&recorder), [(0, Ok(())), (2, Ok(()))]);
    assert_eq!(server.recorder.served_from(2), [0, 2]);
}

fn closing_finishes_in_every_state(method: ConnectMethod) {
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
            if state == State::HalfOpen {
                Process::holding(method, 1)
            } else {
                Process::new(method, 1)
            },
            Process::new(method, 2),
        );
        let (endpoint, recorder) = client.dial(&server);
        let mut calls = 0;
        if matches!(state, State::PeerDoesNotRead | State::PeerGone) {
            calls += u64::from(recorder.call(&endpoint, 0, PING));
            eventually(|| recorder.answers() == 1 && server.accepted.lock().len() == 1);
        }
        match state {
            State::PeerGone => server.accepted.lock()[0].abort(End::Aborted),
            State::NobodyListens => server.listener = None,
            _ => {}
        }
        let stall = (state == State::PeerDoesNotRead).then(|| server.recorder.0.lock());
        while state != State::Unused
            && calls < 100
            && recorder.call(&endpoint, calls, Shape { payload: 200_000, ..PING })
        {
            calls += 1;
        }
        close(&endpoint);
        eventually(|| !recorder.ends().is_empty());
        drop(stall);
        assert_eq!(recorder.ends().len(), 1, "{state:?}");
        assert!(state == State::Unused || recorder.ends() != [End::Closed], "{state:?}");
        let mut completed: Vec<_> =
            outcomes(&recorder).into_iter().map(|(number, _)| number).collect();
        completed.sort();
        assert!(completed.into_iter().eq(0..calls), "{state:?}");
        *server.held.lock() = None;
        client.expect_nothing_left();
        server.expect_nothing_left();
    }
}

fn a_disconnect_that_races_a_close_ends_everything_once(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let rounds = repeats(method, 1500);
    for round in 0..rounds {
        let (endpoint, recorder) = client.dial(&server);
        assert!(recorder.call(&endpoint, 0, PING));
        eventually(|| recorder.answers() == 1 && !server.accepted.lock().is_empty());
        let accepted = server.accepted.lock().remove(0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                if round % 3 == 0 { accepted.close(LONG) } else { accepted.abort(End::Aborted) }
            });
            scope.spawn(|| client.worker.poll());
            (0..round % 50 * 100).for_each(|_| std::hint::spin_loop());
            assert!(recorder.call(&endpoint, 1, PING));
            if round % 2 == 0 { endpoint.close(LONG) } else { endpoint.abort(End::Aborted) }
        });
        drop(endpoint);
        eventually(|| Arc::strong_count(&recorder) == 1);
        assert_eq!((recorder.ends().len(), outcomes(&recorder).len()), (1, 2));
    }
    eventually(|| server.recorder.ends().len() == rounds as usize);
    client.expect_nothing_left();
    server.expect_nothing_left();
}

fn the_right_listener_is_found_behind_wrong_addresses(method: ConnectMethod) {
    let (server, other, client) =
        (Process::new(method, 1), Process::new(method, 3), Process::new(method, 2));
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (endpoint, recorder) = client.dial_at(
        &server.contact,
        vec![other.address(), silent.local_addr().unwrap(), server.address()],
        &[method],
    );
    assert!(recorder.call(&endpoint, 0, PING));
    eventually(|| recorder.answers() == 1);
    assert!(other.accepted.lock().is_empty());

    // What the silent one heard is of no use at the real address.
    let (mut overheard, mut replay) = (Vec::new(), TcpStream::connect(server.address()).unwrap());
    silent.accept().unwrap().0.read_to_end(&mut overheard).unwrap();
    replay.write_all(&overheard).unwrap();
    assert!(!overheard.is_empty() && replay.read(&mut [0]).unwrap_or(0) == 0);
}

fn a_wrong_secret_never_reaches_the_connection_handler(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let dialled =
        server.contact.cm_address().filter(|_| method == VERBS_BY_CM).unwrap_or(server.address());
    let mut forged = server.contact;
    forged.as_mut_bytes()[size_of::<ProcessId>()] ^= 1;
    let (endpoint, recorder) = client.dial_at(&forged, vec![server.address()], &[method]);
    assert!(recorder.call(&endpoint, 0, PING));
    eventually(
        || matches!(&recorder.ends()[..], [End::Failed(why)] if why.starts_with(&format!("cannot connect to {dialled}"))),
    );
    assert!(server.accepted.lock().is_empty());
    client.expect_ping(&server);
}

fn a_crowd_of_silent_and_noisy_strangers_is_dropped_and_keeps_no_one_out(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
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
