//! Which transports the ranks of a communicator use among themselves, found without visiting each pair.

use crate::settings::{Transport, Transports};
use ferry_transport::net::{Carrier, Offer};
use std::collections::BTreeMap;

/// `islands` gives each rank a number that it shares with those that it reaches by shared memory.
/// Fails with two ranks that cannot reach each other.
pub fn transports_in_use(
    islands: &[usize],
    offers: &[Offer],
) -> Result<Transports, (usize, usize)> {
    // There are only a few kinds of offer. Two ranks of different islands stand for all of a kind.
    let mut kinds = BTreeMap::<Offer, Vec<usize>>::new();
    for (rank, &offer) in offers.iter().enumerate() {
        let ranks = kinds.entry(offer).or_default();
        if ranks.len() < 2 && ranks.iter().all(|&other| islands[other] != islands[rank]) {
            ranks.push(rank);
        }
    }
    let mut transports = Transports::default();
    let mut sorted = islands.to_vec();
    sorted.sort_unstable();
    if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
        transports = transports.with(Transport::Shm);
    }
    let ranks = kinds.values().flatten();
    for (&a, &b) in ranks.clone().flat_map(|a| ranks.clone().map(move |b| (a, b))) {
        if a < b && islands[a] != islands[b] {
            transports = transports.with(match offers[a].carrier(offers[b]).ok_or((a, b))? {
                Carrier::Verbs => Transport::Verbs,
                Carrier::Tcp => Transport::Tcp,
            });
        }
    }
    Ok(transports)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferry_transport::verbs::Fabric;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_finds_what_a_visit_to_each_pair_would(
            ranks in prop::collection::vec((0..3_usize, prop::bool::weighted(0.8), 0..3_usize), 2..7)
        ) {
            let fabrics = [None, Some(Fabric::Roce), Some(Fabric::InfiniBand)];
            let (islands, offers): (Vec<_>, Vec<_>) = ranks
                .iter()
                .map(|&(island, tcp, fabric)| (island, Offer::new(tcp, fabrics[fabric], false)))
                .unzip();
            let between = |a: usize, b: usize| match offers[a].carrier(offers[b]) {
                _ if islands[a] == islands[b] => Some(Transport::Shm),
                carrier => carrier.map(|by| if by == Carrier::Tcp { Transport::Tcp } else { Transport::Verbs }),
            };
            let mut pairs = (0..ranks.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
            let expected = pairs.try_fold(Transports::default(), |all, (a, b)| Some(all.with(between(a, b)?)));
            match transports_in_use(&islands, &offers) {
                Ok(found) => prop_assert_eq!(Some(found), expected),
                Err((a, b)) => prop_assert_eq!(between(a, b), None),
            }
        }
    }
}
