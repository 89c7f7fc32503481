//! Two nodes of the shared-memory transport, in one process.

use ferry_transport::shm::{Helper, MAX_MESSAGE, Node, Peer};
use ferry_transport::{Handler, ProcessId};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Answers with the request's first byte, and expects the replies to count up.
#[derive(Default)]
struct Echo {
    replies: AtomicUsize,
}

impl Handler for Echo {
    fn serve(&self, _: ProcessId, request: &[u8], reply: &mut [u8]) {
        reply.fill(request[0]);
    }

    fn on_reply(&self, _: ProcessId, reply: &[u8]) {
        let expected = self.replies.fetch_add(1, Relaxed) as u8;
        assert!(reply.iter().all(|&byte| byte == expected));
    }
}

fn pair() -> [(Arc<Node>, Arc<Peer>); 2] {
    let nodes = [(); 2].map(|()| Arc::new(Node::new().unwrap()));
    [0, 1].map(|i| (nodes[i].clone(), nodes[i].connect(&nodes[1 - i].address()).unwrap()))
}

/// Makes `calls` calls without waiting for any, then waits for all.
fn flood(node: &Node, peer: &Peer, echo: &Echo, calls: usize, length: usize) {
    let wait = || {
        node.poll(echo);
        peer.nudge();
        std::thread::yield_now();
    };
    for n in 0..calls {
        while !peer.try_call(length, MAX_MESSAGE, |request| request.fill(n as u8)) {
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
    let _helper = Helper::start(idle, Arc::new(Echo::default())).unwrap();
    let echo = Echo::default();
    flood(&caller, &peer, &echo, 500, 1);
    assert_eq!(echo.replies.load(Relaxed), 500);
}

#[test]
fn nodes_that_flood_each_other_both_finish() {
    let sides = pair().map(|(node, peer)| (node, peer, Arc::new(Echo::default())));
    let _helpers =
        sides.each_ref().map(|(node, _, echo)| Helper::start(node.clone(), echo.clone()));
    std::thread::scope(|scope| {
        for (node, peer, echo) in &sides {
            scope.spawn(|| flood(node, peer, echo, 2000, MAX_MESSAGE));
        }
    });
    assert!(sides.iter().all(|(_, _, echo)| echo.replies.load(Relaxed) == 2000));
}

#[test]
fn a_peer_maps_blocks_of_later_segments() {
    let [(owner, _), (_, peer)] = pair();
    let block = owner.allocate(100 << 20, 1).unwrap();
    assert_eq!(block.location().ordinal, 1);
    // SAFETY: both addresses are the first byte of the live block.
    unsafe {
        (block.address() as *mut u8).write_volatile(17);
        assert_eq!((peer.map(block.location()).unwrap() as *const u8).read_volatile(), 17);
    }
}
