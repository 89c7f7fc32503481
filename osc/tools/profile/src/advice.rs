//! What would shorten a row of the report, on the hosts that the job has run on.

use crate::cause::{Cause, Route, Sums, Why};
use crate::clock::{MICROSECOND, SECOND};
use crate::counts;
use crate::record::Host;
use crate::summary::{Source, Summary};
use ferry_osc::tool::{RMA_TRANSPORT, Transport};

/// Fewer calls are no loop.
const LOOP: u64 = 100;
/// A call that completes so many operations shares its round trip well enough.
const BATCH: u64 = 16;

/// `host` is that of the rank which has spent most in the row.
pub fn give(
    source: &Source,
    cause: Cause,
    sums: &Sums,
    host: &Host,
    all: &[Summary],
) -> Option<String> {
    let is_loop = sums.calls >= LOOP;
    let ways = match cause {
        Cause::Rank(Why::AnsweredLate, Some(rank)) => {
            match all.iter().find(|it| it.rank == rank)?.host.is_oversubscribed {
                true => vec![format!(
                    "the host of rank {rank} has more ranks than cores: start fewer there"
                )],
                // It was stopped, or the network was.
                false if sums.time / sums.calls.max(1) > SECOND / 10 => return None,
                false => vec![format!(
                    "leave a hardware thread of rank {rank} free for ferry's helper, which answers while it computes"
                )],
            }
        }
        Cause::Own
            if is_loop
                && ["create", "allocate", "free"].iter().any(|it| source.call.contains(it)) =>
        {
            vec!["create the window once, and use it again".into()]
        }
        // Such a call has given up its core.
        Cause::Own
            if is_loop && host.is_oversubscribed && sums.time / sums.calls > 100 * MICROSECOND =>
        {
            vec!["the host has more ranks than cores: start fewer".into()]
        }
        Cause::Transfer(route) => {
            let is_wasteful = is_loop
                && sums.is_short()
                && sums.operations < BATCH * sums.calls
                && route.is_round_trip;
            let fewer_calls = fewer_calls(&source.call).filter(|_| is_wasteful);
            Vec::from_iter(
                fewer_calls.map(String::from).into_iter().chain(other_path(route, sums, host)),
            )
        }
        _ => Vec::new(),
    };
    (!ways.is_empty()).then(|| ways.join(", or "))
}

fn fewer_calls(call: &str) -> Option<&'static str> {
    match call {
        _ if call.contains("flush") => Some("flush once after the loop"),
        _ if call.contains("lock") => Some("lock once around the loop"),
        _ if call.starts_with("MPI_Wait") => Some("wait once for all the loop's requests"),
        _ => None,
    }
}

fn other_path(route: Route, sums: &Sums, host: &Host) -> Option<String> {
    match counts::transport_of(route.row)? {
        (Transport::LOCAL, _) => {
            route.has_given_memory.then(|| "take the memory from MPI_Win_allocate".into())
        }
        _ if route.is_same_host => Some("allow shm in osc_ferry_transports".into()),
        (RMA_TRANSPORT, true) if route.is_atomic && sums.bytes == 8 * sums.operations => {
            Some("give the hint acc_single_intrinsic=true, which has NICs do 8-byte atomics".into())
        }
        (transport, _) if transport.has_rma() => None,
        _ => host
            .why_device_is_idle
            .as_ref()
            .map(|why| format!("use {}, which is off: {why}", RMA_TRANSPORT.title())),
    }
}
