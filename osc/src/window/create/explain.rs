//! For `osc_ferry_verbose`: says which path each rank of a window got, and why.

use crate::path::Path;
use crate::path::Peers;
use crate::runtime::{Route, Runtime};
use crate::settings::{Settings, Verbosity};
use ferry_ffi::{Flavor, say, world_rank};
use ferry_transport::registry::RMA_TRANSPORT;
use parking_lot::Mutex;
use std::collections::BTreeSet;

/// Whether to say something of that gist. At the first level the job's first two ranks do, once each.
pub fn is_wanted(settings: &Settings, gist: impl FnOnce() -> String) -> bool {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    match settings.verbosity {
        Verbosity::Quiet => false,
        Verbosity::Brief => world_rank().is_none_or(|rank| rank < 2) && SAID.lock().insert(gist()),
        Verbosity::Full => true,
    }
}

pub fn explain_paths(flavor: Flavor, peers: &Peers, runtime: &Runtime) {
    let maps_regions = flavor == Flavor::Dynamic && runtime.settings.alloc_mem;
    let exception = if maps_regions { ", but for regions from MPI_Alloc_mem" } else { "" };
    let (id, own, flavor) = (peers.window.id, peers.rank, format!("{flavor:?}").to_lowercase());
    for (rank, (peer, route)) in peers.iter().zip(&peers.table.routes).enumerate() {
        let path = match (route, peer.path) {
            (None, _) if peers.window.has_device_memory() => {
                "self, by copies to and from the GPU".into()
            }
            (None, _) => "self, by loads and stores".into(),
            (Some(route), _) if !route.transport.is_local() => explain_network(route, runtime),
            (Some(Route { link, transport, .. }), path) => {
                let how = match (path, link.single_copy(), link.maps_private_memory()) {
                    (Path::Mapped, ..) => {
                        "loads and stores (same host, and ferry allocated the memory)".into()
                    }
                    (Path::Messages, Ok(_), _) => "messages (same host, memory on a GPU)".into(),
                    (.., Ok(())) => "loads and stores (same host, through XPMEM)".into(),
                    (_, copy, Err(why)) => format!(
                        "messages (same host, the program's own memory{exception}); single copy is {}; XPMEM is off: {why}",
                        copy.map_or_else(|why| format!("off: {why}"), |_| "on".into())
                    ),
                };
                format!("{}, by {how}", transport.name())
            }
        };
        if is_wanted(&runtime.settings, || format!("{flavor} {path}")) {
            say!("window {id} ({flavor}), rank {own} to rank {rank}: {path}");
        }
    }
}

fn explain_network(&Route { transport, is_same_host, .. }: &Route, runtime: &Runtime) -> String {
    let place = if is_same_host {
        "same host, but osc_ferry_transports rules out shm"
    } else {
        "another host"
    };
    let (name, rma) = (transport.name(), RMA_TRANSPORT.name());
    match runtime.providers.remote.get().and_then(|it| it.device_name(transport)) {
        Some(device) => format!("{name} ({place}), on {device}"),
        None => format!("{name} ({place}); {rma} is off: {}", runtime.why_no_rma_to_peer()),
    }
}
