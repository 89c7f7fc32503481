//! Which ports suit this process best.

use crate::locality::Locality;
use std::cmp::Reverse;

/// Ports on different kinds cannot reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkLayer {
    Roce = 1,
    InfiniBand = 2,
}

#[derive(Clone, Copy)]
pub struct PortRating {
    pub fabric: LinkLayer,
    /// An InfiniBand subnet's prefix and manager. RoCE is routed, so there it is zeros.
    pub subnet: (u64, u16),
    /// Only for comparing.
    pub rate: u32,
    pub numa_node: Option<usize>,
}

/// Puts the best first. What all ranks must agree on to reach each other comes before nearness,
/// and so does speed: a slow port beside a fast one is usually for management.
pub fn sort<T>(place: &Locality, ports: &mut [T], describe: impl Fn(&T) -> PortRating) {
    let fastest = ports.iter().map(&describe).min_by_key(|it| Reverse((it.fabric, it.rate)));
    let Some(fastest) = fastest else { return };
    let rank = |port: &T| {
        let port = describe(port);
        let (is_apart, is_slow) = (port.subnet != fastest.subnet, 2 * port.rate < fastest.rate);
        (
            Reverse(port.fabric),
            is_apart,
            is_slow,
            place.distance(port.numa_node),
            Reverse(port.rate),
        )
    };
    place.sort_by_key(ports, rank);
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ops::Range;
    use std::path::Path;

    /// Two sockets of two nodes with four CPUs each, and a node of memory alone.
    fn order(ports: &[PortRating], cpus: Range<usize>, local_rank: usize) -> Vec<usize> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("online"), "0-3,8\n").unwrap();
        for (node, cpus, distances) in [
            (0, "0-1,2,3", "10 12 32 32 80"),
            (1, "4-7", "12 10 32 32 80"),
            (2, "8-11", "32 32 10 12 80"),
            (3, "12-15", "32 32 12 10 80"),
            (8, "", "80 80 80 80 10"),
        ] {
            let node = folder.path().join(format!("node{node}"));
            std::fs::create_dir(&node).unwrap();
            std::fs::write(node.join("cpulist"), format!("{cpus}\n")).unwrap();
            std::fs::write(node.join("distance"), format!("{distances}\n")).unwrap();
        }
        let mut order = Vec::from_iter(0..ports.len());
        let place = Locality::read(folder.path(), |cpu| cpus.contains(&cpu), local_rank);
        sort(&place, &mut order, |&index| ports[index]);
        order
    }

    fn on(node: usize) -> PortRating {
        PortRating {
            fabric: LinkLayer::InfiniBand,
            subnet: (1, 1),
            rate: 200,
            numa_node: Some(node),
        }
    }

    #[test]
    fn the_nearest_port_comes_first_and_the_others_follow_by_distance() {
        let ports = [on(0), on(2), on(3), PortRating { numa_node: None, ..on(0) }];
        assert_eq!(order(&ports, 5..6, 0), [0, 1, 2, 3]);
        assert_eq!(order(&ports, 8..12, 0), [1, 2, 0, 3]);
        assert_eq!(order(&ports, 11..16, 0), [2, 1, 0, 3]);
    }

    #[test]
    fn ranks_spread_over_equal_ports_however_they_are_bound() {
        let ports = [on(0), on(0), on(2), on(2)];
        let unbound = (0..4).map(|rank| order(&ports, 0..16, rank)[0]);
        assert_eq!(Vec::from_iter(unbound), [0, 1, 2, 3]);
        let dealt_to_nodes = [0, 4, 8, 12].map(|rank| order(&ports, 0..4, rank)[0]);
        assert_eq!(dealt_to_nodes, [0, 1, 0, 1]);
        let dealt_to_sockets = [1, 3, 5, 7].map(|rank| order(&ports, 8..16, rank)[0]);
        assert_eq!(dealt_to_sockets, [2, 3, 2, 3]);
    }

    #[test]
    fn nearness_never_wins_a_slow_port_or_another_network() {
        let roce = PortRating { fabric: LinkLayer::Roce, subnet: (0, 0), rate: 400, ..on(0) };
        let (slow, apart) =
            (PortRating { rate: 25, ..on(0) }, PortRating { subnet: (1, 2), ..on(0) });
        assert_eq!(order(&[on(3), roce, apart, slow], 0..1, 0), [0, 3, 2, 1]);
        assert_eq!(order(&[on(3), PortRating { rate: 100, ..on(0) }], 0..1, 0), [1, 0]);
    }

    #[test]
    fn a_host_without_numa_spreads_its_ranks_too() {
        let place = Locality::read(Path::new("/nonexistent"), |_| true, 3);
        let mut ports = [0, 1];
        sort(&place, &mut ports, |_| on(0));
        assert_eq!(ports, [1, 0]);
    }
}
