//! The thread that handles a node's messages while the program computes.

use super::node::Node;
use crate::Result;
use crate::api::Handler;
use crate::helper::{Helper, SpinPolicy};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// About what a sleep and a wake-up cost.
const LINGER: Duration = Duration::from_micros(20);

/// It sleeps until a peer rings the node's doorbell.
pub fn start_helper(node: Arc<Node>, handler: Arc<impl Handler>) -> Result<Helper> {
    let (mut spin_policy, sleeper) = (SpinPolicy::new(LINGER), node.clone());
    let round = move |must_stop: &dyn Fn() -> bool| {
        let mailbox = node.mailbox();
        let (polls, has_departure) = (mailbox.poll_state.polls(), &mailbox.presence.has_departure);
        // Relaxed, twice: the doorbell orders it.
        let has_work = || must_stop() || node.has_messages() || has_departure.load(Relaxed);
        mailbox.doorbell.sleep_unless(has_work);
        if has_departure.swap(false, Relaxed) {
            handler.on_departure();
        }
        node.pass_over_stopped_writers();
        let serve = || {
            let served = node.handle_messages(&*handler);
            if served == 0 && node.has_messages() {
                // A caller has to make room for its reply first, or be found stopped.
                std::thread::yield_now();
            }
            served
        };
        spin_policy.work(|| mailbox.poll_state.polls() == polls, serve);
    };
    Helper::start(c"ferry-shm", move || sleeper.mailbox().doorbell.ring(), round)
}
