//! The thread that reads a node's mail while the program computes.

use super::Node;
use crate::helper::Shifts;
use crate::{Handler, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

/// About what a sleep and a wake-up cost.
const LINGER: Duration = Duration::from_micros(20);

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
    let has_departure = &mailbox.label.has_departure;
    let mut shifts = Shifts::new(LINGER);
    while !must_stop() {
        let visits = mailbox.attendance.visits();
        // Relaxed, twice: the doorbell orders it.
        let has_work = || must_stop() || node.has_mail() || has_departure.load(Ordering::Relaxed);
        mailbox.doorbell.sleep_unless(has_work);
        if has_departure.swap(false, Ordering::Relaxed) {
            handler.on_departure();
        }
        node.clear_wreckage();
        let serve = || {
            let served = node.read_mail(handler);
            if served == 0 && node.has_mail() {
                // A caller has to make room for its reply first.
                std::thread::yield_now();
            }
            served
        };
        shifts.work(|| mailbox.attendance.visits() == visits, serve);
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
