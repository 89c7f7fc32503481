//! What a connection does with its completions. All of it runs under the device's delivery lock.

use super::flow::{Header, STREAMS};
use super::{Connection, State};
use crate::api::Serial;
use std::io;
use std::sync::atomic::Ordering;

impl State {
    /// The streams that may get further now that there is room or credit, and the one that has `news`.
    fn take_turns(&mut self, news: Option<usize>) -> [Option<usize>; STREAMS] {
        let is_over =
            |stream: usize| self.failure.is_some() || self.streams.flow.theirs.is_closed[stream];
        let is_due =
            |&stream: &usize| self.is_blocked[stream] || news == Some(stream) || is_over(stream);
        let turns = [self.first, 1 - self.first].map(|stream| Some(stream).filter(is_due));
        self.first = 1 - self.first;
        turns
    }
}

impl Connection {
    pub fn fail(&self, cause: String) {
        self.state.lock().fail(cause);
        self.announce(None);
    }

    /// Frees the queue pair, whoever still holds the connection.
    pub fn destroy(&self) {
        self.halt();
        self.state.lock().queue = None;
        self.table.remove(self);
    }

    pub fn on_completion(&self, serial: Serial) {
        // A failure is for the announcement to report.
        _ = self.state.lock().work(|queue, _| {
            queue.retire(serial);
            self.completed.store(serial, Ordering::Release);
            Ok(())
        });
        self.announce(None);
    }

    /// `id` is that of a receive which has brought `bytes`.
    pub fn on_receive(&self, id: u64, bytes: usize, immediate: u32) {
        let header = Header::decode(immediate);
        _ = self.state.lock().work(|queue, streams| {
            // SAFETY: the device has written that much, and leaves the slot alone until it is posted.
            let data =
                unsafe { std::slice::from_raw_parts(queue.pair.slots().address(id) as _, bytes) };
            streams.receive(header, data)?;
            queue.pair.post_own_receive(id)?;
            match streams.flow.theirs.is_closed {
                [true, true] => Err(io::Error::other("the peer closed the connection")),
                _ => Ok(()),
            }
        });
        if bytes > 0 && self.on_change[header.stream].get().is_none() {
            self.on_unwatched.get().inspect(|on_unwatched| on_unwatched());
        }
        self.announce(Some(header.stream));
    }

    /// Tells the streams that can get further, and then the peer what it needs to know.
    pub fn announce(&self, news: Option<usize>) {
        self.wake(news);
        let mut state = self.state.lock();
        let was_well = state.failure.is_none();
        let outcome = state.work(|queue, streams| streams.update_peer(queue));
        drop(state);
        if was_well && outcome.is_err() {
            self.wake(None);
        }
    }

    /// Calls each stream's `on_change` for as long as that reads on, as a level-triggered event would.
    fn wake(&self, news: Option<usize>) {
        let turns = self.state.lock().take_turns(news);
        for stream in turns.into_iter().flatten() {
            let (mut unread, Some(on_change)) = (usize::MAX, self.on_change[stream].get()) else {
                continue;
            };
            loop {
                on_change();
                let state = self.state.lock();
                let is_open =
                    state.failure.is_none() && !state.streams.flow.theirs.is_closed[stream];
                let before = std::mem::replace(&mut unread, state.streams.unread[stream].len());
                if unread == before || (unread == 0 && is_open) {
                    break;
                }
            }
        }
    }
}
