//! What only queue pairs have: two managers, remote keys, and a shared receive queue.

use crate::process::{LONG, Process, eventually};
use crate::support::{PING, Shape};
use ferry_transport::endpoint::End;
use ferry_transport::net::{Contact, Way, queue_pair_of};
use ferry_transport::verbs::{Access, Atomic, Word};
use libtest_mimic::Trial;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use zerocopy::IntoBytes;

pub fn trials(way: Way) -> Vec<Trial> {
    trials![
        way;
        a_manager_that_fails_gives_way_to_the_next,
        a_write_past_a_key_or_with_a_dead_one_ends_both_sides,
        a_word_for_nics_starts_as_zero_and_takes_atomics,
        more_senders_than_receive_slots_all_get_through
    ]
}

/// Spoils the way that this test is named for.
fn a_manager_that_fails_gives_way_to_the_next(way: Way) {
    let (server, client) = (Process::new(way, 1), Process::new(way, 2));
    let (mut contact, mut addresses) = (server.contact, vec![server.address()]);
    let next = if way == Way::VerbsByCm {
        // The rdma_cm port, which comes before the offer.
        contact.as_mut_bytes()[size_of::<Contact>() - 8] ^= 1;
        assert_ne!(contact.cm_address(), server.contact.cm_address());
        vec![Way::VerbsBySocket, Way::Tcp]
    } else {
        addresses.clear();
        vec![Way::VerbsByCm]
    };
    for next in next {
        let (endpoint, witness) = client.dial_at(&contact, addresses.clone(), &[way, next]);
        assert!((0..20).all(|number| witness.call(&endpoint, number, PING)));
        eventually(|| witness.answers() == 20);
        assert_eq!(queue_pair_of(&endpoint).is_some(), next != Way::Tcp);
        assert_eq!(witness.0.lock().detours.len(), usize::from(next == Way::Tcp));
        endpoint.close(LONG);
    }
    client.expect_nothing_left();
    server.expect_nothing_left();
}

fn a_write_past_a_key_or_with_a_dead_one_ends_both_sides(way: Way) {
    for kills_the_key in [false, true] {
        let (server, client) = (Process::new(way, 1), Process::new(way, 2));
        let memory = [const { AtomicU64::new(0) }; 2];
        let domain = server.device.as_ref().unwrap().domain();
        // SAFETY: the memory is atomic, and outlives the region.
        let region =
            unsafe { domain.register(memory.as_ptr() as usize, 8, Access::Remote) }.unwrap();
        let (endpoint, witness) = client.dial(&server);
        assert!(witness.call(&endpoint, 0, PING));
        eventually(|| witness.answers() == 1);
        let (pair, remote) = (queue_pair_of(&endpoint).unwrap(), region.remote());
        let write = |remote, value: u64| {
            pair.try_write(remote, 8, |room| room.copy_from_slice(value.as_bytes())).unwrap();
            pair.post();
        };
        write(remote, 1);
        eventually(|| memory[0].load(SeqCst) == 1);
        if kills_the_key {
            drop(region);
        }
        write(if kills_the_key { remote } else { remote.offset(8) }, 2);
        eventually(|| witness.ends() == [End::Failed("remote access error".into())]);
        eventually(|| matches!(server.witness.ends()[..], [End::Failed(_)]));
        assert_eq!(memory.each_ref().map(|word| word.load(SeqCst)), [1, 0]);
        client.expect_nothing_left();
        server.expect_nothing_left();
    }
}

fn a_word_for_nics_starts_as_zero_and_takes_atomics(way: Way) {
    let (server, client) = (Process::new(way, 1), Process::new(way, 2));
    let word = Word::new(server.device.as_ref().unwrap().domain(), 0, &mut drop).unwrap();
    let (endpoint, witness) = client.dial(&server);
    assert!(witness.call(&endpoint, 0, PING));
    eventually(|| witness.answers() == 1);
    let pair = queue_pair_of(&endpoint).unwrap();
    let swap = |expected, new| Atomic::Swap { expected, new };
    for (atomic, before) in
        [(Atomic::Add(5), 0), (swap(4, 1), 5), (swap(5, 9), 5), (Atomic::Add(0), 9)]
    {
        let old = AtomicU64::new(u64::MAX);
        // SAFETY: the wait outlasts the operation.
        let serial = unsafe { pair.try_atomic(word.remote(), atomic, Some(old.as_ptr() as usize)) };
        pair.post();
        eventually(|| pair.has_completed(serial.unwrap()));
        assert_eq!(old.into_inner(), before);
    }
}

/// Twelve callers have credit for 384 sends, and the callee has 256 slots and is not reading.
fn more_senders_than_receive_slots_all_get_through(way: Way) {
    let (server, client) = (Process::new(way, 1), Process::new(way, 2));
    let dialled: Vec<_> = (0..12).map(|_| client.dial(&server)).collect();
    assert!(dialled.iter().all(|(endpoint, witness)| witness.call(endpoint, 0, PING)));
    eventually(|| dialled.iter().all(|(_, witness)| witness.answers() == 1));
    let stall = server.witness.0.lock();
    for number in 1..=40 {
        let shape = Shape { reply: Some(if number % 8 == 0 { 100_000 } else { 0 }), ..PING };
        assert!(dialled.iter().all(|(endpoint, witness)| witness.call(endpoint, number, shape)));
    }
    drop(stall);
    for (_, witness) in &dialled {
        eventually(|| witness.answers() == 41);
        assert!(witness.0.lock().answered.iter().copied().eq(0..=40));
    }
}
