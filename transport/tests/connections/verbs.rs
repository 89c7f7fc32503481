//! What only queue pairs have: two managers, remote keys, and a shared receive queue.

use crate::process::{LONG, Process, eventually};
use crate::support::{PING, Shape};
use crate::{TCP, VERBS_BY_CM, VERBS_BY_SOCKET};
use ferry_transport::api::{Access, Atomic, RemoteAddress, RmaOp};
use ferry_transport::connect::{ConnectMethod, Contact};
use ferry_transport::stream::End;
use libtest_mimic::Trial;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use zerocopy::IntoBytes;

pub fn trials(method: ConnectMethod) -> Vec<Trial> {
    let mut trials = trials![
        method;
        a_manager_that_fails_gives_way_to_the_next,
        a_write_past_a_key_or_with_a_dead_one_ends_both_sides,
        more_senders_than_receive_slots_all_get_through
    ];
    if Process::new(method, 1).domain().capabilities().has_atomics {
        trials.extend(trials![method; a_word_for_nics_starts_as_zero_and_takes_atomics]);
    }
    trials
}

/// Spoils the method that this test is named for.
fn a_manager_that_fails_gives_way_to_the_next(method: ConnectMethod) {
    let server = Process::new(method, 1);
    let (mut contact, mut addresses) = (server.contact, vec![server.address()]);
    let next = if method == VERBS_BY_CM {
        // The rdma_cm port, which comes before six bytes about its transports.
        contact.as_mut_bytes()[size_of::<Contact>() - 8] ^= 1;
        assert_ne!(contact.cm_address(), server.contact.cm_address());
        vec![VERBS_BY_SOCKET, TCP]
    } else {
        addresses.clear();
        Vec::from_iter(contact.cm_address().map(|_| VERBS_BY_CM))
    };
    for next in next {
        // A process of its own, which has no memory of the failure.
        let client = Process::new(method, 2);
        let (endpoint, recorder) = client.dial_at(&contact, addresses.clone(), &[method, next]);
        assert!((0..20).all(|number| recorder.call(&endpoint, number, PING)));
        eventually(|| recorder.answers() == 20);
        assert_eq!(endpoint.open_rma().is_some(), next != TCP);
        assert_eq!(recorder.0.lock().tcp_fallbacks.len(), usize::from(next == TCP));
        endpoint.close(LONG);
        client.expect_nothing_left();
    }
    server.expect_nothing_left();
}

fn a_write_past_a_key_or_with_a_dead_one_ends_both_sides(method: ConnectMethod) {
    for kills_the_key in [false, true] {
        let (server, client) = (Process::new(method, 1), Process::new(method, 2));
        let memory = [const { AtomicU64::new(0) }; 2];
        let domain = server.domain();
        // SAFETY: the memory is atomic, and outlives the region.
        let region =
            unsafe { domain.register(memory.as_ptr() as usize, 8, Access::Remote) }.unwrap();
        let (endpoint, recorder) = client.dial(&server);
        assert!(recorder.call(&endpoint, 0, PING));
        eventually(|| recorder.answers() == 1);
        let (pair, remote) =
            (endpoint.open_rma().unwrap(), RemoteAddress { key: region.key, offset: 0 });
        let write = |remote, value: u64| {
            let mut fill = |room: &mut [u8]| room.copy_from_slice(value.as_bytes());
            // The smallest device has room for one request.
            // SAFETY: a put has finished with its local memory when it returns.
            eventually(|| unsafe { pair.try_issue(remote, &mut RmaOp::Put(8, &mut fill)) }.is_ok());
            eventually(|| pair.try_flush(false).is_ok());
        };
        write(remote, 1);
        eventually(|| memory[0].load(SeqCst) == 1);
        if kills_the_key {
            drop(region);
        }
        write(if kills_the_key { remote } else { remote.plus(8) }, 2);
        eventually(|| recorder.ends() == [End::Failed("remote access error".into())]);
        // Soft-RoCE tells the target nothing. Without rdma_cm it is left to the next ping.
        eventually(|| {
            server
                .accepted
                .lock()
                .iter()
                .filter(|_| method != VERBS_BY_CM)
                .for_each(|it| it.probe());
            matches!(server.recorder.ends()[..], [End::Failed(_)])
        });
        assert_eq!(memory.each_ref().map(|word| word.load(SeqCst)), [1, 0]);
        client.expect_nothing_left();
        server.expect_nothing_left();
    }
}

fn a_word_for_nics_starts_as_zero_and_takes_atomics(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let word = server.domain().new_word(&mut drop).unwrap().0;
    let remote = RemoteAddress { key: word.key, offset: 0 };
    let (endpoint, recorder) = client.dial(&server);
    assert!(recorder.call(&endpoint, 0, PING));
    eventually(|| recorder.answers() == 1);
    let pair = endpoint.open_rma().unwrap();
    let swap = |expected, new| Atomic::Swap { expected, new };
    for (atomic, before) in
        [(Atomic::Add(5), 0), (swap(4, 1), 5), (swap(5, 9), 5), (Atomic::Add(0), 9)]
    {
        let old = AtomicU64::new(u64::MAX);
        // SAFETY: the wait outlasts the operation.
        unsafe { pair.try_issue(remote, &mut RmaOp::Atomic(atomic, Some(old.as_ptr() as _))) }
            .unwrap();
        let serial = pair.try_flush(false).unwrap();
        eventually(|| pair.has_completed(serial));
        assert_eq!(old.into_inner(), before);
    }
}

/// A hundred callers have credit for 600 sends, and the callee has 512 slots and is not reading.
fn more_senders_than_receive_slots_all_get_through(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let dialled: Vec<_> = (0..100).map(|_| client.dial(&server)).collect();
    assert!(dialled.iter().all(|(endpoint, recorder)| recorder.call(endpoint, 0, PING)));
    eventually(|| dialled.iter().all(|(_, recorder)| recorder.answers() == 1));
    let stall = server.recorder.0.lock();
    for number in 1..=8 {
        let shape = Shape { reply: Some(if number == 7 { 20_000 } else { 0 }), ..PING };
        assert!(dialled.iter().all(|(endpoint, recorder)| recorder.call(endpoint, number, shape)));
    }
    drop(stall);
    for (_, recorder) in &dialled {
        eventually(|| recorder.answers() == 9);
        assert!(recorder.0.lock().answered.iter().copied().eq(0..=8));
    }
}
