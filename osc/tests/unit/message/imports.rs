//! What an origin imports of its target's regions, and for how long.

use crate::memory::layout::Run;
use crate::message::Command;
use crate::path::Path;
use crate::simulation::{World, mpi};
use std::rc::Rc;
use std::sync::Arc;

/// Rank 1 has nothing attached.
fn empty(path: Path) -> (Rc<World>, usize) {
    let world = World::on(path, true);
    let base = world.ranks[1].base;
    detach(&world, base);
    (world, base)
}

fn attach(world: &World, start: usize, bytes: usize, is_exported: bool) {
    // SAFETY: the tests access only the rank's memory.
    unsafe { world.ranks[1].peers.window.attach(start, bytes, is_exported) }.unwrap();
}

fn detach(world: &World, start: usize) {
    world.ranks[1].peers.window.detach(start).unwrap();
}

fn imports(world: &World) -> usize {
    world.link(0, 1).traffic.lock().imports
}

fn mappings(world: &World) -> usize {
    Arc::strong_count(&world.link(0, 1).traffic.lock().mappings)
}

#[test]
fn a_published_region_is_imported_once_and_used_until_its_detach() {
    let (world, base) = empty(Path::Mapped);
    attach(&world, base, 8, true);
    attach(&world, base + 8, 8, true);
    let put_both = || assert_eq!([0, 1].map(|it| world.put_word(it).unwrap()), [Path::Mapped; 2]);
    put_both();
    let before = imports(&world);
    put_both();
    assert_eq!((imports(&world), world.calls(), &world.words(1)[..3]), (before, 0, &[1, 1, 0][..]));
    detach(&world, base + 8);
    assert!(world.put_word(1).and_then(|_| world.flush()).is_err());
}

#[test]
fn an_access_is_mapped_only_if_all_its_blocks_are() {
    let (world, base) = empty(Path::Mapped);
    for (word, is_exported) in [(0, true), (1, true), (3, true), (4, false)] {
        attach(&world, base + 8 * word, 8, is_exported);
    }
    let words = |first: usize, count, stride: isize| {
        let run = Run { start: base + 8 * first, length: 8, count, stride: 8 * stride };
        (world.put(&[run]).unwrap(), world.flush().unwrap()).0
    };
    assert_eq!([words(0, 2, 1), words(1, 2, 2)], [Path::Mapped; 2]);
    assert_ne!(words(3, 2, 1), Path::Mapped);
    assert_eq!(world.words(1)[..6], [1, 1, 0, 1, 1, 0]);
    let finds = |bytes: std::ops::Range<usize>| world.origin().finds_attached(mpi(), &bytes);
    assert!(finds(base + 24..base + 40) && !finds(base + 8..base + 32));
}

#[test]
fn the_mappings_of_detached_regions_go_and_those_of_attached_ones_stay() {
    const KEPT: usize = 20;
    // A long region stands for so much address space that it is swept at once.
    for (bytes, most_stale) in [(8, KEPT + 2), (8 << 20, 1)] {
        let (world, base) = empty(Path::Mapped);
        let use_kept = || (0..KEPT).all(|word| world.put_word(word).unwrap() == Path::Mapped);
        (0..KEPT).for_each(|word| attach(&world, base + 8 * word, 8, true));
        assert!(use_kept());
        let (held, mut most) = (mappings(&world), 0);
        for word in KEPT..400 {
            attach(&world, base + 8 * word, bytes, true);
            assert_eq!(world.put_word(word).unwrap(), Path::Mapped);
            detach(&world, base + 8 * word);
            most = most.max(mappings(&world) - held);
        }
        assert!((most_stale / 2..=most_stale).contains(&most), "{most} mappings of {bytes} bytes");
        let before = imports(&world);
        assert!(use_kept() && imports(&world) == before);
    }
}

/// As another thread, hears of a revocation while the first waits for its key.
fn revoke_meanwhile(world: &World) {
    if world.calls() == 0 {
        return world.after_steps(1, revoke_meanwhile);
    }
    let (owner, base) = (world.ranks[1].peers.origin(0), world.ranks[1].base);
    owner.send_now(mpi(), Command::RevokeKey(base));
    owner.ask::<()>(mpi(), Command::Ping).unwrap();
    world.origin().find_granted(mpi(), base + 8).unwrap();
}

#[test]
fn a_key_that_may_have_been_revoked_on_its_way_is_not_kept() {
    let (world, base) = empty(Path::Rma);
    attach(&world, base, 8, true);
    attach(&world, base + 8, 8, true);
    world.after_steps(0, revoke_meanwhile);
    let asks = |offset| {
        let before = world.calls();
        assert!(world.origin().find_granted(mpi(), offset).unwrap().locate(offset).is_some());
        world.calls() > before
    };
    assert_eq!([base, base + 8, base, base].map(asks), [true, false, true, false]);
}

#[test]
fn a_key_that_is_wanted_while_connecting_is_there_after_a_flush() {
    let (world, base) = empty(Path::Rma);
    (0..3).for_each(|byte| attach(&world, base + byte, 1, true));
    let put = || world.put(&[Run::contiguous(base + 1, 1)]).unwrap();
    world.link(0, 1).traffic.lock().is_connecting = true;
    assert_eq!(put(), Path::Messages);
    world.flush().unwrap();
    assert!(world.ranks[1].domain.live_keys() == 1 && world.origin().rma.get().is_none());
    world.link(0, 1).traffic.lock().is_connecting = false;
    world.flush().unwrap();
    let before = world.calls();
    assert_eq!((put(), world.calls(), world.ranks[1].domain.live_keys()), (Path::Rma, before, 1));
}
