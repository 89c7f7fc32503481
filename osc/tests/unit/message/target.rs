//! What a target accepts, answers and keeps.

use crate::memory::layout::{Run, RunEncoder};
use crate::memory::reduce::{Element, Reduction};
use crate::memory::{ATOMIC_PIECE, Action};
use crate::message::observer::{
    ANSWER_BYTES, LONGEST_CHAIN, Listener, RankStatus, ReadWindow, Waiter,
};
use crate::message::wire::{OperationHeader, ReplyHeader, Status, decode_op};
use crate::message::{Command, Dispatcher, LocalPeer, LockReply, SplitOffer};
use crate::path::Path;
use crate::shared::{GateCommand, GateUser, MAX_REMOTE_WRITERS, Signal, Turn};
use crate::simulation::{World, mpi};
use ferry_ffi::{Basic, Family, InsideMpi, LockKind, ReduceOp};
use ferry_transport::api::{Direction, Handler, Sender};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use zerocopy::IntoBytes;

fn serve(world: &World, operations: &[u8], room: usize) -> u32 {
    let (mut outcome, from) = (ReplyHeader::done(0), Sender { id: 1, memory: None });
    world.ranks[1].peers.window.serve(from, operations, &mut vec![0; room], &mut outcome);
    outcome.status
}

#[test]
fn a_command_names_only_ranks_and_rounds_that_the_window_has() {
    let commands: [fn(u32) -> Command<'static>; 7] = [
        |rank| Command::Signal(Signal::Posted { rank }),
        |rank| Command::Signal(Signal::Arrived { round: rank as u8 - 2, barrier: 0, lost: None }),
        |rank| Command::Signal(Signal::Arrived { round: 0, barrier: 0, lost: Some(rank) }),
        |by| Command::Gate(GateCommand::Claim { by, from: None }),
        |rank| Command::Gate(GateCommand::Claim { by: 0, from: Some(rank) }),
        |rank| Command::RequestKey { rank: rank as usize, offset: 0, is_awaited: true },
        |rank| Command::Inspect(rank as usize),
    ];
    let is_read = |command: Command| {
        let mut bytes = vec![0; command.bytes()];
        command.write(&mut bytes);
        Command::read(&mut &bytes[..], 4).is_some()
    };
    commands.iter().for_each(|it| assert_eq!([3, 4].map(it).map(is_read), [true, false]));
}

#[test]
fn a_request_must_fit_its_elements_and_its_reply() {
    let (world, [done, malformed]) =
        (World::on(Path::Messages, false), [Status::Done, Status::Malformed]);
    let get = OperationHeader::new(Action::Get, 0, 8);
    assert_eq!(
        [16, 24].map(|room| serve(&world, get.as_bytes(), room)),
        [done as u32, malformed as u32]
    );
    assert_eq!(serve(&world, &[get.as_bytes(), &[9]].concat(), 16), malformed as u32);

    let pair = Element::of(Basic { family: Family::RealAndInt, size: 12 }).unwrap();
    let action = Action::Accumulate(Reduction::new(pair, ReduceOp::MaxLoc).unwrap());
    let request =
        |bytes| [OperationHeader::new(action, 0, bytes).as_bytes(), &vec![0; bytes]].concat();
    assert_eq!(
        [24, 32].map(|bytes| serve(&world, &request(bytes), 0)),
        [done as u32, malformed as u32]
    );

    // The target must not cut a record that the origin has kept whole.
    let header = OperationHeader::new(action, 0, 2 * ATOMIC_PIECE);
    let op = decode_op(&header, &mut &vec![0; 2 * ATOMIC_PIECE][..], &mut []).unwrap();
    assert_eq!(op.record, Some(2 * ATOMIC_PIECE));
}

#[test]
fn only_a_get_of_the_replys_length_is_sent_in_place() {
    let world = World::on(Path::Messages, false);
    let is_sent = |action, bytes| {
        let send = |body: &[u8]| assert_eq!(body.as_ptr() as usize, world.ranks[1].base + 8);
        let header = OperationHeader::new(action, 8, 16);
        world.ranks[1].peers.window.get_in_place(header.as_bytes(), bytes, send).is_some()
    };
    assert!(is_sent(Action::Get, 16) && !is_sent(Action::Get, 24) && !is_sent(Action::Put, 16));
}

#[test]
fn the_gaps_of_a_layout_need_not_be_attached() {
    let world = World::on(Path::Messages, true);
    let start = world.ranks[1].base;
    let window = &world.ranks[1].peers.window;
    window.detach(start).unwrap();
    // SAFETY: the memory is the rank's.
    [0, 16].iter().for_each(|at| unsafe { window.attach(start + at, 8, false) }.unwrap());
    let put = |stride| {
        world.put(&[Run { start, length: 8, count: 2, stride }]).and_then(|_| world.flush())
    };
    assert!(put(16).is_ok() && put(24).is_err() && world.words(1)[..4] == [1, 0, 1, 0]);
}

#[test]
fn a_removed_window_refuses_and_has_no_keys() {
    let world = World::on(Path::Rma, false);
    let crate::simulation::Rank { peers, domain, .. } = &world.ranks[1];
    world.put_word(0).and_then(|_| world.flush()).unwrap();
    assert!(
        peers
            .window
            .exports
            .revoke(&(8 * crate::simulation::WORDS..usize::MAX), |_| false)
            .is_empty()
    );
    peers.dispatcher.remove_window(peers.window.id);
    world.origin().writer(mpi()).add_command(Command::Unlock);
    assert!(world.flush().is_err() && domain.live_keys() == 1);
    peers.window.exports.clear();
    assert_eq!(domain.live_keys(), 0);
}

#[test]
fn a_target_copies_the_chunks_that_it_is_offered() {
    let (world, ones) = (World::on(Path::Copy, false), [1_u64; 3]);
    let (number, direction, origin) = (7, Direction::Put, ones.as_ptr() as usize);
    let split = &world.ranks[1].peers.window.control.split_copy;
    assert!(split.offer(number, 2));
    let offer = SplitOffer { number, direction, offset: 8, origin, bytes: 24, chunk: 8 };
    world.origin().send_now(mpi(), Command::SplitCopy(offer));
    world.origin().ask::<()>(mpi(), Command::Ping).unwrap();
    assert!(matches!(split.next_turn(), Turn::Done) && world.words(1)[..5] == [0, 0, 1, 1, 0]);
}

#[derive(Default)]
struct Reader(Mutex<Vec<bool>>);

impl Listener for Reader {
    fn on_note(&self, runs: &[u8], read: ReadWindow) {
        self.0.lock().push(read(crate::memory::layout::EncodedRuns::new(runs), &mut [0; 8]));
    }

    fn on_question(&self, question: &[u8]) -> Vec<u8> {
        question.repeat(ANSWER_BYTES)
    }

    fn on_wait(&self, _: InsideMpi) {}
}

#[test]
fn a_tool_reads_only_what_is_in_range_and_the_longest_status_fits_its_answer() {
    let (world, reader) = (World::on(Path::Messages, false), Arc::<Reader>::default());
    let observers = &world.ranks[1].peers.window.observers;
    observers.listener.get_or_init(|| reader.clone());
    let status = |_| RankStatus {
        barriers: u32::MAX,
        holds_shared: true,
        holds_exclusive: true,
        owes_complete: true,
        holds_any_exclusive: true,
        chain: vec![Waiter { process: u64::MAX, world_rank: u64::MAX }; LONGEST_CHAIN],
    };
    observers.inspector.get_or_init(|| Box::new(status));
    let answer = world.origin().ask::<Option<Vec<u8>>>(mpi(), Command::Question(&[7]));
    assert_eq!(answer.unwrap(), Some(vec![7; ANSWER_BYTES]));
    for offset in [0, 1 << 30] {
        let runs = RunEncoder::from_iter([Run::contiguous(offset, 8)]);
        world.origin().send_now(mpi(), Command::Note(runs.as_bytes()));
    }
    let status: Option<RankStatus> = world.origin().ask(mpi(), Command::Inspect(0)).unwrap();
    assert!(status.unwrap().chain.len() == LONGEST_CHAIN && *reader.0.lock() == [true, false]);
}

#[test]
fn a_lost_origins_place_in_the_queue_is_given_up_when_its_turn_comes() {
    let world = World::on(Path::Messages, false);
    let lock = |from: usize| {
        let peers = &world.ranks[from].peers;
        peers.origin(1).send_now(mpi(), Command::Lock(LockKind::Exclusive, peers.window.id));
        peers.origin(1).ask::<()>(mpi(), Command::Ping).unwrap();
        while world.link(from, 1).step() {}
        peers.window.lock_replies.lock().drain().next().map(|(_, reply)| reply)
    };
    let unlock = || world.origin().send_now(mpi(), Command::Unlock);
    assert_eq!([0, 2].map(lock), [Some(LockReply::Granted), None]);
    world.link(2, 1).fail();
    let crate::path::Peers { dispatcher, window, .. } = &world.ranks[1].peers;
    assert!(dispatcher.on_tick());
    unlock();
    world.origin().ask::<()>(mpi(), Command::Ping).unwrap();
    assert!(!dispatcher.on_tick() && window.control.lock.try_exclusive());
    window.control.lock.release(crate::shared::Held::Exclusive);
    // Each writer that leaves makes room for another.
    assert!((0..=MAX_REMOTE_WRITERS).all(|_| (lock(0), unlock()).0 == Some(LockReply::Granted)));
}

#[test]
fn a_peer_has_died_locking_only_if_it_is_lost_and_has_a_lock() {
    let world = World::on(Path::Copy, false);
    let peer: &LocalPeer = &world.ranks[0].peers.on_this_host()[1];
    let with_locks = |locks| (peer.control.own.locks.store(locks, Relaxed), peer.died_locking()).1;
    assert!([0, 1].map(with_locks) == [false; 2] && !peer.has_died());
    world.link(0, 1).fail();
    assert!([0, 1].map(with_locks) == [false, true] && peer.has_died());
    assert!(std::ptr::eq(peer.lock(), &*peer.control.lock));
}

#[test]
fn a_departure_is_passed_on() {
    static HAS_HEARD: AtomicBool = AtomicBool::new(false);
    Dispatcher::new(|| HAS_HEARD.store(true, Relaxed)).on_departure();
    assert!(HAS_HEARD.load(Relaxed));
}
