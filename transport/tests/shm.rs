//! Two nodes of the shared-memory transport, in one process.

use ferry_transport::api::{Handler, Link, ProcessId, Sender};
use ferry_transport::memory::{Fit, Heap, Purpose};
use ferry_transport::shm::{MAX_MESSAGE, Node, Peer, start_helper};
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

fn pair() -> [(Arc<Node>, Arc<Peer>); 2] {
    let nodes = [(); 2].map(|()| Arc::new(Node::new(Arc::default()).unwrap()));
    [0, 1].map(|i| (nodes[i].clone(), nodes[i].connect(&nodes[1 - i].address()).unwrap()))
}

/// Makes `calls` calls without waiting for any, then waits for all.
fn flood(node: &Node, peer: &Peer, echo: &Echo, calls: usize, length: usize) {
    let wait = || {
        node.poll(echo);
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
fn the_helper_serves_a_node_that_never_polls() {
    let [(caller, peer), (idle, _)] = pair();
    let _helper = start_helper(idle, Arc::new(Echo::default())).unwrap();
    let echo = Echo::default();
    flood(&caller, &peer, &echo, 500, 1);
    assert_eq!(echo.replies.load(Relaxed), 500);
}

#[test]
fn nodes_that_flood_each_other_both_finish() {
    let sides = pair().map(|(node, peer)| (node, peer, Arc::new(Echo::default())));
    let _helpers = sides.each_ref().map(|(node, _, echo)| start_helper(node.clone(), echo.clone()));
    std::thread::scope(|scope| {
        for (node, peer, echo) in &sides {
            scope.spawn(|| flood(node, peer, echo, 2000, MAX_MESSAGE));
        }
    });
    assert!(sides.iter().all(|(_, _, echo)| echo.replies.load(Relaxed) == 2000));
}

#[test]
fn a_request_is_served_once_though_its_reply_finds_no_room() {
    const CALLS: usize = 5000;
    let [(caller, peer), (callee, _way_back)] = pair();
    let (echo, mut sent, mut stalls) = (Echo::default(), 0, 0);
    while echo.replies.load(Relaxed) < CALLS {
        while sent < CALLS && peer.try_call(1, 200, &mut |it| it.fill(sent as u8), None).is_ok() {
            sent += 1;
        }
        if callee.poll(&echo) == 0 {
            stalls += usize::from(echo.served.load(Relaxed) < sent);
            caller.poll(&echo);
        }
    }
    assert!(stalls > 0, "the ring of replies was never full");
    assert_eq!(echo.served.load(Relaxed), CALLS);
}

#[test]
fn a_peer_maps_blocks_and_keeps_only_its_reserve() {
    let heap = Arc::<Heap>::default();
    let (owner, user) = (Node::new(heap.clone()).unwrap(), Node::new(Arc::default()).unwrap());
    let peer = user.connect(&owner.address()).unwrap();
    for (mebibytes, unmappings) in [(16, 0), (16, 0), (100, 1), (16, 1), (20, 2)] {
        let block = heap.allocate(mebibytes << 20, 1, Purpose::Data, Fit::Roomy).unwrap();
        let address = peer.heap().map(block.location()).unwrap();
        // SAFETY: both addresses are the first byte of the live block, until it is unmapped.
        unsafe {
            (block.address() as *mut u8).write_volatile(17);
            assert_eq!((address as *const u8).read_volatile(), 17);
            peer.heap().unmap(address, 0);
        }
        assert_eq!(user.unmappings(), unmappings, "after {mebibytes} MiB");
    }
}

#[test]
fn a_node_under_another_id_is_refused() {
    let [node, other] = [(); 2].map(|()| Node::new(Arc::default()).unwrap());
    let mut address = other.address();
    address.id += 1;
    let error = node.connect(&address).err().unwrap();
    assert!(error.to_string().contains("IPC namespace"), "{error}");
}

#[test]
fn a_departed_peer_is_let_go_with_its_mail() {
    let [(stayer, peer), (leaver, way_back)] = pair();
    let (id, held) = (peer.id(), Arc::downgrade(&peer));
    assert!(
        stayer.ended_peers().is_empty()
            && way_back.try_call(1, 0, &mut |it| it.fill(0), None).is_ok()
    );
    drop((peer, leaver, way_back));
    assert_eq!(stayer.ended_peers(), [id]);
    stayer.disconnect(&[id]);
    assert_eq!((held.strong_count(), stayer.poll(&Echo::default())), (0, 1));
}
