// How other devices answer, from their providers in rdma-core and their drivers in Linux.
#include <infiniband/verbs.h>

struct profile {
    const char *name;
    /* Changes a request for a queue pair into what is granted. Returns 0 or the error. */
    int (*grant)(struct ibv_qp_cap *cap);
    /* Zero leaves Soft-RoCE's. */
    int max_qp_wr, max_cqe, reads, longest_message;
    int vectors, is_infiniband, lacks_resize, lacks_srq, lacks_atomics, pages_on_demand;
    /* Whether its queues lie in the process's locked memory, at mlx5's sizes. */
    int pins_queues;
    /* Whether it is listed twice, and the port that is tried first fails. */
    int has_bad_twin;
    /* Whether fork leaves pinned pages to the child, and another library has pinned some already. */
    int needs_fork_init, is_too_late;
};

static unsigned power_of_two(unsigned least)
{
    unsigned power = 1;
    while (power < least)
        power *= 2;
    return power;
}

/* mlx5_calc_send_wqe: room to bind a memory window, then the inline bytes or one piece, in 64s. */
static unsigned mlx5_request_bytes(const struct ibv_qp_cap *cap) { return (192 + 4 + cap->max_inline_data + 63) / 64 * 64; }

/* mlx5_calc_sq_size */
static unsigned mlx5_queue_bytes(const struct ibv_qp_cap *cap) { return power_of_two(cap->max_send_wr * mlx5_request_bytes(cap)); }

static int mlx5(struct ibv_qp_cap *cap)
{
    unsigned each = mlx5_request_bytes(cap);
    cap->max_send_wr = mlx5_queue_bytes(cap) / each;
    cap->max_inline_data = each - 192 - 4;
    return each > 1024 ? EINVAL : 0;
}

/* rvt_create_qp */
static int omni_path(struct ibv_qp_cap *cap) { return cap->max_inline_data = 0; }

/* verify_qp_create_cap and get_max_inline_data, with the first generation's 32 bytes */
static int hns(struct ibv_qp_cap *cap)
{
    cap->max_send_wr = power_of_two(cap->max_send_wr < 64 ? 64 : cap->max_send_wr);
    cap->max_inline_data = cap->max_inline_data ? 32 : 0;
    return 0;
}

/* ROCE_REQ_MAX_INLINE_DATA_SIZE */
static int qedr(struct ibv_qp_cap *cap) { return cap->max_inline_data > 256 ? EINVAL : 0; }

/* irdma_ucreate_qp, with IRDMA_MAX_INLINE_DATA_SIZE */
static int irdma(struct ibv_qp_cap *cap) { return cap->max_inline_data > 101 ? EINVAL : 0; }

static int smallest(struct ibv_qp_cap *cap) { return cap->max_inline_data ? EINVAL : 0; }

static int as_asked(struct ibv_qp_cap *cap) { return (void)cap, 0; }

static const struct profile profiles[] = {
    {"rxe", .grant = as_asked},
    {"mlx5", mlx5, .reads = 16, .vectors = 63, .pages_on_demand = 1, .pins_queues = 1},
    {"omni-path", omni_path, .reads = 16, .vectors = 16, .is_infiniband = 1},
    {"hns", hns, .vectors = 32, .lacks_resize = 1},
    {"qedr", qedr, .vectors = 8, .lacks_resize = 1, .has_bad_twin = 1},
    {"irdma", irdma, .vectors = 4, .lacks_srq = 1, .lacks_atomics = 1},
    {"old-kernel", as_asked, .needs_fork_init = 1},
    {"old-kernel-too-late", as_asked, .needs_fork_init = 1, .is_too_late = 1},
    {"smallest", smallest, .max_qp_wr = 1, .max_cqe = 2, .reads = 1, .longest_message = 4096, .vectors = 1,
     .lacks_resize = 1, .lacks_srq = 1, .lacks_atomics = 1},
};
