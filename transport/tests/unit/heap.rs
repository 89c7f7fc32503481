use super::*;
use proptest::prelude::*;

const MIB: usize = 1 << 20;

fn data(heap: &Arc<Heap>, bytes: usize) -> Block {
    heap.allocate(bytes, 1, Purpose::Data, Fit::Roomy).unwrap()
}

fn bytes_of(block: &mut Block) -> &mut [u8] {
    // SAFETY: the block is live, and borrowed for as long as the result.
    unsafe { std::slice::from_raw_parts_mut(block.address() as *mut u8, block.range.len()) }
}

fn mapped(heap: &Heap) -> usize {
    heap.state.lock().arenas.values().map(|arena| arena.range().len()).sum()
}

fn resident_pages(block: &Block) -> usize {
    let mut pages = vec![0; block.range.len() / page_size()];
    // SAFETY: the vector has a byte for each page of the block.
    let code =
        unsafe { libc::mincore(block.address() as _, block.range.len(), pages.as_mut_ptr()) };
    assert_eq!(code, 0);
    pages.iter().filter(|&&page| page & 1 != 0).count()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]
    #[test]
    fn blocks_start_as_zeros_and_keep_their_bytes(
        steps in prop::collection::vec((0..22_u32, 0..100_usize, 0..4_u8, any::<bool>()), 1..60)
    ) {
        let (heap, mut live) = (Arc::<Heap>::default(), Vec::<(Block, u8)>::new());
        for (mark, (shift, extra, kind, frees)) in (1..).zip(steps) {
            let purpose = [Purpose::Control, Purpose::Data, Purpose::PrivateData][usize::from(kind % 3)];
            let fit = if kind == 3 { Fit::Exact } else { Fit::Roomy };
            let mut block = heap.allocate((1 << shift) + extra, 1 << (extra % 15), purpose, fit).unwrap();
            prop_assert_eq!(block.address() % (1 << (extra % 15)), 0);
            prop_assert!(bytes_of(&mut block).iter().all(|&byte| byte == 0));
            bytes_of(&mut block).fill(mark);
            live.push((block, mark));
            if frees {
                let (mut block, mark) = live.swap_remove(extra % live.len());
                prop_assert!(bytes_of(&mut block).iter().all(|&byte| byte == mark));
            }
        }
        drop(live);
        heap.drop_reserve();
        prop_assert_eq!((heap.live_bytes(), mapped(&heap), heap.state.lock().segments.len()), (0, 0, 0));
    }
}

#[test]
fn a_reused_large_block_has_no_page_even_if_it_was_locked() {
    let heap = Arc::default();
    let mut first = data(&heap, SMALL + 1);
    let address = first.address();
    bytes_of(&mut first).fill(9);
    // SAFETY: the page is mapped.
    assert_eq!(unsafe { libc::mlock(address as _, 1) }, 0);
    drop(first);
    let second = data(&heap, SMALL + 1);
    assert_eq!((second.address(), resident_pages(&second)), (address, 0));
}

#[test]
fn ten_thousand_blocks_need_few_segments_and_mappings() {
    let heap = Arc::default();
    let blocks: Vec<_> = (0..10_000).map(|_| data(&heap, MIB)).collect();
    assert!(mapped(&heap) < heap.live_bytes() / 10 * 11);
    let state = heap.state.lock();
    assert!(state.segments.len() <= 7 && state.arenas.len() <= 160, "{}", state.arenas.len());
    drop((state, blocks));
    assert!(mapped(&heap) <= heap.reserve.share());
}

#[test]
fn a_small_block_keeps_no_large_one_mapped() {
    let heap = Arc::default();
    let kept: Vec<_> =
        (0..20).map(|n| (data(&heap, (100 + n) * MIB), data(&heap, 20 << 10)).1).collect();
    assert_eq!(mapped(&heap), LEAST_ARENA);
    drop(kept);
}

#[test]
fn an_oversized_block_leaves_the_reserve_alone() {
    let heap = Arc::default();
    let arena = data(&heap, 16 * MIB).location().arena;
    drop(data(&heap, 100 * MIB));
    assert_eq!(data(&heap, 9 * MIB).location().arena, arena);
}

#[test]
fn only_shared_addresses_have_a_location() {
    let heap = Arc::default();
    let block = data(&heap, 3 * MIB);
    let start = block.address();
    let (first, inner) = (block.location(), Location::of(start + MIB..start + 2 * MIB));
    assert_eq!((inner.arena, inner.offset), (first.arena, first.offset + MIB));
    assert!(inner.is_shared() && !Location::of(start..start + 64 * MIB).is_shared());
    let private = heap.allocate(3 * MIB, 1, Purpose::PrivateData, Fit::Roomy).unwrap();
    assert!(!private.location().is_shared());
    assert!(!Location::of(&raw const block as usize..&raw const block as usize + 1).is_shared());
}

#[test]
fn alignment_beyond_a_page_is_kept() {
    for (bytes, purpose) in [(1, Purpose::Data), (PRIVATE_FROM, Purpose::PrivateData)] {
        let block = Arc::<Heap>::default().allocate(bytes, 1 << 26, purpose, Fit::Roomy).unwrap();
        assert_eq!(block.address() % (1 << 26), 0);
    }
}

#[test]
fn an_impossible_size_is_an_error_and_the_heap_goes_on() {
    let heap = Arc::<Heap>::default();
    for bytes in [1 << 60, usize::MAX] {
        let refusal = heap.allocate(bytes, 1, Purpose::Data, Fit::Roomy);
        assert!(matches!(refusal, Err(Error::NoSharedMemory { .. })));
    }
    assert!(heap.allocate(64, 1, Purpose::Data, Fit::Roomy).is_ok());
}
