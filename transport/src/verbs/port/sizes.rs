//! How large the queues and buffers are, within the device's limits and the locked-memory limit.

use crate::verbs::library::abi::ibv_device_attr;

/// mlx5 gives each request 448 bytes, so that these and no more fit 32 KiB.
const DEPTH: usize = 72;
pub const SLOT_BYTES: usize = 8 << 10;
pub const PAGE_BYTES: usize = 64 << 10;

/// With any number of peers, this many can send at once without finding the receiver not ready.
const BUSY_SENDERS: usize = 64;
/// A peer's slots beyond its window, for the empty sends that return credits.
const CONTROL_SLOTS: usize = 2;
const SHARED_SLOTS: usize = 512;
const OWN_SLOTS: usize = 8;
const LONGEST_WINDOW: usize = 30;
const PAGES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// The requests that a queue pair is to hold.
    pub depth: usize,
    /// The receive slots of a shared queue. Zero if the device has none.
    pub shared_slots: usize,
    /// Those of each queue pair otherwise.
    pub own_slots: usize,
    /// Bounce pages.
    pub pages: usize,
    pub longest_message: usize,
}

impl Sizes {
    pub fn new(device: &ibv_device_attr, longest_message: u32, lockable: Option<usize>) -> Self {
        let limit = |value: i32| value.max(0) as usize;
        // Sends and receives each get half of the largest completion queue.
        let (completions, lockable) = (limit(device.max_cqe) / 2, lockable.unwrap_or(usize::MAX));
        let requests = limit(device.max_qp_wr).min(completions).max(1);
        let shared = if device.max_srq > 0 { limit(device.max_srq_wr).min(completions) } else { 0 };
        Self {
            depth: DEPTH.min(requests),
            shared_slots: (lockable / 4 / SLOT_BYTES).clamp(16, SHARED_SLOTS).min(shared),
            own_slots: OWN_SLOTS.min(requests),
            pages: (lockable / 16 / PAGE_BYTES).clamp(1, PAGES),
            longest_message: longest_message as usize,
        }
    }
}

/// How many sends with data each of `connections` may have under way towards `slots`. It changes
/// only when their number doubles, since every peer has to be told.
pub fn window(slots: usize, connections: usize) -> u32 {
    let share = slots / connections.next_power_of_two().min(BUSY_SENDERS);
    share.saturating_sub(CONTROL_SLOTS).clamp(1, LONGEST_WINDOW) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::port::zeroed;

    fn device(most: i32) -> ibv_device_attr {
        ibv_device_attr { max_qp_wr: most, max_cqe: most, max_srq: 1, max_srq_wr: most, ..zeroed() }
    }

    #[test]
    fn the_busy_senders_of_any_job_fit_the_slots() {
        for slots in [256, 512] {
            for connections in 1..5000 {
                let each = window(slots, connections) as usize + CONTROL_SLOTS;
                assert!(each * connections.min(BUSY_SENDERS) <= slots, "{slots} {connections}");
            }
        }
        assert_eq!([1, 16, 17, 33, 5000].map(|it| window(512, it)), [30, 30, 14, 6, 6]);
        assert_eq!(window(1, 1), 1);
    }

    #[test]
    fn sizes_follow_the_device_and_the_locked_memory_limit() {
        let sizes = |device, lockable| {
            let Sizes { depth, shared_slots, own_slots, pages, .. } =
                Sizes::new(&device, 1, lockable);
            [depth, shared_slots, own_slots, pages]
        };
        assert_eq!(sizes(device(32_768), None), [72, 512, 8, 32]);
        assert_eq!(sizes(device(32_768), Some(8 << 20)), [72, 256, 8, 8]);
        assert_eq!(sizes(ibv_device_attr { max_srq: 0, ..device(32_768) }, None), [72, 0, 8, 32]);
        assert_eq!(sizes(device(2), Some(0)), [1, 1, 1, 1]);
    }
}
