//! Says which route each rank of a window got, and why.

use super::Window;
use super::member::Route;
use crate::runtime::Contact;
use ferry_transport::net::Carrier;

impl Window {
    fn explain_carrier(&self, carrier: Carrier, is_same_host: bool) -> String {
        let place = if is_same_host {
            "same host, but osc_ferry_transports rules out shm"
        } else {
            "another host"
        };
        let runtime = &self.local.runtime;
        match (carrier, runtime.device.get().map(|device| device.port())) {
            (Carrier::Verbs, Some(port)) => {
                format!(
                    "verbs ({place}), on {}:{} with GID {}",
                    port.device_name,
                    port.number,
                    port.gid_index()
                )
            }
            _ => {
                let why = runtime
                    .why_no_device
                    .get()
                    .map_or("it has no RDMA device of this one's kind", |why| why);
                format!("tcp ({place}); verbs is off: {why}")
            }
        }
    }

    /// For `osc_ferry_verbose`.
    pub(super) fn explain_routes(&self) {
        for (rank, (member, contact)) in self.members.iter().zip(&self.team.contacts).enumerate() {
            let route = match (contact, member.route) {
                (Contact::Own, _) => "self, by loads and stores".into(),
                (&Contact::Net { carrier, is_same_host, .. }, _) => {
                    self.explain_carrier(carrier, is_same_host)
                }
                (_, Route::Direct) => {
                    "shm, by loads and stores (same host, and ferry allocated the memory)".into()
                }
                (Contact::Shm { single_copy, .. }, _) => format!(
                    "shm, by messages (same host, the program's own memory); single copy is {}",
                    single_copy.as_ref().map_or_else(|why| format!("off: {why}"), |()| "on".into())
                ),
            };
            let (key, flavor) = (self.local.key, format!("{:?}", self.flavor).to_lowercase());
            ferry_ffi::say(format_args!(
                "window {key} ({flavor}), rank {} to rank {rank}: {route}",
                self.rank
            ));
        }
    }
}
