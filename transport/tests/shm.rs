//! Two shared-memory providers, in one process.

use ferry_transport::api::{Handler, Import, Key, Link, Need, ProcessId, Provider, Sender};
use ferry_transport::memory::{Fit, Heap, Purpose};
use ferry_transport::shm::{MAX_MESSAGE, Shm};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Answers with the request's first byte, and expects the replies to count up.
#[derive(Default)]
struct Echo {
    served: AtomicUsize,
    replies: AtomicUsize,
}

impl Handler for Echo {
    fn serve(&self, _: Sender, request: &[u8], reply: &mut [u8]) {
        self.served.fetch_add(1, Relaxed);
        reply.fill(request[0]);
    }

    fn on_reply(&self, _: ProcessId, reply: &[u8]) {
        let expected = self.replies.fetch_add(1, Relaxed) as u8;
        assert!(reply.iter().all(|&byte| byte == expected));
    }
}

fn start(heap: Arc<Heap>, echo: &Arc<Echo>) -> Arc<Shm> {
    Arc::new(Shm::new(heap, true, echo.clone()).unwrap())
}

/// With its link to the other, and its handler.
type Process = (Arc<Shm>, Arc<dyn Link>, Arc<Echo>);

fn pair() -> [Process; 2] {
    let echoes = <[Arc<Echo>; 2]>::default();
    let both = echoes.each_ref().map(|echo| start(Arc::default(), echo));
    [0, 1].map(|i| {
        (both[i].clone(), both[i].connect(&both[1 - i].address(), true).unwrap(), echoes[i].clone())
    })
}

/// Makes `calls` calls without waiting for any, then waits for all.
fn flood(provider: &Shm, peer: &Arc<dyn Link>, echo: &Echo, calls: usize, length: usize) {
    let wait = || {
        provider.poll();
        peer.wake();
        std::thread::yield_now();
    };
    for n in 0..calls {
        while peer.try_call(length, MAX_MESSAGE, &mut |it| it.fill(n as u8), None).is_err() {
            wait();
        }
    }
    while echo.replies.load(Relaxed) < calls {
        wait();
    }
}

#[test]
fn the_helper_serves_a_provider_that_never_polls() {
    let [(caller, peer, echo), (idle, ..)] = pair();
    let _helper = idle.start_helper().unwrap();
    flood(&caller, &peer, &echo, 500, 1);
    assert_eq!(echo.replies.load(Relaxed), 500);
}

#[test]
fn providers_that_flood_each_other_both_finish() {
    let sides = pair();
    let _helpers = sides.each_ref().map(|(provider, ..)| provider.clone().start_helper());
    std::thread::scope(|scope| {
        for (provider, peer, echo) in &sides {
            scope.spawn(|| flood(provider, peer, echo, 2000, MAX_MESSAGE));
        }
    });
    assert!(sides.iter().all(|(_, _, echo)| echo.replies.load(Relaxed) == 2000));
}

#[test]
fn a_request_is_served_once_though_its_reply_finds_no_room() {
    const CALLS: usize = 5000;
    let [(caller, peer, echo), (callee, _way_back, server)] = pair();
    let (mut sent, mut stalls) = (0, 0);
    while echo.replies.load(Relaxed) < CALLS {
        while sent < CALLS && peer.try_call(1, 200, &mut |it| it.fill(sent as u8), None).is_ok() {
            sent += 1;
        }
        if callee.poll() == 0 {
            stalls += usize::from(server.served.load(Relaxed) < sent);
            caller.poll();
        }
    }
    assert!(stalls > 0, "the ring of replies was never full");
    assert_eq!(server.served.load(Relaxed), CALLS);
}

#[test]
fn a_peer_maps_blocks_and_keeps_only_its_reserve() {
    let (heaps, echo) = (<[Arc<Heap>; 2]>::default(), Arc::default());
    let [owner, user] = heaps.clone().map(|heap| start(heap, &echo));
    let link = user.connect(&owner.address(), true).unwrap();
    for (mebibytes, unmappings) in [(16, 0), (16, 0), (100, 1), (16, 1), (20, 2)] {
        let block = heaps[0].allocate(mebibytes << 20, 1, Purpose::Data, Fit::Roomy).unwrap();
        // SAFETY: both addresses are the first byte of the live block, while it is mapped.
        unsafe {
            let key = owner.export(block.range(), false).unwrap().key;
            let (Import::Mapped(address), _mapping) = link.import(key, Need::Mapping).unwrap()
            else {
                panic!()
            };
            link.release_imports();
            (block.address() as *mut u8).write_volatile(17);
            assert_eq!((address as *const u8).read_volatile(), 17);
        }
        link.release_imports();
        assert_eq!(heaps[1].unmappings(), unmappings, "after {mebibytes} MiB");
    }
}

#[test]
fn private_memory_is_imported_as_a_kernel_copy_and_never_mapped() {
    let ([(owner, ..), (_user, link, _)], word) = (pair(), 7_u64);
    // SAFETY: nothing writes the word.
    let key = unsafe { owner.export(&raw const word as usize..&raw const word as usize + 8, true) }
        .unwrap()
        .key;
    let expected = if link.single_copy().is_ok() { Import::Copy } else { Import::Nothing };
    assert_eq!((key, link.import(key, Need::Access).unwrap().0), (Key::NONE, expected));
    assert!(link.import(key, Need::Mapping).is_err());
}

#[test]
fn a_provider_under_another_id_is_refused() {
    let [provider, other] = [(); 2].map(|()| start(Arc::default(), &Arc::default()));
    let mut address = other.address();
    address.id += 1;
    let error = provider.connect(&address, true).err().unwrap();
    assert!(error.to_string().contains("IPC namespace"), "{error}");
}

#[test]
fn a_departed_peer_is_let_go_with_its_mail() {
    let [(stayer, peer, _), (leaver, way_back, _)] = pair();
    let (id, held) = (peer.id(), Arc::downgrade(&peer));
    stayer.forget_ended(&|ended| assert_eq!(ended, []));
    assert!(way_back.try_call(1, 0, &mut |it| it.fill(0), None).is_ok());
    drop((peer, leaver, way_back));
    stayer.forget_ended(&|ended| assert_eq!(ended, [id]));
    assert_eq!((held.strong_count(), stayer.poll()), (0, 1));
}
