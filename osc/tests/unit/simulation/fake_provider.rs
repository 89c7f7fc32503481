//! A provider with no socket and no IP address. Only it can read its addresses and its keys, and nothing
//! moves unless its own queue is polled.

use super::fake_link::FakeLink;
use super::fake_rma::FakeDomain;
use crate::message::Dispatcher;
use fastrand::Rng;
use ferry_transport::Result;
use ferry_transport::api::{
    Access, Address, Fabrics, Key, Link, MessageSizes, ProcessId, Provider, Registration,
    RmaDomain, Transport,
};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// The providers that can reach each other, by the names in their addresses.
pub type Fabric = Arc<Mutex<BTreeMap<u64, Weak<FakeProvider>>>>;

#[derive(Clone)]
pub enum Kind {
    /// Whether it can export the program's memory too, and not only ferry's.
    Local {
        maps_all: bool,
    },
    Remote(Option<FakeDomain>),
}

pub struct FakeProvider {
    pub id: ProcessId,
    name: u64,
    pub kind: Kind,
    pub dispatcher: Weak<Dispatcher>,
    sizes: MessageSizes,
    fabric: Fabric,
    pub links: Mutex<BTreeMap<ProcessId, Arc<FakeLink>>>,
    rng: Mutex<Rng>,
}

impl FakeProvider {
    pub fn new(
        id: ProcessId,
        kind: Kind,
        dispatcher: &Arc<Dispatcher>,
        sizes: MessageSizes,
        fabric: &Fabric,
        mut rng: Rng,
    ) -> Arc<Self> {
        let (name, dispatcher, links) = (rng.u64(..), Arc::downgrade(dispatcher), Mutex::default());
        let provider = Arc::new(Self {
            id,
            name,
            kind,
            dispatcher,
            sizes,
            fabric: fabric.clone(),
            links,
            rng: rng.into(),
        });
        fabric.lock().insert(name, Arc::downgrade(&provider));
        provider
    }
}

impl Provider for FakeProvider {
    fn address(&self) -> Address {
        let mut address = Address::new(self.id, self.name);
        let transport = if self.rma_domain().is_ok() { Transport::Verbs } else { Transport::Tcp };
        (address.fabrics, address.has_atomics) =
            (Fabrics::default().with(transport, 1), self.rma_domain().is_ok().into());
        address
    }

    fn connect(&self, address: &Address, _: bool) -> Result<Arc<dyn Link>> {
        let other = self.fabric.lock()[&address.opaque::<u64>()].upgrade().unwrap();
        let new = || FakeLink::new([self, &other], self.sizes, self.rng.lock().fork());
        Ok(self.links.lock().entry(other.id).or_insert_with(new).clone())
    }

    unsafe fn export(&self, bytes: Range<usize>, is_programs: bool) -> Result<Registration> {
        match &self.kind {
            // SAFETY: the caller exposes the bytes.
            Kind::Remote(Some(domain)) => unsafe {
                domain.register(bytes.start, bytes.len(), Access::Remote)
            },
            &Kind::Local { maps_all } if maps_all || !is_programs => {
                Ok(Registration::of_key(Key([0, 0, !bytes.start as u64, 0])))
            }
            _ => Ok(Registration::of_key(Key::NONE)),
        }
    }

    fn notify(&self, caller: ProcessId, request: &[u8]) -> bool {
        let all = Vec::from_iter(self.fabric.lock().values().filter_map(Weak::upgrade));
        let callers = all.iter().filter(|it| it.id == caller && matches!(it.kind, Kind::Remote(_)));
        let link = callers.filter_map(|it| it.links.lock().get(&self.id).cloned()).next();
        link.map(|link| link.traffic.lock().notices.push_back(request.into())).is_some()
    }

    /// Moves one message or remote access along.
    fn poll(&self) -> usize {
        let mut links = Vec::from_iter(self.links.lock().values().cloned());
        self.rng.lock().shuffle(&mut links);
        links.iter().any(|link| link.step()).into()
    }

    fn forget_ended(&self, _: &dyn Fn(&[ProcessId])) {}

    fn rma_domain(&self) -> Result<&dyn RmaDomain, &str> {
        if let Kind::Remote(Some(domain)) = &self.kind { Ok(domain) } else { Err("it has none") }
    }
}
