//! A disconnect event races against closing and sending.

use crate::stream::{
    End, Endpoint, EventTable, EventToken, Interest, Lane, Manager, Message, Owner,
};
use ferry_transport::api::{Handler, ProcessId, Sender};
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Default)]
struct World {
    is_disconnected: AtomicBool,
    /// loom's threads share one real thread, so this lock never waits.
    history: std::sync::Mutex<Vec<&'static str>>,
}

impl World {
    fn note(&self, event: &'static str) {
        self.history.lock().unwrap().push(event);
    }
}

struct FakeManager {
    world: Arc<World>,
    _route: EventToken,
}

impl Manager for FakeManager {
    fn connect(&mut self) -> Result<Option<Box<dyn Lane>>, End> {
        Ok(Some(Box::new(FullLane(self.world.clone()))))
    }

    fn has_another_lane(&mut self) -> bool {
        false
    }

    fn check(&mut self, _: Instant) -> Result<bool, End> {
        self.world.note("use");
        Ok(false)
    }
}

impl Drop for FakeManager {
    fn drop(&mut self) {
        self.world.note("manager destroyed");
    }
}

/// Takes nothing, so every message stays queued.
struct FullLane(Arc<World>);

impl Lane for FullLane {
    fn write(&mut self, _: &[IoSlice]) -> io::Result<usize> {
        self.0.note("use");
        Err(ErrorKind::WouldBlock.into())
    }

    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.note("use");
        if self.0.is_disconnected.load(Relaxed) { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    fn watch(&mut self, _: Interest) -> io::Result<()> {
        Ok(())
    }

    fn discard(self: Box<Self>) {
        self.0.note("lane discarded");
    }
}

/// Owned by the endpoint alone, so it goes with it.
struct FakeOwner(Arc<World>);

impl Handler for FakeOwner {
    fn serve(&self, _: Sender, _: &[u8], _: &mut [u8]) {}
    fn on_reply(&self, _: ProcessId, _: &[u8]) {}
}

impl Owner for FakeOwner {
    fn handler(&self) -> &dyn Handler {
        self
    }

    fn on_end(&self, _: &Endpoint, _: &End) {
        self.0.note("ended");
    }
}

impl Drop for FakeOwner {
    fn drop(&mut self) {
        self.0.note("endpoint destroyed");
    }
}

fn send(endpoint: &Endpoint, world: &Arc<World>, name: &'static str) {
    let world = world.clone();
    let completion =
        Box::new(move |outcome: Result<(), End>| world.note(outcome.map_or(name, |()| "sent")));
    let message = Message {
        length: 0,
        fill: &mut |_| {},
        payload: &[],
        reply_length: 0,
        completion: Some(completion),
    };
    // SAFETY: the message borrows nothing.
    assert_eq!(unsafe { endpoint.try_send(message) }, Ok(()));
}

fn race_disconnect_against(close: fn(&Endpoint)) {
    loom::model(move || {
        let (world, events) = (Arc::new(World::default()), Arc::<EventTable>::default());
        let route = events.reserve();
        let token = route.number();
        let manager = Box::new(FakeManager { world: world.clone(), _route: route });
        let endpoint = Arc::new(Endpoint::caller(1, manager, Arc::new(FakeOwner(world.clone()))));
        events.register(token, endpoint.clone());
        send(&endpoint, &world, "first purged");

        let disconnect = loom::thread::spawn({
            let (world, events) = (world.clone(), events.clone());
            move || {
                world.is_disconnected.store(true, Relaxed);
                events.deliver(token);
                events.tick(Instant::now());
            }
        });
        send(&endpoint, &world, "second purged");
        close(&endpoint);
        drop(endpoint);
        disconnect.join().unwrap();

        assert_eq!(events.count(), 0);
        let history = world.history.lock().unwrap();
        let end: Vec<_> = history.iter().copied().skip_while(|&event| event == "use").collect();
        assert_eq!(
            end[..3],
            ["manager destroyed", "lane discarded", "first purged"],
            "{history:?}"
        );
        assert!(
            end[3..5].contains(&"second purged") && end[3..5].contains(&"ended"),
            "{history:?}"
        );
        assert_eq!(end[5..], ["endpoint destroyed"], "{history:?}");
    });
}

#[test]
fn a_disconnect_never_reaches_an_endpoint_that_was_closed_by_force() {
    race_disconnect_against(|endpoint| endpoint.abort(End::Aborted));
}

#[test]
fn a_disconnect_ends_a_graceful_close_once() {
    race_disconnect_against(|endpoint| endpoint.close(Duration::from_secs(1000)));
}
