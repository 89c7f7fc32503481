//! When an origin sends, what it waits for, and where it cuts.

use crate::memory::layout::{Cursor, EncodedRuns, Run};
use crate::memory::{Action, Op};
use crate::message::wire::{ReplyHeader, Status};
use crate::message::{Command, Cut, Origin};
use crate::path::Path;
use crate::simulation::{World, mpi};
use ferry_ffi::{Class, FlushScope, Result};
use ferry_transport::api::{Full, Order, RemoteAddress, Rma, RmaDomain, RmaOp, Serial};
use parking_lot::Mutex;
use std::sync::Arc;

type Log = Arc<Mutex<Vec<&'static str>>>;

fn track(origin: &Origin, ticket: crate::message::Ticket, log: &Log, name: &'static str) {
    let log = log.clone();
    origin.track(ticket, || Ok(Box::new(move |_, _| log.lock().push(name)))).unwrap();
}

#[test]
fn only_the_first_operation_since_a_flush_begins_alone() {
    let world = World::on(Path::Messages, false);
    for _ in 0..2 {
        assert_eq!([(); 2].map(|()| world.origin().begins_alone(mpi())), [true, false]);
        world.flush().unwrap();
    }
}

#[test]
fn an_origin_is_idle_with_nothing_to_wait_for_or_to_report() {
    let world = World::on(Path::Messages, true);
    assert!(world.origin().is_idle());
    world.put(&[Run::contiguous(8, 8)]).unwrap();
    assert!(!world.origin().is_idle());
    world.origin().drain(mpi()).unwrap();
    assert!(!world.origin().is_idle() && world.flush().is_err() && world.origin().is_idle());
    let world = World::on(Path::Rma, false);
    world.put_word(0).unwrap();
    assert!(!world.origin().is_idle());
}

#[test]
fn an_origin_applies_an_operation_itself_only_while_its_target_is_absent() {
    for is_absent in [false, true] {
        let world = World::on(Path::Copy, false);
        world.link(0, 1).traffic.lock().is_absent = Some(is_absent);
        world.put_word(0).and_then(|_| world.flush()).unwrap();
        assert_eq!((world.calls(), world.words(1)[0]), (usize::from(!is_absent), 1));
    }
}

#[test]
fn an_unconfirmed_batch_is_waited_for_only_if_it_fetches() {
    let (world, mut fetched) = (World::on(Path::Messages, false), 0_u64);
    let origin = world.origin();
    world.put_word(3).and(world.put_word(1)).unwrap();
    assert_eq!([(); 2].map(|()| origin.writer(mpi()).take_span()), [Some(8..32), None]);
    origin.writer(mpi()).send_unconfirmed();
    assert!(origin.writer(mpi()).is_unconfirmed() && !origin.has_messages_in_flight());
    // SAFETY: the word is in range, and the result outlives the flush.
    unsafe { world.issue(0, 1, &Op::dense(Action::Get, 8, 8, 0, &raw mut fetched as _)) }.unwrap();
    origin.writer(mpi()).send_unconfirmed();
    assert!(!origin.writer(mpi()).is_unconfirmed() && origin.has_messages_in_flight());
    world.flush().unwrap();
    assert_eq!((fetched, world.calls()), (1, 2));
}

#[test]
fn short_gets_share_a_message() {
    let (world, mut fetched) = (World::on(Path::Messages, false), [1_u64; 16]);
    for result in &mut fetched {
        let get = Op::dense(Action::Get, 0, 8, 0, &raw mut *result as _);
        // SAFETY: the word is in range, and the result outlives the flush.
        unsafe { world.issue(0, 1, &get) }.unwrap();
    }
    world.flush().unwrap();
    let batches = 16_usize.div_ceil(world.origin().link.sizes().batch_entries);
    assert_eq!((fetched, world.calls()), ([0; 16], batches));
}

#[test]
fn requests_complete_in_the_order_of_their_tickets() {
    let (world, log) = (World::on(Path::Messages, false), Log::default());
    let origin = world.origin();
    let put = |word| world.put_word(word).map(|_| origin.send(mpi(), FlushScope::Target)).unwrap();
    let [first, second] = [0, 1].map(put);
    track(origin, second, &log, "second");
    track(origin, first, &log, "first");
    assert!(log.lock().is_empty());
    world.flush().unwrap();
    assert_eq!(*log.lock(), ["first", "second"]);
}

#[test]
fn a_request_call_sends_its_batch_unless_another_is_under_way() {
    let world = World::on(Path::Messages, false);
    let is_left_to_progress = || {
        let mut is_started = false;
        let start =
            || Ok((is_started = true, Box::new(|_: ferry_ffi::InsideMpi, _: Result| {}) as _).1);
        world.put_word(0).and_then(|_| world.origin().track_batch(mpi(), start)).unwrap();
        is_started
    };
    // The link may refuse the first.
    while is_left_to_progress() {}
    assert!(world.calls() == 1 && is_left_to_progress() && world.calls() == 1);
    world.ranks[0].peers.dispatcher.backlog.advance(mpi());
    assert_eq!(world.link(0, 1).traffic.lock().wakes, 1);
}

#[test]
fn a_discarded_batch_and_a_removed_origin_leave_nothing_behind() {
    let world = World::on(Path::Messages, false);
    let (origin, peers) = (world.origin(), &world.ranks[0].peers);
    world.put_word(0).and_then(|_| world.flush()).and(world.put_word(0)).unwrap();
    world.link(0, 1).fail();
    origin.discard_if_lost(mpi());
    assert!(!origin.has_messages_in_flight());
    peers.origin(2).writer(mpi()).add_command(Command::Ping);
    peers.dispatcher.remove_origin(origin);
    let left = peers.dispatcher.backlog.of_window(peers.window.id);
    assert_eq!((Arc::strong_count(origin), left.len(), left[0].rank), (1, 1, 2));
}

#[test]
fn each_status_of_a_reply_has_its_error() {
    for (status, results, class, words) in [
        (Status::DeviceFailed, &[][..], Class::Other, "its GPU memory"),
        (Status::NoSuchWindow, &[], Class::Other, "no longer has the window"),
        (Status::OutOfRange, &[], Class::RmaRange, "is outside"),
        (Status::OutOfRange, &[0; 8], Class::Intern, "misunderstood"),
        (Status::Done, &[0; 8], Class::Intern, "misunderstood"),
    ] {
        let world = World::on(Path::Messages, false);
        let header = ReplyHeader { status: status as u32, ..ReplyHeader::done(0) };
        world.origin().on_reply(world.origin().link.id(), &header, results);
        let error = world.flush().unwrap_err();
        assert!(error.class() == class && error.to_string().contains(words), "{error}");
    }
}

/// Logs what is asked of it, and is always complete.
struct LoggingQueue(Box<dyn RmaDomain>, Log);

impl Rma for LoggingQueue {
    fn domain(&self) -> &dyn RmaDomain {
        &*self.0
    }

    unsafe fn try_issue(&self, _: RemoteAddress, _: &mut RmaOp) -> Result<(), Full> {
        Ok(())
    }

    fn try_flush(&self, _: bool) -> Result<Serial, Full> {
        self.1.lock().push("flush");
        Ok(0)
    }

    fn has_completed(&self, _: Serial) -> bool {
        true
    }

    fn leave_flush_to_message(&self) {
        self.1.lock().push("leave");
    }

    fn halt(&self, _: bool) {}
}

#[test]
fn a_queue_is_flushed_only_where_its_order_falls_short() {
    let expected = [
        (Order::None, &["flush", "flush"][..]),
        (Order::Operations, &["flush"]),
        (Order::Messages, &["leave"]),
    ];
    for (order, expected) in expected {
        let (world, log) = (World::on(Path::Messages, false), Log::default());
        let (origin, domain) = (world.origin(), world.ranks[0].domain.with_order(order));
        let queue =
            origin.rma.get_or_init(|| Box::new(LoggingQueue(Box::new(domain), log.clone())));
        let mut writer = origin.writer(mpi());
        [0..16, 16..24, 24..32].iter().for_each(|span| writer.begin_rma(&**queue, span));
        assert!(log.lock().is_empty());
        [16..24, 8..16].iter().for_each(|span| writer.begin_rma(&**queue, span));
        writer.add_command(Command::Ping);
        assert_eq!(*log.lock(), expected);
    }
}

/// The number of runs and of bytes in the first two pieces of one long block and many of four bytes.
fn pieces(cut: Cut, first: usize) -> [(usize, usize); 2] {
    let short = (1..100_000).map(|index| Run::contiguous((1 << 20) + 8 * index, 4));
    let mut layout = Cursor::new([Run::contiguous(0, first)].into_iter().chain(short));
    [(); 2].map(|()| {
        let (runs, bytes) = cut.next_piece(&mut layout, 1 << 30);
        (EncodedRuns::new(runs.as_bytes()).count(), bytes)
    })
}

#[test]
fn a_piece_ends_at_the_first_whole_element_past_its_bytes_or_its_runs() {
    let cut = |piece, grain, record| Cut { piece, grain, record };
    assert_eq!(pieces(cut(1000, 4, None), 4), [(128, 512); 2]);
    assert_eq!(pieces(cut(256 << 10, 4, None), 4), [(2048, 8192); 2]);
    assert_eq!(pieces(cut(1000, 12, None), 4), [(129, 516); 2]);
    assert_eq!(pieces(cut(1000, 12, None), 1008), [(1, 996), (130, 528)]);
    assert_eq!(pieces(cut(1000, 4, None), 1004), [(1, 1000), (128, 512)]);
    assert_eq!(pieces(cut(1000, 1, Some(20)), 4), [(128, 512); 2]);
    // A block of records that is longer than a piece need not be cut if the operation ends before that.
    let mut layout = Cursor::new([Run::contiguous(0, 100), Run::contiguous(200, 5000)].into_iter());
    assert_eq!(cut(1000, 1, Some(20)).next_piece(&mut layout, 1000).1, 1000);
}
