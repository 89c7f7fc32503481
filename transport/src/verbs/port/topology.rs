//! Which ports suit this process best.

use rustix::thread::{CpuSet, sched_getaffinity};
use std::cmp::Reverse;
use std::path::Path;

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

/// Where the process runs.
pub struct Locality {
    /// For each NUMA node, its number and the sum of the distances of the process's CPUs from it.
    distances: Vec<(usize, usize)>,
    /// Counts the processes of the host.
    pub local_rank: usize,
    /// Counts those that run in the same place.
    turn: usize,
}

impl Locality {
    pub fn of_this_process() -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let local_rank = number("OMPI_COMM_WORLD_LOCAL_RANK").or_else(|| number("SLURM_LOCALID"));
        Self::read(
            Path::new("/sys/devices/system/node"),
            |cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu),
            local_rank.unwrap_or(std::process::id() as usize),
        )
    }

    fn read(folder: &Path, is_own_cpu: impl Fn(usize) -> bool, local_rank: usize) -> Self {
        let text = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap_or_default();
        let nodes = Vec::from_iter(members(&text("online")));
        let (mut sums, mut with_cpus, mut with_own) = (vec![0; nodes.len()], 0, 0);
        for node in &nodes {
            let cpus = Vec::from_iter(members(&text(&format!("node{node}/cpulist"))));
            let own = cpus.iter().filter(|&&cpu| is_own_cpu(cpu)).count();
            let distances = text(&format!("node{node}/distance"));
            for (sum, distance) in sums.iter_mut().zip(distances.split_whitespace()) {
                *sum += own * distance.parse().unwrap_or(0);
            }
            with_cpus += usize::from(!cpus.is_empty());
            with_own += usize::from(own > 0);
        }
        // Launchers deal ranks to the nodes in turn, which would give one node only even numbers.
        let turn = local_rank * with_own.max(1) / with_cpus.max(1);
        Self { distances: nodes.into_iter().zip(sums).collect(), local_rank, turn }
    }

    fn distance(&self, port: &PortRating) -> usize {
        let known = self.distances.iter().find(|&&(node, _)| Some(node) == port.numa_node);
        known.map_or(usize::MAX, |&(_, distance)| distance)
    }

    /// Puts the best first. What all ranks must agree on to reach each other comes before nearness,
    /// and so does speed: a slow port beside a fast one is usually for management.
    pub fn sort<T>(&self, ports: &mut [T], describe: impl Fn(&T) -> PortRating) {
        let fastest = ports.iter().map(&describe).min_by_key(|it| Reverse((it.fabric, it.rate)));
        let Some(fastest) = fastest else { return };
        let rank = |port: &T| {
            let port = describe(port);
            let (is_apart, is_slow) = (port.subnet != fastest.subnet, 2 * port.rate < fastest.rate);
            (Reverse(port.fabric), is_apart, is_slow, self.distance(&port), Reverse(port.rate))
        };
        ports.sort_by_key(rank);
        for equals in ports.chunk_by_mut(|a, b| rank(a) == rank(b)) {
            equals.rotate_left(self.turn % equals.len());
        }
    }
}

/// Of one of the kernel's lists, such as `0-3,8`.
fn members(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ops::Range;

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
        place.sort(&mut order, |&index| ports[index]);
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
        place.sort(&mut ports, |_| on(0));
        assert_eq!(ports, [1, 0]);
    }
}
