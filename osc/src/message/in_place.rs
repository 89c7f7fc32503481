//! A long, contiguous put or get moves between the network and the window without a copy.

use super::bounds::View;
use super::target::TargetWindow;
use super::wire::{GET_HEAD, OperationHeader, OriginId, ReplyHeader, RequestHeader, padded};
use crate::memory::Action;
use ferry_transport::api::Arriving;
use std::slice;
use zerocopy::{FromBytes, IntoBytes};

/// What comes before the data of a lone put.
const PUT_HEAD: usize = size_of::<RequestHeader>() + OperationHeader::BYTES;

/// The address of the operation's bytes, if it is that `action` on so many, together and in range,
/// and the kernel can reach them.
fn locate(
    window: &TargetWindow,
    view: &View,
    header: OperationHeader,
    action: Action,
    bytes: usize,
) -> Option<*mut u8> {
    let span = header.offset..header.offset.checked_add(bytes).filter(|_| bytes > 0)?;
    let is_fit =
        header == OperationHeader::new(action, header.offset, bytes) && bytes == padded(bytes);
    (is_fit && view.holds(&span) && !window.has_device_memory())
        .then(|| (view.base + span.start) as *mut u8)
}

/// Sends the reply of `length` bytes straight from the window, if the request is one such get.
pub fn send_get(
    window: &TargetWindow,
    origin: OriginId,
    operations: &[u8],
    length: usize,
    send: &mut dyn FnMut(&[u8], &[u8]),
) -> Option<()> {
    let (view, bytes) = (window.bounds.view(), length.checked_sub(GET_HEAD)?);
    let header = OperationHeader::read_from_bytes(operations).ok()?;
    let start = locate(window, &view, header, Action::Get, bytes)?;
    // SAFETY: the range is exposed for as long as the view lives.
    send(&ReplyHeader::of_lone_get(origin), unsafe { slice::from_raw_parts(start, bytes) });
    Some(())
}

/// Receives more of the request straight into the window, if it is one such put.
pub fn receive_put(window: &TargetWindow, request: &mut dyn Arriving) -> Option<()> {
    let (view, bytes) = (window.bounds.view(), request.length().checked_sub(PUT_HEAD)?);
    let mut header = OperationHeader::read_from_suffix(request.start().get(..PUT_HEAD)?).ok()?.1;
    let start = locate(window, &view, header, Action::Put, bytes)?;
    // SAFETY: the range is exposed for as long as the view lives.
    let moved = unsafe { request.divert(PUT_HEAD, start) };
    header.offset += moved;
    header.bytes -= moved as u32;
    header.write_to_suffix(&mut request.start()[..PUT_HEAD]).ok()
}
