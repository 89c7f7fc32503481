//! The listener's rdma_cm side.

use super::lane::{Lifeline, VerbsLane, WatchedId, connection};
use crate::endpoint::{Lane, Route, Source};
use crate::net::handshake::{Greeting, Side};
use crate::net::incoming::{Arrival, Porter};
use crate::verbs::Device;
use crate::verbs::cm::{Event, Id};
use parking_lot::Mutex;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;
use zerocopy::{FromBytes, IntoBytes};

pub struct CmDoor {
    pub address: SocketAddr,
    porter: Arc<Porter>,
    device: Arc<Device>,
    open: Mutex<Option<(WatchedId, Route)>>,
}

impl CmDoor {
    /// Listens at the address that the device's port has, if it has one. On InfiniBand that is
    /// whichever of the host's `addresses` belongs to its IPoIB interface.
    pub fn open(porter: &Arc<Porter>, addresses: &[IpAddr]) -> Option<Arc<Self>> {
        let (device, reactor) = (porter.device.clone()?, &porter.reactor);
        let port = device.port();
        let own = port.ip();
        let candidates =
            if port.fabric() == crate::verbs::Fabric::Roce { own.as_slice() } else { addresses };
        let (id, address) = candidates.iter().find_map(|&ip| Id::listen(ip, port).ok())?;
        let route = reactor.routes.reserve();
        let token = route.token();
        let open = Mutex::new(Some((WatchedId::new(id, reactor, &route).ok()?, route)));
        let door = Arc::new(Self { address, porter: porter.clone(), device, open });
        reactor.routes.lead(token, door.clone());
        Some(door)
    }

    pub fn close(&self) {
        *self.open.lock() = None;
    }
}

impl Source for CmDoor {
    fn on_event(&self) {
        let Some((listening, _)) = &*self.open.lock() else { return };
        if let Ok(Some(Event::Request(id, data))) = listening.id.next_event()
            && let Ok((greeting, _)) = Greeting::read_from_prefix(&data)
            && self.porter.recognises(&greeting, Side::CmCaller, self.address)
        {
            let request = CmRequest { id, device: self.device.clone() };
            self.porter.admit(greeting.from, self.address, Arrival::Cm(request));
        }
    }

    fn on_tick(&self, _: Instant) -> bool {
        false
    }
}

/// Dropping it refuses the caller.
pub struct CmRequest {
    id: Id,
    device: Arc<Device>,
}

impl CmRequest {
    pub fn accept(
        self,
        porter: &Porter,
        route: &Route,
        answer: &Greeting,
    ) -> io::Result<Box<dyn Lane>> {
        let id = WatchedId::new(self.id, &porter.reactor, route)?;
        let connection = connection(&self.device, &porter.reactor, route)?;
        id.id.accept(&connection, answer.as_bytes(), porter.timeout)?;
        Ok(VerbsLane::new(connection, Lifeline::Cm(id), &porter.reactor)?)
    }
}
