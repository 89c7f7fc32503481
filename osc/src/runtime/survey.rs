//! Which transports the ranks of a communicator use among themselves, found without visiting each pair.

use ferry_transport::api::{Fabrics, Transports};
use std::collections::BTreeMap;

/// `groups` gives each rank a number that it shares with those that it reaches by shared memory.
/// Fails with two ranks that cannot reach each other.
pub fn transports_in_use(
    groups: &[usize],
    fabrics: &[Fabrics],
) -> Result<Transports, (usize, usize)> {
    // There are only a few kinds of rank. Two ranks of different groups stand for all of a kind.
    let mut kinds = BTreeMap::<Fabrics, Vec<usize>>::new();
    for (rank, &kind) in fabrics.iter().enumerate() {
        let ranks = kinds.entry(kind).or_default();
        if ranks.len() < 2 && ranks.iter().all(|&other| groups[other] != groups[rank]) {
            ranks.push(rank);
        }
    }
    let mut transports = Transports::default();
    let mut sorted = groups.to_vec();
    sorted.sort_unstable();
    if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
        transports = Transports::LOCAL;
    }
    let ranks = kinds.values().flatten();
    for (&a, &b) in ranks.clone().flat_map(|a| ranks.clone().map(move |b| (a, b))) {
        if a < b && groups[a] != groups[b] {
            transports = transports.with(fabrics[a].shared_with(fabrics[b]).next().ok_or((a, b))?);
        }
    }
    Ok(transports)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferry_transport::api::Transport;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_finds_what_a_visit_to_each_pair_would(
            ranks in prop::collection::vec((0..3_usize, prop::bool::weighted(0.8), 0..3_u8), 2..7)
        ) {
            let [_, first, .., second] = Transport::ALL;
            let (groups, fabrics): (Vec<_>, Vec<_>) = ranks
                .iter()
                .map(|&(group, tcp, kind)| (group, Fabrics::default().with(first, kind).with(second, tcp.into())))
                .unzip();
            let between = |a: usize, b: usize| match (ranks[a], ranks[b]) {
                _ if groups[a] == groups[b] => Some(Transport::Shm),
                ((.., kind @ 1..), (.., other)) if kind == other => Some(first),
                ((_, tcp, _), (_, other, _)) => (tcp && other).then_some(second),
            };
            let mut pairs = (0..ranks.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
            let expected = pairs.try_fold(Transports::default(), |all, (a, b)| Some(all.with(between(a, b)?)));
            match transports_in_use(&groups, &fabrics) {
                Ok(found) => prop_assert_eq!(Some(found), expected),
                Err((a, b)) => prop_assert_eq!(between(a, b), None),
            }
        }
    }
}
