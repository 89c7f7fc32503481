//! The ways of connecting that have failed where a later one worked. Each may have cost seconds.

use super::handshake::{ConnectMethod, Contact};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::net::IpAddr;

#[derive(Default)]
pub struct History(Mutex<FxHashSet<(IpAddr, ConnectMethod)>>);

/// Stands for the listener's RDMA port if that has an address, and else for its host.
pub fn place_of(listener: &Contact) -> Option<IpAddr> {
    Some(listener.cm_address().or(listener.addresses().next())?.ip())
}

impl History {
    pub fn note(&self, place: IpAddr, failed: &[ConnectMethod]) {
        self.0.lock().extend(failed.iter().map(|&method| (place, method)));
    }

    /// Leaves out what has failed at that place. A transport's own manager that has failed anywhere
    /// comes after its socket, which reaches the same fabric. The last method always stays.
    pub fn revise(&self, place: IpAddr, methods: &mut Vec<ConnectMethod>) {
        let (failures, last) = (self.0.lock(), methods.last().copied());
        methods.retain(|&method| Some(method) == last || !failures.contains(&(place, method)));
        let has_cm_failed = failures.iter().any(|&(_, method)| method == ConnectMethod::Cm);
        if has_cm_failed && methods.starts_with(&[ConnectMethod::Cm, ConnectMethod::Socket]) {
            methods.swap(0, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_drops_the_method_there_and_never_puts_tcp_first_elsewhere() {
        let all @ [cm, socket, tcp] =
            [ConnectMethod::Cm, ConnectMethod::Socket, ConnectMethod::Tcp];
        let (history, [here, there]) = (History::default(), [1, 2].map(|it| [10, 0, 0, it].into()));
        let revised = |place| {
            let mut methods = all.to_vec();
            history.revise(place, &mut methods);
            methods
        };
        assert_eq!(revised(here), all);
        history.note(here, &[cm]);
        assert_eq!([here, there].map(revised), [vec![socket, tcp], vec![socket, cm, tcp]]);
        history.note(here, &[cm, socket]);
        assert_eq!([here, there].map(revised), [vec![tcp], vec![socket, cm, tcp]]);
    }
}
