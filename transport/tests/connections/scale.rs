//! What connections cost and how they come about, by the counts of the imitated device.

use crate::process::{LONG, Process, eventually};
use crate::support::{PING, Recorder, Shape};
use crate::{VERBS_BY_CM, VERBS_BY_SOCKET};
use ferry_cabi::Library;
use ferry_transport::api::Handler;
use ferry_transport::connect::{ConnectMethod, Contact};
use ferry_transport::stream::{End, Endpoint, Owner};
use libtest_mimic::Trial;
use std::ffi::{CStr, c_char, c_long};
use std::sync::{Arc, OnceLock};
use zerocopy::IntoBytes;

pub fn trials(method: ConnectMethod) -> Vec<Trial> {
    let mut trials = trials![
        method;
        two_processes_share_one_queue_pair_whoever_calls_first,
        either_direction_outlives_the_other
    ];
    if method == VERBS_BY_CM {
        trials.extend(trials![
            method;
            a_manager_that_has_failed_is_not_tried_again,
            the_id_is_gone_when_its_endpoint_has_failed
        ]);
    }
    // Only this one says what its queues pin.
    if crate::device().is_some_and(|name| name == "mlx5") {
        trials.extend(trials![method; sixty_four_busy_senders_cost_little_and_never_stall]);
    }
    trials
}

fn count(name: &CStr) -> usize {
    let found =
        ferry_cabi::find(&Library::this(), "imitated_count").expect("the device is preloaded");
    // SAFETY: that is its type.
    unsafe {
        std::mem::transmute::<*mut _, extern "C" fn(*const c_char) -> c_long>(found.as_ptr())(
            name.as_ptr(),
        ) as _
    }
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn pinned_bytes() -> usize {
    1024 * procfs::process::Process::myself().unwrap().status().unwrap().vmpin.unwrap() as usize
}

/// How often Soft-RoCE has told a sender that the receiver is not ready.
fn stalls() -> u64 {
    // The kernel keeps the counters for 10 ms.
    std::thread::sleep(std::time::Duration::from_millis(50));
    let path = "/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err";
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

type Dialled = (Arc<Endpoint>, Arc<Recorder>);

fn expect_answer((endpoint, recorder): &Dialled) {
    let answers = recorder.answers();
    assert!(recorder.call(endpoint, answers as u64, PING));
    eventually(|| recorder.answers() > answers);
}

fn two_processes_share_one_queue_pair_whoever_calls_first(method: ConnectMethod) {
    let [low, high] = [1, 2].map(|id| Process::new(method, id));
    let (pairs, open) = (count(c"queue pairs"), descriptors());
    for round in 0..6 {
        let mut both = [low.dial(&high), high.dial(&low)];
        both.rotate_left(round % 2);
        if round >= 2 {
            both.iter().for_each(|(endpoint, _)| _ = endpoint.try_connect());
        }
        both.iter().for_each(expect_answer);
        eventually(|| (count(c"queue pairs"), descriptors()) == (pairs + 2, open));
        both.iter().for_each(expect_answer);
        both.iter().for_each(|(endpoint, _)| endpoint.close(LONG));
        eventually(|| count(c"queue pairs") == pairs);
        assert!(both.iter().all(|(_, recorder)| recorder.ends() == [End::Closed]));
    }
    assert!(
        [&low, &high].iter().all(|it| it.recorder.ends().iter().all(|end| *end == End::Closed))
    );
    low.expect_nothing_left();
    high.expect_nothing_left();
}

fn either_direction_outlives_the_other(method: ConnectMethod) {
    for first_to_close in 0..2 {
        let [caller, callee] = [1, 2].map(|id| Process::new(method, id));
        let both = [caller.dial(&callee), callee.dial(&caller)];
        both.iter().for_each(expect_answer);
        both[first_to_close].0.close(LONG);
        eventually(|| [&callee, &caller][first_to_close].recorder.ends() == [End::Closed]);
        expect_answer(&both[1 - first_to_close]);
        both[1 - first_to_close].0.close(LONG);
        caller.expect_nothing_left();
        callee.expect_nothing_left();
    }
}

fn a_manager_that_has_failed_is_not_tried_again(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let (mut contact, dials) = (server.contact, count(c"dials"));
    // The rdma_cm port, which comes before six bytes about its transports.
    contact.as_mut_bytes()[size_of::<Contact>() - 8] ^= 1;
    for _ in 0..3 {
        expect_answer(&client.dial_at(
            &contact,
            vec![server.address()],
            &[method, VERBS_BY_SOCKET],
        ));
        assert_eq!(count(c"dials"), dials + 1);
    }
}

fn the_id_is_gone_when_its_endpoint_has_failed(method: ConnectMethod) {
    #[derive(Default)]
    struct Witness(Recorder, OnceLock<usize>);

    impl Owner for Witness {
        fn handler(&self) -> &dyn Handler {
            &self.0
        }

        fn on_end(&self, _: &Endpoint, _: &End) {
            self.1.get_or_init(|| count(c"dialling ids"));
        }
    }

    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let (witness, ids) = (Arc::<Witness>::default(), count(c"dialling ids"));
    let endpoint = client.worker.endpoint(&server.contact, Vec::new(), &[method], witness.clone());
    eventually(|| endpoint.try_connect());
    assert_eq!(count(c"dialling ids"), ids + 1);
    // As if its process had ended: nothing is left to say goodbye.
    eventually(|| server.accepted.lock().first().is_some_and(|it| it.open_rma().is_some()));
    server.accepted.lock()[0].open_rma().unwrap().halt(true);
    server.accepted.lock()[0].abort(End::Aborted);
    eventually(|| witness.1.get().is_some());
    assert_eq!(witness.1.get(), Some(&ids));
}

/// One process stands in for all the senders, since the callee cannot tell.
fn sixty_four_busy_senders_cost_little_and_never_stall(method: ConnectMethod) {
    let (server, client) = (Process::new(method, 1), Process::new(method, 2));
    let (before, mut dialled) =
        ([count(c"queue pairs"), descriptors(), pinned_bytes()], Vec::new());
    for senders in [8, 64] {
        dialled.resize_with(senders, || client.dial(&server));
        dialled.iter().for_each(|(endpoint, _)| _ = endpoint.try_connect());
        dialled.iter().for_each(expect_answer);
        assert_eq!([count(c"queue pairs"), descriptors()], [before[0] + 2 * senders, before[1]]);
        let each = (pinned_bytes() - before[2]) / (2 * senders);
        assert!((32 << 10..=48 << 10).contains(&each), "{each} bytes for each of {senders}");
    }
    // All have heard of the narrowest window by the time that they are answered again.
    dialled.iter().for_each(expect_answer);
    let (stalls_before, registrations) = (stalls(), count(c"pinned"));
    let absent = server.recorder.0.lock();
    for number in 10..50 {
        let shape =
            Shape { payload: if number % 20 == 0 { 30_000 } else { 0 }, reply: None, ..PING };
        assert!(dialled.iter().all(|(endpoint, recorder)| recorder.call(endpoint, number, shape)));
    }
    assert_eq!(stalls(), stalls_before);
    drop(absent);
    dialled.iter().for_each(expect_answer);
    assert_eq!((stalls(), count(c"pinned")), (stalls_before, registrations));
}
