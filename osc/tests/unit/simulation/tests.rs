use super::model::{SHARE, Stream, reduction};
use super::*;
use crate::memory::{Action, Op};
use crate::shared::Held;
use crate::sync::gating::{self, Locks};
use ferry_ffi::LockKind::{Exclusive, Shared};
use ferry_ffi::{Class, FlushScope, ReduceOp};
use std::sync::atomic::Ordering::Relaxed;

/// Every kind of set-up, with a few seeds or as many as `FERRY_SEEDS` says.
fn setups(quick: u64) -> impl Iterator<Item = Setup> {
    let seeds = std::env::var("FERRY_SEEDS").map_or(quick, |count| count.parse().unwrap());
    let rma = [Order::None, Order::Operations, Order::Messages]
        .map(|order| [false, true].map(|nic| (Path::Rma, order, nic)));
    let others = [Path::Messages, Path::Copy, Path::Mapped].map(|path| (path, Order::None, false));
    others.into_iter().chain(rma.into_iter().flatten()).flat_map(move |(path, order, uses_nic)| {
        (0..seeds).map(move |seed| Setup { seed, path, order, uses_nic, is_dynamic: seed % 2 == 1 })
    })
}

fn all_streams() -> Vec<Stream> {
    (0..RANKS * RANKS).map(|pair| Stream::new(pair / RANKS, pair % RANKS)).collect()
}

#[test]
fn fuzzed_operations_take_effect_in_order_on_every_path() {
    let (mut paths, mut counts) = (Vec::new(), [0; 4]);
    for setup in setups(12) {
        let (world, mut streams) = (World::new(setup), all_streams());
        for _ in 0..400 {
            let stream = &mut streams[world.below(RANKS + 1)];
            for _ in 0..world.below(4) {
                let path = std::mem::discriminant(&stream.issue_random(&world).unwrap());
                paths.extend((!paths.contains(&path)).then_some(path));
            }
            match world.below(10) {
                0 => stream.flush(&world, FlushScope::Origin),
                1 => stream.flush(&world, FlushScope::Target),
                2 => stream.track(&world),
                3 => (0..world.below(20)).for_each(|_| world.step()),
                _ => {}
            }
        }
        for (rank, streams) in world.ranks.iter().zip(streams.chunks_mut(RANKS)) {
            rank.peers.flush_all(mpi(), FlushScope::Target).unwrap();
            streams.iter_mut().for_each(|stream| stream.check(&world, FlushScope::Target));
        }
        for link in world.ranks.iter().flat_map(|it| it.provider.links.lock().clone().into_values())
        {
            let (traffic, overtakings) =
                (link.traffic.lock(), link.queue.as_ref().map_or(0, |it| it.state().overtakings));
            let new =
                [traffic.refusals, traffic.single_copies, traffic.bytes_in_place, overtakings];
            counts.iter_mut().zip(new).for_each(|(count, new)| *count += new);
        }
    }
    assert!(paths.len() == 5 && !counts.contains(&0), "too narrow a test: {paths:?}, {counts:?}");
}

#[test]
fn progress_alone_finishes_what_nobody_flushes_and_empties_the_backlog() {
    for setup in setups(4) {
        let (world, mut stream) = (World::new(setup), Stream::new(0, 1));
        (0..20).for_each(|_| _ = stream.issue_random(&world).unwrap());
        stream.track(&world);
        stream.issue_random(&world).unwrap();
        while !world.ranks[0].peers.dispatcher.backlog.is_empty() {
            world.step();
        }
        stream.check(&world, FlushScope::Target);
    }
}

#[test]
fn short_puts_share_a_message_or_need_none() {
    for setup in setups(1).filter(|setup| !setup.is_one_host()) {
        let (world, word) = (World::new(setup), 7_u64);
        let put = |at: usize| {
            // SAFETY: the word is in range, and its operand outlives the flush.
            unsafe {
                world.issue(0, 1, &Op::dense(Action::Put, 8 * at, 8, &raw const word as usize, 0))
            }
            .unwrap()
        };
        put(0);
        world.ranks[0].peers[1].flush(mpi(), FlushScope::Target).unwrap();
        let before = world.link(0, 1).traffic.lock().calls;
        assert!((0..16).all(|at| put(at) == setup.path));
        world.ranks[0].peers[1].flush(mpi(), FlushScope::Target).unwrap();
        assert_eq!(world.words(1)[..17], [&[7; 16][..], &[0]].concat());
        let batches = 16_usize.div_ceil(world.link(0, 1).sizes().batch_entries);
        assert_eq!(
            world.link(0, 1).traffic.lock().calls - before,
            if setup.path == Path::Messages { batches } else { 0 }
        );
    }
}

#[test]
fn fetch_and_add_from_every_rank_gives_each_number_once() {
    for setup in setups(4) {
        let (world, one, mut fetched) = (World::new(setup), 1_u64, [u64::MAX; 90]);
        let add = Action::accumulate(reduction(ReduceOp::Sum), true);
        for result in &mut fetched {
            let op = Op::dense(
                add,
                world.ranks[0].first,
                8,
                &raw const one as usize,
                &raw mut *result as usize,
            );
            // SAFETY: the word is in range, and the buffers outlive the flushes.
            unsafe { world.issue(world.below(RANKS), 0, &op) }.unwrap();
            world.step();
        }
        world
            .ranks
            .iter()
            .for_each(|rank| rank.peers.flush_all(mpi(), FlushScope::Origin).unwrap());
        fetched.sort_unstable();
        assert!(fetched.into_iter().eq(0..90), "{setup:?}");
    }
}

#[test]
fn an_access_past_the_attached_memory_is_refused_whole_and_the_next_works() {
    for setup in setups(4).filter(|setup| setup.is_dynamic) {
        let (world, operand) = (World::new(setup), vec![9_u64; SHARE]);
        let sum = Action::accumulate(reduction(ReduceOp::Sum), false);
        for (action, words, to) in [
            (Action::Put, 2, 1),
            (Action::Put, SHARE, 1),
            (sum, 3000, 1),
            (Action::Put, 2, 0),
            (sum, 2, 0),
        ] {
            let start = world.ranks[to].first + 8 * (WORDS + 1 - words);
            // SAFETY: the operand outlives the flush, and the target checks the range.
            let issued = unsafe {
                world.issue(0, to, &Op::dense(action, start, 8 * words, operand.as_ptr() as _, 0))
            };
            let error = issued
                .and_then(|_| world.ranks[0].peers[to].flush(mpi(), FlushScope::Target))
                .unwrap_err();
            assert!(
                error.class() == Class::RmaRange && error.to_string().contains(&start.to_string()),
                "{error}"
            );
            assert!(world.words(to).iter().all(|&word| word == 0), "{setup:?}");
        }
        let mut stream = Stream::new(0, 1);
        stream.issue_random(&world).unwrap();
        stream.flush(&world, FlushScope::Target);
    }
}

#[test]
fn keys_die_with_a_detach_and_are_asked_for_again() {
    for setup in setups(6).filter(|setup| setup.is_dynamic && setup.path == Path::Rma) {
        let (world, mut streams) = (World::new(setup), [0, 1, 2].map(|from| Stream::new(from, 1)));
        let Rank { peers, domain, base, .. } = &world.ranks[1];
        for _ in 0..4 {
            for turn in 0..60 {
                let stream = &mut streams[turn % RANKS];
                stream.issue_random(&world).unwrap();
                stream.flush(&world, FlushScope::Target);
            }
            assert_eq!(domain.live_keys(), 1 + usize::from(setup.uses_nic));
            peers.revoke_keys(mpi(), &peers.window.detach(*base).unwrap(), true);
            assert_eq!(domain.live_keys(), usize::from(setup.uses_nic));
            // SAFETY: the memory outlives the window.
            unsafe { peers.window.attach(*base, 8 * WORDS, true) }.unwrap();
        }
    }
}

#[test]
fn a_lost_target_fails_every_flush_until_the_epoch_ends_and_touches_no_buffer_after_the_first() {
    let mut failures = 0;
    for setup in setups(20).filter(|setup| !setup.is_one_host()) {
        let (world, mut stream) = (World::new(setup), Stream::new(0, 1));
        let (peer, link) = (&world.ranks[0].peers[1], world.link(0, 1));
        world.after_steps(world.below(60), move |_| link.fail());
        let issue = |_| stream.issue_random(&world).map(|_| stream.track(&world));
        let outcome = (0..30).try_for_each(issue).and(peer.flush(mpi(), FlushScope::Target));
        let Err(error) = outcome else { continue };
        assert_eq!(error.to_string(), "rank 1 is lost: the test has cut its link");
        let results = || Vec::from_iter(stream.buffers.iter().map(|it| it.result.clone()));
        let before = results();
        (0..500).for_each(|_| world.step());
        assert!(results() == before && stream.open_requests.load(Relaxed) == 0, "{setup:?}");
        assert!(
            peer.flush(mpi(), FlushScope::Target).is_err() && peer.finish_epoch(mpi()).is_err()
        );
        peer.flush(mpi(), FlushScope::Target).unwrap();
        failures += 1;
    }
    assert!(failures > 50, "too narrow a test: {failures}");
}

#[test]
fn a_lock_on_any_path_waits_for_a_holder_that_conflicts_and_sees_its_operations() {
    for setup in setups(3) {
        for (first, second) in
            [(Exclusive, Exclusive), (Exclusive, Shared), (Shared, Exclusive), (Shared, Shared)]
        {
            let (world, mut stream) = (World::new(setup), Stream::new(1, 0));
            let (held, is_released) =
                (world.locks(1).acquire(0, first, |_| {}).unwrap(), Rc::new(Cell::new(false)));
            (0..5).for_each(|_| _ = stream.issue_random(&world).unwrap());
            let flag = is_released.clone();
            world.after_steps(300, move |world| {
                world.locks(1).release(0, held).unwrap();
                stream.check(world, FlushScope::Target);
                flag.set(true);
            });
            let waiter = world.locks(2 * world.below(2));
            let held = waiter.acquire(0, second, |_| {}).unwrap();
            assert_eq!(is_released.get(), (first, second) != (Shared, Shared), "{setup:?}");
            assert_eq!(held == Held::Exclusive, second == Exclusive);
            waiter.release(0, held).unwrap();
            while !is_released.get() {
                world.step();
            }
            assert_eq!(world.locks(2).acquire(0, Exclusive, |_| {}).unwrap(), Held::Exclusive);
        }
    }
}

#[test]
fn the_lock_of_a_lost_origin_goes_to_the_next() {
    let world = World::new(setups(1).next().unwrap());
    world.locks(1).acquire(0, Exclusive, |_| {}).unwrap();
    world.after_steps(100, |world| world.link(1, 0).fail());
    assert_eq!(world.locks(2).acquire(0, Exclusive, |_| {}).unwrap(), Held::Exclusive);
    assert!(world.steps.get() >= 100);
}

#[test]
fn an_exclusive_lock_waits_for_lock_all_on_another_host() {
    for setup in setups(2).filter(|setup| !setup.is_one_host()) {
        let (world, has_left) = (World::new(setup), Rc::new(Cell::new(false)));
        gating::lock_all(world.locks(2));
        let flag = has_left.clone();
        world.after_steps(200, move |world| {
            gating::unlock_all(world.locks(2));
            flag.set(true);
        });
        gating::lock_exclusive(world.locks(0), 1).unwrap();
        assert!(has_left.get(), "{setup:?}");
        assert!((0..RANKS).all(|rank| world.locks(rank).gate().state().admits(true)));
    }
}
