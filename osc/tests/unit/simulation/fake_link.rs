//! A link that delivers late, reads payloads late, and often has no room.

use super::fake_provider::{FakeProvider, Kind};
use super::fake_rma::FakeQueue;
use crate::message::Dispatcher;
use fastrand::Rng;
use ferry_transport::api::{
    CopyChoices, Direction, Fill, Full, Handler, Import, Key, Link, Mapping, MessageSizes, Need,
    Payload, PayloadToken, ProcessId, Reservation, Rma, Sender, Serial, SingleCopy,
};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

struct Request {
    bytes: Vec<u8>,
    /// Its address and length, and what keeps it valid.
    payload: Option<(usize, usize, Arc<PayloadToken>)>,
    reply_length: usize,
    /// The remote accesses that it may not overtake.
    behind: Serial,
}

#[derive(Default)]
pub struct Traffic {
    requests: VecDeque<Request>,
    /// With the address of a body that is read only on arrival.
    replies: VecDeque<(Vec<u8>, Option<Range<usize>>)>,
    pub notices: VecDeque<Vec<u8>>,
    reserved: usize,
    pub calls: usize,
    pub refusals: usize,
    pub single_copies: usize,
    pub bytes_in_place: usize,
    /// Each import that is mapped holds a reference.
    pub mappings: Arc<()>,
    pub imports: usize,
    pub wakes: usize,
    pub is_connecting: bool,
    /// `None` leaves it to chance.
    pub is_absent: Option<bool>,
}

pub struct FakeLink {
    /// Each is the origin's and then the target's.
    ids: [ProcessId; 2],
    dispatchers: [Weak<Dispatcher>; 2],
    sizes: MessageSizes,
    is_local: bool,
    choices: CopyChoices,
    pub queue: Option<FakeQueue>,
    pub traffic: Mutex<Traffic>,
    failure: OnceLock<()>,
    rng: Mutex<Rng>,
}

impl FakeLink {
    pub fn new(ends: [&FakeProvider; 2], sizes: MessageSizes, mut rng: Rng) -> Arc<Self> {
        let (ids, dispatchers) = (ends.map(|it| it.id), ends.map(|it| it.dispatcher.clone()));
        let queue = match ends.map(|it| it.kind.clone()) {
            [Kind::Remote(Some(from)), Kind::Remote(Some(to))] => {
                Some(FakeQueue::new([from, to], rng.fork()))
            }
            _ => None,
        };
        let (is_local, (traffic, failure)) =
            (matches!(ends[0].kind, Kind::Local { .. }), Default::default());
        Arc::new(Self {
            ids,
            dispatchers,
            sizes,
            is_local,
            choices: CopyChoices::default(),
            queue,
            traffic,
            failure,
            rng: rng.into(),
        })
    }

    /// Replies that are on their way still come.
    pub fn fail(&self) {
        self.failure.get_or_init(|| ());
        self.traffic.lock().requests.clear();
        self.queue.iter().for_each(FakeQueue::fail);
        self.dispatcher(1).on_lost(self.ids[0]);
    }

    fn dispatcher(&self, side: usize) -> Arc<Dispatcher> {
        self.dispatchers[side].upgrade().expect("the world has it")
    }

    fn one_in(&self, times: u8) -> bool {
        self.rng.lock().u8(..times) == 0
    }

    /// Returns whether anything has happened.
    pub fn step(&self) -> bool {
        let steps =
            [Self::deliver_request, Self::deliver_reply, Self::deliver_notice, |it: &Self| {
                it.queue.as_ref().is_some_and(FakeQueue::step)
            }];
        let first = self.rng.lock().usize(..steps.len());
        steps.iter().cycle().skip(first).take(steps.len()).any(|step| step(self))
    }

    fn deliver_request(&self) -> bool {
        let mut traffic = self.traffic.lock();
        let is_due =
            |it: &Request| self.queue.as_ref().is_none_or(|queue| queue.has_placed(it.behind));
        if !traffic.requests.front().is_some_and(is_due) {
            return false;
        }
        let Request { bytes, payload, reply_length, .. } = traffic.requests.pop_front().unwrap();
        drop(traffic);
        // SAFETY: the token is still held.
        let payload = payload
            .as_ref()
            .map_or(&[][..], |it| unsafe { std::slice::from_raw_parts(it.0 as _, it.1) });
        let (handler, mut reply) = (self.dispatcher(1), vec![0xdd; reply_length]);
        let request = [&bytes, payload].concat();
        let mut lent = None;
        let mut send = |head: &[u8], body: &[u8]| {
            reply.copy_from_slice(&[head, body].concat());
            let start = body.as_ptr() as usize;
            lent = (body.len() >= self.sizes.lent_from).then_some(start..start + body.len());
        };
        if self.one_in(2) && handler.serve_in_place(&request, reply_length, &mut send).is_some() {
            self.traffic.lock().bytes_in_place += reply_length;
        } else {
            handler.serve(Sender { id: self.ids[0], memory: Some(self) }, &request, &mut reply);
        }
        self.traffic.lock().replies.extend((!reply.is_empty()).then_some((reply, lent)));
        true
    }

    fn deliver_notice(&self) -> bool {
        let Some(notice) = self.traffic.lock().notices.pop_front() else { return false };
        self.dispatcher(0).serve(Sender { id: self.ids[1], memory: None }, &notice, &mut []);
        true
    }

    fn deliver_reply(&self) -> bool {
        let Some((mut reply, lent)) = self.traffic.lock().replies.pop_front() else { return false };
        if let Some(lent) = lent {
            let head = reply.len() - lent.len();
            // SAFETY: the windows' memory lives as long as the world.
            reply[head..].copy_from_slice(unsafe {
                std::slice::from_raw_parts(lent.start as _, lent.len())
            });
        }
        self.dispatcher(0).on_reply(self.ids[1], &reply);
        true
    }
}

impl Link for FakeLink {
    fn id(&self) -> ProcessId {
        self.ids[1]
    }

    fn sizes(&self) -> MessageSizes {
        self.sizes
    }

    fn reserve(&self, length: usize) -> ferry_transport::Result<Reservation> {
        self.traffic.lock().reserved = length;
        Ok(None)
    }

    fn try_call(
        &self,
        length: usize,
        reply_length: usize,
        fill: Fill,
        payload: Option<Payload>,
    ) -> Result<(), Full> {
        let mut traffic = self.traffic.lock();
        assert!(
            length <= traffic.reserved.max(self.sizes.reserved),
            "{length} bytes are not reserved"
        );
        if self.failure().is_some() {
            return Ok(());
        } else if traffic.requests.len() >= 3 || self.one_in(5) {
            traffic.refusals += 1;
            return Err(Full);
        }
        let mut bytes = vec![0xcc; length];
        fill(&mut bytes);
        let payload = payload.map(|it| (it.bytes().as_ptr() as usize, it.bytes().len(), it.hold()));
        let behind = self.queue.as_ref().map_or(0, FakeQueue::on_message);
        traffic.requests.push_back(Request { bytes, payload, reply_length, behind });
        traffic.calls += 1;
        Ok(())
    }

    fn wake(&self) {
        self.traffic.lock().wakes += 1;
    }

    fn try_connect(&self) -> bool {
        !self.traffic.lock().is_connecting
    }

    fn probe_for_loss(&self) -> bool {
        self.failure().is_some()
    }

    fn failure(&self) -> Option<&str> {
        self.failure.get().map(|()| "the test has cut its link")
    }

    fn import(&self, key: Key, _: Need) -> ferry_transport::Result<(Import, Option<Mapping>)> {
        let mut traffic = self.traffic.lock();
        traffic.imports += usize::from(key != Key::NONE);
        Ok(match (self.is_local, key) {
            (true, Key::NONE) => (Import::Copy, None),
            (true, _) => (
                Import::Mapped(!key.0[2] as usize),
                Some(Mapping::new(Box::new(traffic.mappings.clone()))),
            ),
            (false, Key::NONE) => (Import::Nothing, None),
            (false, _) => (Import::Rma(key), None),
        })
    }

    fn single_copy(&self) -> Result<&dyn SingleCopy, &str> {
        if self.is_local { Ok(self) } else { Err("it is on another host") }
    }

    fn open_rma(&self) -> Option<Box<dyn Rma>> {
        Some(Box::new(self.queue.clone()?))
    }
}

impl SingleCopy for FakeLink {
    /// The target may take its half of a split copy meanwhile.
    unsafe fn copy(&self, way: Direction, remote: usize, local: Range<usize>) -> io::Result<()> {
        let (bytes, local) = (local.len(), local.start);

        if bytes > 4096 && self.one_in(2) {
            self.deliver_request();
        }
        if self.one_in(30) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.traffic.lock().single_copies += 1;
        let (to, from) = if way == Direction::Put { (remote, local) } else { (local, remote) };
        // SAFETY: both are in this process, and the caller's to use.
        unsafe { (to as *mut u8).copy_from(from as _, bytes) };
        Ok(())
    }

    fn choices(&self) -> &CopyChoices {
        &self.choices
    }

    fn is_absent(&self) -> bool {
        self.traffic.lock().is_absent.unwrap_or_else(|| self.one_in(2))
    }
}
