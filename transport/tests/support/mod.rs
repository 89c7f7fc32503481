//! An owner of endpoints that checks what they deliver.
#![allow(dead_code)]

use ferry_transport::api::{Handler, ProcessId, SendReply, Sender};
use ferry_transport::stream::{End, Endpoint, Message, Owner};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// The byte at `index` of call `number`. A request holds its number, and then these.
fn pattern(number: u64, index: usize) -> u8 {
    (number as usize * 31 + index) as u8
}

/// Stands behind every header, so that a payload needs no owner.
pub static PAYLOAD: [u8; 200_000] = [0xee; 200_000];

#[derive(Default)]
pub struct Log {
    /// The numbers of the calls from each process.
    pub served: HashMap<ProcessId, Vec<u64>>,
    pub answered: Vec<u64>,
    pub completed: Vec<(u64, Result<(), End>)>,
    pub replies_in_place: usize,
    pub ends: Vec<End>,
    pub tcp_fallbacks: Vec<String>,
}

#[derive(Default)]
pub struct Recorder(pub Mutex<Log>);

/// The lengths of a call's parts, beyond its number.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub header: usize,
    pub payload: usize,
    /// `None` for no reply at all.
    pub reply: Option<usize>,
}

pub const PING: Shape = Shape { header: 20, payload: 0, reply: Some(5) };

impl Recorder {
    /// Returns whether the endpoint took the call.
    pub fn call(self: &Arc<Self>, endpoint: &Endpoint, number: u64, shape: Shape) -> bool {
        let recorder = self.clone();
        let message = Message {
            length: 16 + shape.header,
            fill: &mut |header| {
                let (start, rest) = header.split_at_mut(16);
                start.copy_from_slice(
                    [number, shape.header as u64].map(u64::to_le_bytes).as_flattened(),
                );
                rest.iter_mut()
                    .enumerate()
                    .for_each(|(index, byte)| *byte = pattern(number, index));
            },
            payload: &PAYLOAD[..shape.payload],
            reply_length: shape.reply.map_or(0, |bytes| 8 + bytes),
            completion: Some(Box::new(move |outcome| {
                recorder.0.lock().completed.push((number, outcome))
            })),
        };
        // SAFETY: the payload is static.
        unsafe { endpoint.try_send(message) }.is_ok()
    }

    pub fn served_from(&self, process: ProcessId) -> Vec<u64> {
        self.0.lock().served.get(&process).cloned().unwrap_or_default()
    }

    pub fn ends(&self) -> Vec<End> {
        self.0.lock().ends.clone()
    }

    pub fn answers(&self) -> usize {
        self.0.lock().answered.len()
    }
}

fn split_number(bytes: &[u8]) -> (u64, &[u8]) {
    let (number, rest) = bytes.split_first_chunk().unwrap();
    (u64::from_le_bytes(*number), rest)
}

fn assert_pattern(number: u64, bytes: &[u8]) {
    assert!(
        bytes.iter().enumerate().all(|(index, &byte)| byte == pattern(number, index)),
        "call {number}"
    );
}

impl Handler for Recorder {
    fn serve(&self, from: Sender, request: &[u8], reply: &mut [u8]) {
        let (number, rest) = split_number(request);
        let (length, rest) = split_number(rest);
        let (header, payload) = rest.split_at(length as usize);
        assert_pattern(number, header);
        assert!(payload == &PAYLOAD[..payload.len()]);
        if let Some((head, rest)) = reply.split_first_chunk_mut() {
            *head = number.to_le_bytes();
            rest.iter_mut().enumerate().for_each(|(index, byte)| *byte = pattern(number, index));
        }
        self.0.lock().served.entry(from.id).or_default().push(number);
    }

    /// For every other call. They all come from one process then.
    fn serve_in_place(&self, request: &[u8], length: usize, send: SendReply) -> Option<()> {
        let from = self.0.lock().served.keys().next().copied();
        let from = from.filter(|_| split_number(request).0 % 2 == 0)?;
        let mut reply = vec![0; length];
        self.serve(Sender { id: from, memory: None }, request, &mut reply);
        send(&reply[..100], &reply[100..]);
        self.0.lock().replies_in_place += 1;
        Some(())
    }

    fn on_reply(&self, _: ProcessId, reply: &[u8]) {
        let (number, rest) = split_number(reply);
        assert_pattern(number, rest);
        self.0.lock().answered.push(number);
    }

    fn on_tcp_fallback(&self, why: &str) {
        self.0.lock().tcp_fallbacks.push(why.into());
    }
}

impl Owner for Recorder {
    fn handler(&self) -> &dyn Handler {
        self
    }

    fn on_end(&self, _: &Endpoint, end: &End) {
        self.0.lock().ends.push(end.clone());
    }
}

/// Seeds for a randomised test: a quick few, or as many as `FERRY_SEEDS` says.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..std::env::var("FERRY_SEEDS")
        .map_or(quick, |count| count.parse().expect("FERRY_SEEDS is a number"))
}
