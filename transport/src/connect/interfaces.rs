//! Which of this host's addresses to listen on, and which of a peer's to dial.

use crate::{Error, Result};
use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

/// Interfaces, by name or by subnet, as in `eth0,10.1.0.0/16`.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    names: Vec<String>,
    subnets: Vec<IpNet>,
}

impl FromStr for Filter {
    type Err = ipnet::AddrParseError;

    fn from_str(list: &str) -> std::result::Result<Self, Self::Err> {
        let (subnets, names): (Vec<_>, Vec<_>) =
            list.split(',').map(str::trim).partition(|item| item.contains('/'));
        Ok(Self {
            names: names.into_iter().map(String::from).collect(),
            subnets: subnets.into_iter().map(str::parse).collect::<std::result::Result<_, _>>()?,
        })
    }
}

impl Filter {
    fn matches(&self, interface: &Interface) -> bool {
        self.names.contains(&interface.name)
            || self.subnets.iter().any(|subnet| subnet.contains(&interface.address.addr()))
    }
}

#[derive(Clone, Debug)]
pub enum Selection {
    Only(Filter),
    Except(Filter),
}

struct Interface {
    name: String,
    address: IpNet,
}

pub struct Interfaces {
    selected: Vec<IpNet>,
    all: Vec<IpAddr>,
}

fn ip_of(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

impl Interfaces {
    /// Those that are up, but for link-local IPv6 addresses, which mean nothing to another host.
    pub fn find(selection: &Selection) -> Result<Self> {
        let found = getifaddrs().map_err(Error::system("list the network interfaces"))?;
        let usable = found.filter(|found| found.flags.contains(InterfaceFlags::IFF_UP)).filter_map(
            |found| {
                let address =
                    IpNet::with_netmask(ip_of(&found.address?)?, ip_of(&found.netmask?)?).ok()?;
                let is_link_local =
                    matches!(address.addr(), IpAddr::V6(ip) if ip.is_unicast_link_local());
                (!is_link_local).then_some(Interface { name: found.interface_name, address })
            },
        );
        Self::select(&usable.collect::<Vec<_>>(), selection)
    }

    fn select(interfaces: &[Interface], selection: &Selection) -> Result<Self> {
        let (Selection::Only(filter) | Selection::Except(filter)) = selection;
        let is_selected =
            |it: &&Interface| filter.matches(it) == matches!(selection, Selection::Only(_));
        let selected = Vec::from_iter(interfaces.iter().filter(is_selected).map(|it| it.address));
        if selected.is_empty() {
            let all = interfaces.iter().map(|it| format!("{} {}", it.name, it.address));
            return Err(Error::NoInterface(Vec::from_iter(all).join(", ")));
        }
        Ok(Self { selected, all: interfaces.iter().map(|it| it.address.addr()).collect() })
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.selected.iter().map(IpNet::addr)
    }

    /// Those of a peer's addresses that can lead to it, best first.
    pub fn rank(
        &self,
        addresses: impl Iterator<Item = SocketAddr>,
        is_same_host: bool,
    ) -> Vec<SocketAddr> {
        // Hosts share addresses such as a container bridge's, and dialling one leads back here.
        let leads_here =
            |address: &SocketAddr| address.ip().is_loopback() || self.all.contains(&address.ip());
        let mut ranked: Vec<_> = addresses.collect();
        if is_same_host && ranked.iter().any(|address| address.ip().is_loopback()) {
            ranked.retain(|address| address.ip().is_loopback());
        } else if !is_same_host {
            ranked.retain(|address| !address.ip().is_loopback());
        }
        let is_near = |ip: IpAddr| self.selected.iter().any(|subnet| subnet.contains(&ip));
        ranked.sort_by_key(|address| (leads_here(address), !is_near(address.ip())));
        ranked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(selection: Selection) -> Result<Interfaces> {
        let all = [
            ("lo", "127.0.0.1/8"),
            ("docker0", "172.17.0.1/16"),
            ("eth0", "10.1.0.5/24"),
            ("eth0", "fd00::5/64"),
        ];
        let interface = |(name, address): (&str, &str)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
        };
        Interfaces::select(&all.map(interface), &selection)
    }

    fn listed(selection: fn(Filter) -> Selection, list: &str) -> String {
        let host = host(selection(list.parse().unwrap()));
        host.map_or_else(
            |error| error.to_string(),
            |host| format!("{:?}", host.addresses().collect::<Vec<_>>()),
        )
    }

    #[test]
    fn filters_take_names_and_subnets() {
        assert_eq!(listed(Selection::Only, "eth0"), "[10.1.0.5, fd00::5]");
        assert_eq!(listed(Selection::Only, "fd00::/8, lo"), "[127.0.0.1, fd00::5]");
        assert_eq!(listed(Selection::Except, "127.0.0.1/8,docker0"), "[10.1.0.5, fd00::5]");
        assert!(listed(Selection::Only, "ib0").contains("docker0 172.17.0.1/16"));
        assert!("10.1.0.0/99".parse::<Filter>().is_err());
    }

    #[test]
    fn a_shared_subnet_comes_first_and_an_own_address_last() {
        let theirs = ["127.0.0.1:1", "172.17.0.1:1", "10.9.0.6:1", "10.1.0.6:1"]
            .map(|text| text.parse().unwrap());
        let host = host(Selection::Except(Filter::default())).unwrap();
        assert_eq!(host.rank(theirs.into_iter(), false), [theirs[3], theirs[2], theirs[1]]);
        assert_eq!(host.rank(theirs.into_iter(), true), [theirs[0]]);
    }
}
