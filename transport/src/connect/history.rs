//! The ways of connecting that have failed where a later one worked. Each may have cost seconds.

use super::handshake::{ConnectMethod, Contact};
use parking_lot::Mutex;
use std::net::IpAddr;

#[derive(Default)]
pub struct History(Mutex<Vec<(IpAddr, ConnectMethod)>>);

/// Stands for the listener's RDMA port if that has an address, and else for its host.
pub fn place_of(listener: &Contact) -> Option<IpAddr> {
    Some(listener.cm_address().or(listener.addresses().next())?.ip())
}

impl History {
    pub fn note(&self, place: IpAddr, failed: &[ConnectMethod]) {
        let mut failures = self.0.lock();
        for failure in failed.iter().map(|&method| (place, method)) {
            if !failures.contains(&failure) {
                failures.push(failure);
            }
        }
    }

    /// Leaves out what has failed at that place. A transport's own manager that has failed anywhere
    /// comes after its socket, which reaches the same fabric. The last method always stays.
    pub fn revise(&self, place: IpAddr, methods: &mut Vec<ConnectMethod>) {
        let (failures, last) = (self.0.lock(), methods.last().copied());
        methods.retain(|&method| Some(method) == last || !failures.contains(&(place, method)));
        for index in 1..methods.len() {
            let [own @ ConnectMethod::Cm(a), ConnectMethod::Socket(b)] = methods[index - 1..=index]
            else {
                continue;
            };
            if a == b && failures.iter().any(|&(_, method)| method == own) {
                methods.swap(index - 1, index);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Transport;

    #[test]
    fn a_failure_drops_the_method_there_and_never_puts_tcp_first_elsewhere() {
        let all @ [cm, socket, tcp] = [
            ConnectMethod::Cm(Transport::Verbs),
            ConnectMethod::Socket(Transport::Verbs),
            ConnectMethod::Socket(Transport::Tcp),
        ];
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
