//! Brings a device's descriptors into the reactor.

use crate::endpoint::Source;
use crate::net::reactor::{READ, Reactor};
use crate::verbs::Device;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

struct Watch(Arc<Device>, fn(&Device));

impl Source for Watch {
    fn on_event(&self) {
        self.1(&self.0);
    }

    fn on_tick(&self, _: Instant) -> bool {
        false
    }
}

/// The device's events are delivered for as long as the routes live.
pub fn watch(
    device: &Arc<Device>,
    reactor: &Reactor,
) -> std::io::Result<[crate::endpoint::Route; 2]> {
    let watch = |descriptor: BorrowedFd, on_event| {
        let route = reactor.routes.reserve();
        reactor.routes.lead(route.token(), Arc::new(Watch(device.clone(), on_event)));
        reactor.add(descriptor, &route, READ).map(|()| route)
    };
    Ok([
        watch(device.notifications(), Device::on_notification)?,
        watch(device.async_events(), Device::on_async_event)?,
    ])
}
