//! Two real endpoints on a simulated link, with seeded delays, short reads and writes, full buffers
//! and failures. An endpoint gets an event only when it has asked for one, as from epoll.

mod support;

use fastrand::Rng;
use ferry_transport::api::{Handler, ProcessId, Sender};
use ferry_transport::stream::{
    End, Endpoint, EventSource, EventTable, Fallback, Interest, Lane, MAX_MESSAGE, Manager,
    Message, Owner, QUEUE_BYTES, WINDOW_BYTES,
};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};
use support::{PAYLOAD, PING, Recorder, Shape, seeds};

const CALLER: usize = 0;
const CALLEE: usize = 1;
const NEVER: Duration = Duration::from_secs(1 << 20);

struct Link {
    rng: Rng,
    /// What each side has yet to read.
    pipes: [VecDeque<u8>; 2],
    capacity: usize,
    interests: [Option<Interest>; 2],
    is_discarded: [bool; 2],
    /// How often the caller's manager is advanced before it has a lane.
    connect_delay: usize,
    /// How many of the caller's lanes fail at once.
    dud_lanes: usize,
    steps: usize,
    failing_step: usize,
    /// What the managers say at a tick.
    check: Result<bool, End>,
    probes: usize,
    /// If not, reads and writes may be short.
    takes_all: bool,
    /// Writes fail on the static payload, once so many bytes are on their way to the callee.
    faults_from: usize,
}

impl Link {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        if self.steps > self.failing_step { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    fn some_of(&mut self, most: usize) -> usize {
        if most > 0 && !self.takes_all && self.rng.bool() { self.rng.usize(1..=most) } else { most }
    }

    fn has_event(&self, side: usize) -> bool {
        let Some(Interest { read, write }) = self.interests[side] else { return true };
        (read && (!self.pipes[side].is_empty() || self.is_discarded[1 - side]))
            || (write && self.pipes[1 - side].len() < self.capacity)
            || self.steps >= self.failing_step
    }
}

#[derive(Clone)]
struct Port {
    link: Arc<Mutex<Link>>,
    side: usize,
    is_dud: bool,
}

impl Lane for Port {
    fn write(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        let link = &mut *self.link.lock();
        if self.is_dud {
            return Err(ErrorKind::BrokenPipe.into());
        }
        link.step()?;
        let is_payload =
            |part: &IoSlice| !part.is_empty() && PAYLOAD.as_ptr_range().contains(&part.as_ptr());
        if link.pipes[CALLEE].len() >= link.faults_from && parts.iter().any(is_payload) {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        let taken = link.some_of(bytes.min(link.capacity - link.pipes[1 - self.side].len()));
        link.pipes[1 - self.side].extend(parts.iter().flat_map(|part| part.iter()).take(taken));
        if taken == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(taken) }
    }

    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let link = &mut *self.link.lock();
        link.step()?;
        let most = link.some_of(room.len());
        match link.pipes[self.side].read(&mut room[..most])? {
            0 if !link.is_discarded[1 - self.side] => Err(ErrorKind::WouldBlock.into()),
            read => Ok(read),
        }
    }

    fn watch(&mut self, interest: Interest) -> io::Result<()> {
        self.link.lock().interests[self.side] = Some(interest).filter(|_| !self.is_dud);
        Ok(())
    }

    fn probe(&mut self) -> bool {
        self.link.lock().probes += 1;
        true
    }

    fn discard(self: Box<Self>) {
        self.link.lock().is_discarded[self.side] = !self.is_dud;
    }
}

impl Manager for Port {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        let link = &mut *self.link.lock();
        link.step()?;
        if self.side == CALLER && link.connect_delay > 0 {
            link.connect_delay -= 1;
            return Ok(None);
        }
        self.is_dud = self.side == CALLER && link.dud_lanes > 0;
        link.dud_lanes -= usize::from(self.is_dud);
        Ok(Some(Box::new(self.clone())))
    }

    fn has_another_lane(&mut self) -> bool {
        self.is_dud
    }

    fn check(&mut self, _: Instant) -> Result<bool, End> {
        self.link.lock().check.clone()
    }
}

struct World {
    link: Arc<Mutex<Link>>,
    endpoints: [Endpoint; 2],
}

impl World {
    fn new(
        rng: &mut Rng,
        capacity: usize,
        failing_step: usize,
        owners: [Arc<dyn Owner>; 2],
    ) -> Self {
        let link = Arc::new(Mutex::new(Link {
            rng: rng.fork(),
            pipes: Default::default(),
            capacity,
            interests: [None; 2],
            is_discarded: [false; 2],
            connect_delay: rng.usize(..6),
            dud_lanes: rng.usize(..3),
            steps: 0,
            failing_step,
            check: Ok(false),
            probes: 0,
            takes_all: false,
            faults_from: usize::MAX,
        }));
        let port = |side| Box::new(Port { link: link.clone(), side, is_dud: false });
        let [calling, serving] = owners;
        Self {
            endpoints: [
                Endpoint::caller(1, port(CALLER), calling),
                Endpoint::callee(0, port(CALLEE), serving),
            ],
            link,
        }
    }

    /// Returns whether that side had an event.
    fn turn(&self, side: usize) -> bool {
        let is_due = self.endpoints[side].end().is_none() && self.link.lock().has_event(side);
        if is_due {
            self.endpoints[side].on_event();
        }
        is_due
    }

    fn settle(&self) {
        while self.turn(CALLER) | self.turn(CALLEE) {}
    }
}

fn recorders() -> ([Arc<Recorder>; 2], [Arc<dyn Owner>; 2]) {
    let both: [Arc<Recorder>; 2] = Default::default();
    (both.clone(), both.map(|recorder| recorder as _))
}

/// Makes random calls and closes. Returns how many steps the link took.
fn run(seed: u64, calls: u64, longest: usize, failing_step: usize) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let ([calling, serving], owners) = recorders();
    let capacity = longest / 16 + rng.usize(1..longest);
    let world = World::new(rng, capacity, failing_step, owners);
    let (mut expect_replies, eagerness) = (Vec::new(), rng.usize(1..5));
    for number in 0..calls {
        let mut length = || if rng.u8(..4) == 0 { rng.usize(..longest) } else { rng.usize(..40) };
        let shape = Shape {
            header: length() / 3,
            payload: length(),
            reply: Some(length()).filter(|_| number % 4 != 3),
        };
        expect_replies.extend(shape.reply.map(|_| number));
        while !calling.call(&world.endpoints[CALLER], number, shape) {
            assert!(
                world.turn(CALLER) | world.turn(CALLEE),
                "seed {seed}: stuck with a full queue"
            );
        }
        (0..rng.usize(..eagerness)).for_each(|_| _ = world.turn(rng.usize(..2)));
    }
    world.endpoints[CALLER].close(NEVER);
    world.settle();

    let (log, served) = (calling.0.lock(), serving.served_from(0));
    let context = format!("seed {seed}, failing step {failing_step}");
    assert!(
        log.completed.iter().map(|(number, _)| *number).eq(0..calls),
        "{context}: one completion each, in order"
    );
    let sent = log.completed.iter().take_while(|(_, outcome)| outcome.is_ok()).count();
    assert!(log.completed[sent..].iter().all(|(_, outcome)| outcome.is_err()), "{context}");
    assert!(served.iter().copied().eq(0..served.len() as u64) && served.len() <= sent, "{context}");
    assert!(expect_replies.starts_with(&log.answered), "{context}");
    assert!(log.answered.iter().all(|number| served.contains(number)), "{context}");
    assert_eq!((log.ends.len(), serving.ends().len()), (1, 1), "{context}: each side ends once");
    if log.ends == [End::Closed] {
        assert_eq!((sent as u64, &log.answered), (calls, &expect_replies), "{context}");
    }
    if failing_step == usize::MAX {
        assert_eq!(
            (&log.ends[0], &serving.ends()[0], served.len() as u64),
            (&End::Closed, &End::Closed, calls),
            "{context}"
        );
    }
    world.link.lock().steps
}

#[test]
fn every_call_arrives_in_order_whatever_the_link_does() {
    for seed in seeds(60) {
        run(seed, 300, if seed % 3 == 0 { 200_000 } else { 300 }, usize::MAX);
    }
}

#[test]
fn a_failure_at_any_step_ends_each_message_and_each_side_once() {
    for seed in seeds(25) {
        for failing_step in 0..run(seed, 12, 300, usize::MAX) {
            run(seed, 12, 300, failing_step);
        }
    }
}

#[test]
fn a_callee_that_does_not_read_uses_up_the_credit_and_then_the_queue() {
    let ([calling, serving], owners) = recorders();
    let world = World::new(&mut Rng::with_seed(1), usize::MAX, usize::MAX, owners);
    let shape = Shape { header: 10_000, ..PING };
    let mut calls = 0;
    while calling.call(&world.endpoints[CALLER], calls, shape) {
        calls += 1;
        while world.turn(CALLER) {}
    }
    let on_the_way = world.link.lock().pipes[CALLEE].len();
    assert!((WINDOW_BYTES * 9 / 10..=WINDOW_BYTES).contains(&on_the_way));
    assert!(calls as usize * shape.header <= WINDOW_BYTES + QUEUE_BYTES + shape.header);
    // Each reply makes room for one more call, and no more.
    (0..3).for_each(|_| _ = world.turn(CALLEE));
    while world.turn(CALLER) {}
    let most = calls + calling.answers() as u64 + 1;
    while calling.call(&world.endpoints[CALLER], calls, shape) {
        calls += 1;
    }
    assert!(calling.answers() > 0 && calls <= most);
    world.settle();
    assert!(serving.served_from(0).into_iter().eq(0..calls));
}

/// Connected, with a link that takes everything.
fn quiet_world(owners: [Arc<dyn Owner>; 2]) -> World {
    let world = World::new(&mut Rng::with_seed(1), usize::MAX, usize::MAX, owners);
    while !world.endpoints[CALLER].try_connect() || world.link.lock().interests[CALLER].is_none() {
        world.endpoints[CALLER].on_event();
    }
    world
}

#[test]
fn credit_and_room_come_back_in_full() {
    let ([calling, _], owners) = recorders();
    let (world, shape) = (quiet_world(owners), Shape { header: 10_000, ..PING });
    let fill = |_| {
        let is_taken = |_: &u64| {
            while world.turn(CALLER) {}
            calling.call(&world.endpoints[CALLER], 0, shape)
        };
        ((0..).take_while(is_taken).count(), world.settle()).0
    };
    let counts = [0; 3].map(fill);
    assert_eq!(counts, [counts[0]; 3]);
}

#[test]
fn timers_run_only_while_something_waits_for_one() {
    let ([calling, _], owners) = recorders();
    let world = quiet_world(owners);
    let tick = || world.endpoints.each_ref().map(|it| it.on_tick(Instant::now()));
    assert_eq!(tick(), [false; 2]);
    for (header, reply) in [(100_000, 0), (0, 100_000), (100_000, 100_000)] {
        calling.call(&world.endpoints[CALLER], 1, Shape { header, payload: 0, reply: Some(reply) });
        // An unanswered call has the lane look for its peer, and a long one leaves buffers to free.
        assert_eq!((tick(), std::mem::take(&mut world.link.lock().probes)), ([true, false], 1));
        world.settle();
        assert_eq!([tick(), tick(), tick()], [[reply > 0, true], [reply > 0, true], [false; 2]]);
    }
    let reservation = world.endpoints[CALLER].reserve(100_000).unwrap();
    assert_eq!([tick(), (drop(reservation), tick()).1], [[true, false], [false; 2]]);
    world.endpoints[CALLER].probe();
    assert_eq!(world.link.lock().probes, 1);
    world.link.lock().check = Ok(true);
    assert_eq!(tick(), [true; 2]);
}

#[test]
fn a_close_is_forced_after_its_grace_and_never_connects() {
    let grace = Duration::from_secs(100);
    let ([calling, _], owners) = recorders();
    let world = quiet_world(owners);
    let caller = &world.endpoints[CALLER];
    calling.call(caller, 0, PING);
    caller.close(grace);
    assert!(caller.on_tick(Instant::now()) && caller.end().is_none());
    caller.on_tick(Instant::now() + grace);
    assert_eq!(caller.end(), Some(End::Aborted));

    let world = World::new(&mut Rng::with_seed(1), 100, usize::MAX, recorders().1);
    world.endpoints[CALLER].close(grace);
    assert_eq!((world.endpoints[CALLER].end(), world.link.lock().steps), (Some(End::Closed), 0));
}

#[test]
fn a_source_hears_its_events_until_the_table_is_cleared() {
    let (table, heard) = (Arc::<EventTable>::default(), Arc::<Mutex<usize>>::default());
    let (token, count) = (table.reserve(), heard.clone());
    table.register(token.number(), Arc::new(move || *count.lock() += 1));
    table.deliver(token.number());
    assert!(!table.tick(Instant::now()));
    table.clear();
    table.deliver(token.number());
    assert_eq!((*heard.lock(), Arc::strong_count(&heard)), (1, 1));
}

#[test]
fn a_manager_that_has_given_a_lane_is_not_replaced_when_it_fails() {
    let link = quiet_world(recorders().1).link;
    let port = || Box::new(Port { link: link.clone(), side: CALLEE, is_dud: false }) as _;
    let mut fallback = Fallback::new(vec![port(), port()], |failures| assert!(failures.is_empty()));
    assert!(fallback.connect().unwrap().is_some());
    link.lock().check = Err(End::Aborted);
    assert_eq!(fallback.check(Instant::now()), Err(End::Aborted));
}

/// Keeps the requests that it is given.
#[derive(Default)]
struct Requests(Mutex<Vec<Vec<u8>>>);

impl Handler for Requests {
    fn serve(&self, _: Sender, request: &[u8], _: &mut [u8]) {
        self.0.lock().push(request.into());
    }

    fn on_reply(&self, _: ProcessId, _: &[u8]) {}
}

impl Owner for Requests {
    fn handler(&self) -> &dyn Handler {
        self
    }

    fn on_end(&self, _: &Endpoint, _: &End) {}
}

#[test]
fn an_unreadable_payload_is_left_out_or_filled_up_and_the_next_call_goes() {
    for (faults_from, length) in [(0, 16), (50, 16 + PAYLOAD.len())] {
        let (calling, requests) = (Arc::<Recorder>::default(), Arc::<Requests>::default());
        let world = quiet_world([calling.clone(), requests.clone()]);
        let caller = &world.endpoints[CALLER];
        // More than the queue holds, which it must not go on counting.
        for number in 0..8 {
            world.link.lock().capacity = 50;
            world.link.lock().faults_from = faults_from;
            assert!(calling.call(
                caller,
                number,
                Shape { header: 0, payload: PAYLOAD.len(), reply: None }
            ));
            while world.turn(CALLER) {}
            world.link.lock().capacity = usize::MAX;
            world.settle();
            let request = requests.0.lock().pop().unwrap();
            assert!(request.len() == length && request.iter().skip(50).all(|&byte| byte == 0));
            assert_eq!(calling.0.lock().completed.pop(), Some((number, Err(End::BadAddress))));
        }
    }
}

#[test]
fn one_event_reads_only_so_much_and_a_long_reply_is_sent_in_place() {
    let ([calling, serving], owners) = recorders();
    let world = quiet_world(owners);
    let shape = Shape { header: 1000, payload: 0, reply: None };
    assert!((0..500).all(|number| calling.call(&world.endpoints[CALLER], number, shape)));
    while world.turn(CALLER) {}
    world.link.lock().takes_all = true;
    assert!(world.turn(CALLEE) && (32..100).contains(&serving.served_from(0).len()));
    calling.call(&world.endpoints[CALLER], 0, Shape { reply: Some(100_000), ..PING });
    world.settle();
    assert_eq!((calling.answers(), serving.0.lock().replies_in_place), (1, 1));
}

/// Counts the messages that it is given, which must be within the limits.
#[derive(Default)]
struct Sink(Mutex<usize>);

impl Handler for Sink {
    fn serve(&self, _: Sender, request: &[u8], reply: &mut [u8]) {
        assert!(request.len().max(reply.len()) <= MAX_MESSAGE);
        *self.0.lock() += 1;
    }

    fn on_reply(&self, _: ProcessId, reply: &[u8]) {
        assert_eq!(reply.len(), 3, "only what was asked for");
        *self.0.lock() += 1;
    }
}

impl Owner for Sink {
    fn handler(&self) -> &dyn Handler {
        self
    }

    fn on_end(&self, _: &Endpoint, _: &End) {}
}

/// Frames that are mostly plausible, so that the parser gets past the first.
fn noise(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..rng.usize(..12) {
        let limit = MAX_MESSAGE as u32;
        let mut length = || {
            [3, 3, 3, 0, rng.u32(..100), limit + rng.u32(..3) - 1, u32::MAX, rng.u32(..)]
                [rng.usize(..8)]
        };
        let lengths = [length(), length()];
        bytes.extend(lengths.map(u32::to_le_bytes).as_flattened());
        let body = lengths[0].min(limit) as usize + usize::from(rng.u8(..10) == 0);
        bytes.resize(bytes.len() + body, rng.u8(..));
    }
    bytes.truncate(bytes.len() - rng.usize(..=bytes.len()).min(rng.usize(..10)));
    bytes
}

#[test]
fn fuzzed_frames_end_the_connection_and_nothing_else() {
    for seed in seeds(2000) {
        let rng = &mut Rng::with_seed(seed);
        let (sinks, side) = (<[Arc<Sink>; 2]>::default(), seed as usize % 2);
        let world = World::new(rng, usize::MAX, usize::MAX, sinks.clone().map(|it| it as _));
        for _ in 0..3 {
            let message = Message {
                length: 0,
                fill: &mut |_| {},
                payload: &[],
                reply_length: 3,
                completion: None,
            };
            // SAFETY: the message borrows nothing.
            let sent = unsafe { world.endpoints[CALLER].try_send(message) };
            assert_eq!(sent, Ok(()));
        }
        while world.turn(CALLER) {}
        let (link, noise) = (&mut world.link.lock(), noise(rng));
        let (lengths, says_goodbye) = whole_frames(&noise);
        (link.pipes[side], link.is_discarded[1 - side]) = (noise.clone().into(), true);
        parking_lot::MutexGuard::unlocked(link, || while world.turn(side) {});
        let (delivered, is_clean) = match side {
            CALLER => (lengths.iter().take(3).take_while(|&&length| length == 3).count(), false),
            _ => (lengths.len(), says_goodbye || noise.is_empty()),
        };
        assert_eq!(*sinks[side].0.lock(), delivered, "seed {seed}");
        assert_eq!(world.endpoints[side].end() == Some(End::Closed), is_clean, "seed {seed}");
    }
}

/// The lengths of the frames before the first that is cut short or too long, and whether that one
/// is a goodbye.
fn whole_frames(mut bytes: &[u8]) -> (Vec<usize>, bool) {
    let mut lengths = Vec::new();
    while let Some((prefix, rest)) = bytes.split_first_chunk::<8>() {
        let [length, reply]: [u32; 2] = zerocopy::transmute!(*prefix);
        match rest.get(length as usize..).filter(|_| length.max(reply) as usize <= MAX_MESSAGE) {
            Some(rest) => bytes = rest,
            None => return (lengths, *prefix == [0xff; 8]),
        }
        lengths.push(length as usize);
    }
    (lengths, false)
}

#[test]
fn an_oversized_frame_is_refused_by_its_prefix() {
    let world = World::new(
        &mut Rng::with_seed(1),
        usize::MAX,
        usize::MAX,
        [Arc::new(Sink::default()), Arc::new(Sink::default())],
    );
    world.link.lock().pipes[CALLEE]
        .extend([MAX_MESSAGE as u32 + 1, 0].map(u32::to_le_bytes).as_flattened());
    while world.turn(CALLEE) {}
    let refusal = format!("the peer sent a frame for {} bytes", MAX_MESSAGE + 1);
    assert_eq!(world.endpoints[CALLEE].end(), Some(End::Failed(refusal)));
}
