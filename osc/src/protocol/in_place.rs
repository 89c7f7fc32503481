//! A long, contiguous put or get moves between the network and its place without a copy.

use super::exposure::View;
use super::inbound::Fetch;
use super::wire::{Action, OperationHeader, ReplyHeader, RequestHeader, Status, WORD, padded};
use super::{Exposure, Key};
use crate::layout::Run;
use ferry_transport::Arriving;
use std::slice;
use zerocopy::{FromBytes, IntoBytes};

/// What comes before the data of a lone put, and of the reply to a lone get.
const PUT_HEAD: usize = size_of::<RequestHeader>() + size_of::<OperationHeader>();
const GET_HEAD: usize = size_of::<ReplyHeader>() + WORD;

/// The address of the operation's bytes, if it is that `action` on so many, together and in range.
fn locate(view: &View, header: OperationHeader, action: Action, bytes: usize) -> Option<*mut u8> {
    let span = header.offset..header.offset.checked_add(bytes)?;
    let is_fit = (header.action, header.runs, header.bytes as usize) == (action.encode(), 0, bytes)
        && bytes == padded(bytes);
    (is_fit && view.holds(&span)).then(|| (view.base() + span.start) as *mut u8)
}

fn successful_get_head(channel: Key) -> [u8; GET_HEAD] {
    let mut head = [0; GET_HEAD];
    let (header, status) = head.split_at_mut(size_of::<ReplyHeader>());
    header.copy_from_slice(ReplyHeader::done(channel).as_bytes());
    status.copy_from_slice((Status::Done as u64).as_bytes());
    head
}

/// Sends the reply of `length` bytes straight from the window, if the request is one such get.
pub fn send_get(
    exposure: &Exposure,
    channel: Key,
    operations: &[u8],
    length: usize,
    send: &mut dyn FnMut(&[u8], &[u8]),
) -> Option<()> {
    let (view, bytes) = (exposure.bounds.view(), length.checked_sub(GET_HEAD)?);
    let header = OperationHeader::read_from_bytes(operations).ok()?;
    let start = locate(&view, header, Action::Get, bytes)?;
    // SAFETY: the range is exposed for as long as the view lives.
    send(&successful_get_head(channel), unsafe { slice::from_raw_parts(start, bytes) });
    Some(())
}

/// Receives more of the request straight into the window, if it is one such put.
pub fn receive_put(exposure: &Exposure, request: &mut dyn Arriving) -> Option<()> {
    let (view, bytes) = (exposure.bounds.view(), request.length().checked_sub(PUT_HEAD)?);
    let mut header = OperationHeader::read_from_suffix(request.start().get(..PUT_HEAD)?).ok()?.1;
    let start = locate(&view, header, Action::Put, bytes)?;
    // SAFETY: the range is exposed for as long as the view lives.
    let moved = request.divert(PUT_HEAD, unsafe { slice::from_raw_parts_mut(start, bytes) });
    header.offset += moved;
    header.bytes -= moved as u32;
    header.write_to_suffix(&mut request.start()[..PUT_HEAD]).ok()
}

/// Receives more of the reply straight into the user's buffer, if it is for `fetch` alone.
pub fn receive_fetch(channel: Key, fetch: &mut Fetch, reply: &mut dyn Arriving) {
    if let Fetch { bytes, destination } = fetch
        && let [run] = destination.as_mut_slice()
        && (run.length, reply.length()) == (*bytes, GET_HEAD + *bytes)
        && reply.start().starts_with(&successful_get_head(channel))
    {
        // SAFETY: the user keeps the buffer until the fetch is complete, or has been abandoned.
        let place = unsafe { slice::from_raw_parts_mut(run.start as *mut u8, *bytes) };
        let moved = reply.divert(GET_HEAD, place);
        *bytes -= moved;
        *run = Run::contiguous(run.start + moved, *bytes);
    }
}
