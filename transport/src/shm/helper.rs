//! The thread that reads a node's mail while the program computes.

use super::Node;
use crate::{Handler, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long the helper waits for the next message of a stream before it sleeps again. It is about
/// what a sleep and a wake-up cost.
const LINGER: Duration = Duration::from_micros(20);
const LONGEST_SHIFT: Duration = Duration::from_micros(500);
/// Wake-ups closer together than this are taken for a stream.
const STREAM_GAP: Duration = Duration::from_micros(200);

/// Sleeps until a peer rings. Dropping it ends the thread.
pub struct Helper {
    node: Arc<Node>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    pub fn start(node: Arc<Node>, handler: Arc<impl Handler>) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let work = {
            let (node, stop) = (node.clone(), stop.clone());
            move || run(&node, &*handler, &stop)
        };
        Ok(Self { thread: Some(crate::helper::spawn("ferry-shm", work)?), node, stop })
    }
}

fn run(node: &Node, handler: &impl Handler, stop: &AtomicBool) {
    let mailbox = node.mailbox();
    // Relaxed: the doorbell orders it.
    let must_stop = || stop.load(Ordering::Relaxed);
    let mut shift = Duration::ZERO;
    while !must_stop() {
        let (visits, slept_at) = (mailbox.attendance.visits(), Instant::now());
        mailbox.doorbell.sleep_unless(|| must_stop() || node.has_mail());
        let woken_at = Instant::now();
        // The program may be inside MPI and kept from polling only by this thread, which shares
        // its core. So shifts start short, and grow while it does not use the breaks to poll.
        let is_alone = || mailbox.attendance.visits() == visits;
        let is_stream = is_alone() && woken_at - slept_at < STREAM_GAP;
        shift = if is_stream { (2 * shift).clamp(LINGER, LONGEST_SHIFT) } else { Duration::ZERO };
        let mut last_message = woken_at;
        loop {
            let served = node.read_mail(handler);
            let now = Instant::now();
            if served > 0 {
                last_message = now;
            } else if node.has_mail() {
                // A caller has to make room for its reply first.
                std::thread::yield_now();
            }
            if !is_alone() || now - last_message >= LINGER || now - woken_at >= shift {
                break;
            }
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Relaxed: the doorbell orders it.
        self.stop.store(true, Ordering::Relaxed);
        self.node.mailbox().doorbell.ring();
        if let Some(thread) = self.thread.take() {
            // It aborts rather than panics, so there is no outcome to look at.
            let _ = thread.join();
        }
    }
}
