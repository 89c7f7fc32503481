//! Which tests run over verbs and ofi. An emulated job takes 7 seconds or more, so CI runs a part.

use crate::site::{in_guest, verbs_hosts};

/// These run on the delayed link too. The rest would only wait longer.
const ALSO_DELAYED: &[&str] = &[
    "accumulate_ordering",
    "datatype_freed_in_flight",
    "flush_proves_visibility",
    "keys_die_with_their_memory",
    "nic_locks_exclude",
    "random_program_matches_model",
    "request_ops_noncontiguous",
];

/// These run over ofi in the guest. They and the tests of ofi itself are what CI runs on the test hosts.
const OVER_OFI: &[&str] = &[
    "a_killed_peer_is_an_error",
    "accumulate_ordering",
    "calls_fit_a_small_stack",
    "coarray_example",
    "dynamic_overlapping_regions",
    "finalize_with_live_window",
    "flush_proves_visibility",
    "lock_writer_not_starved",
    "progress_target_outside_mpi",
    "puts_keep_their_order",
    "random_program_matches_model",
    "request_ops_noncontiguous",
    "threads_create_free_windows",
];

const PART: &[&str] = &[
    "4.1::verbs::a_killed_peer_is_an_error",
    "4.1::verbs::a_killed_target_leaves_nothing",
    "4.1::verbs::a_lock_falls_back_to_host_memory",
    "4.1::verbs::a_peer_costs_the_same_in_a_larger_job",
    "4.1::verbs::a_peer_costs_the_same_in_a_small_job",
    "4.1::verbs::bad_ranges_write_nothing on smallest",
    "4.1::verbs::calls_fit_a_small_stack",
    "4.1::verbs::coarray_example",
    "4.1::verbs::datatype_lower_bounds on omni-path",
    "4.1::verbs::dynamic_adjacent_regions",
    "4.1::verbs::dynamic_overlapping_regions on hns",
    "4.1::verbs::either_manager_takes_the_class_and_the_level",
    "4.1::verbs::fair_locks_do_not_deadlock -- ferry_nic_locks",
    "4.1::verbs::finalize_with_live_window",
    "4.1::verbs::gpu_memory_works",
    "4.1::verbs::infiniband_takes_a_partition_and_asks_no_subnet_manager",
    "4.1::verbs::little_locked_memory_is_named",
    "4.1::verbs::memory_that_fork_would_corrupt_is_not_pinned",
    "4.1::verbs::nic_atomics_lose_nothing",
    "4.1::verbs::pinning_is_safe_from_fork_and_holds_nobody_up",
    "4.1::verbs::pml_ucx_sends_from_new_windows",
    "4.1::verbs::progress_target_outside_mpi on qedr",
    "4.1::verbs::pscw_empty_groups on irdma",
    "4.1::verbs::random_program_matches_model on mlx5",
    "4.1::verbs::roce_travels_in_the_lossless_class",
    "4.1::verbs::two_peers_with_no_locked_memory_left on mlx5",
    "4.1::verbs::verbs_fences",
    "4.1::verbs::verbs_fences -- hardware",
    "4.1::verbs::verbs_registers_buffers_once osc_ferry_verbs_register_from=3m",
    "4.1::verbs::replaced_pages_are_not_reused osc_ferry_alloc_mem=1",
    "4.1::verbs::verbs_relaxes_only_long_puts osc_ferry_verbs_relaxed_ordering=1",
    "4.1::verbs::verbs_work_requests",
    "4.1::verbs::zero_size_windows",
    "4.1::slow-verbs::flush_proves_visibility",
    "4.1::slow-verbs::keys_die_with_their_memory",
    "4.1::ofi::flush_proves_visibility",
    "5.0::verbs::every_op_on_every_type",
    "5.0::verbs::lock_writer_not_starved",
    "5.0::verbs::threads_create_free_windows",
    "5.0::slow-verbs::datatype_freed_in_flight",
    "5.0::slow-verbs::request_ops_noncontiguous",
];

pub fn is_part() -> bool {
    std::env::var("FERRY_VERBS_SUITE").is_ok_and(|suite| suite == "part")
}

pub fn choose(trials: &mut Vec<libtest_mimic::Trial>) {
    if in_guest() || (verbs_hosts().is_none() && std::env::var_os("FERRY_ALL_OVER_OFI").is_none()) {
        trials.retain(|trial| {
            let is_chosen = |test: &str| {
                test.starts_with("ofi_") || OVER_OFI.iter().any(|name| test.starts_with(name))
            };
            trial.name().split_once("::ofi::").is_none_or(|(_, test)| is_chosen(test))
        });
    }
    if is_part() {
        trials.retain(|trial| PART.contains(&trial.name()));
        assert_eq!(trials.len(), PART.len(), "a test in the list no longer exists");
    } else {
        trials.retain(|trial| {
            let delayed = trial.name().split_once("::slow-verbs::");
            delayed.is_none_or(|(_, test)| ALSO_DELAYED.iter().any(|name| test.starts_with(name)))
        });
    }
}
