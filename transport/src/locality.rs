//! Which of a host's NICs are nearest to this process.

use rustix::thread::{CpuSet, sched_getaffinity};
use std::path::Path;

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

    pub fn read(folder: &Path, is_own_cpu: impl Fn(usize) -> bool, local_rank: usize) -> Self {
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

    /// From a device on that NUMA node. Only for comparing.
    pub fn distance(&self, numa_node: Option<usize>) -> usize {
        let known = self.distances.iter().find(|&&(node, _)| Some(node) == numa_node);
        known.map_or(usize::MAX, |&(_, distance)| distance)
    }

    /// Among devices with equal keys, the processes of one place take turns to come first.
    pub fn sort_by_key<T, K: Ord>(&self, devices: &mut [T], key: impl Fn(&T) -> K) {
        devices.sort_by_key(&key);
        for equals in devices.chunk_by_mut(|a, b| key(a) == key(b)) {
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
