// Counts what ferry asks of libibverbs, by standing between the two.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#undef ibv_reg_mr

struct verbs_counts verbs;
int poses_as_hardware, is_soft_roce;

/* An imitated device stands between this and the library. */
static void *next(const char *name)
{
    void *device = dlopen("libdevice.so", RTLD_LAZY | RTLD_NOLOAD), *found = device ? dlsym(device, name) : NULL;
    return found ? found : dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}
#define REAL(name) ((typeof(&name))next(#name))

long device_count(const char *name) { return ((long (*)(const char *))next("imitated_count"))(name); }

long pinned_bytes(void)
{
    char line[200];
    long kib = -1;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file))
        sscanf(line, "VmPin: %ld", &kib);
    fclose(file);
    return 1024 * kib;
}

void limit_locked_memory(long bytes)
{
    static int calls;
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes});
    /* Root ignores the limit. An open device refuses a process whose credentials have changed since. */
    if (calls++ == 0)
        syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, (struct __user_cap_data_struct[2]){0});
}

/* pml/ucx uses the library too. */
#define BY_FERRY is_in_ferry(__builtin_return_address(0))

static int (*real_post)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int post(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
    verbs.posts++;
    for (struct ibv_send_wr *request = first; request; request = request->next) {
        enum ibv_wr_opcode kind = request->opcode;
        verbs.signalled += (request->send_flags & IBV_SEND_SIGNALED) != 0;
        verbs.fences += (request->send_flags & IBV_SEND_FENCE) != 0;
        if (poses_as_hardware && is_soft_roce) /* a fence could stop its queue */
            request->send_flags &= ~IBV_SEND_FENCE;
        verbs.writes += kind == IBV_WR_RDMA_WRITE;
        verbs.inline_writes += kind == IBV_WR_RDMA_WRITE && request->send_flags & IBV_SEND_INLINE;
        if (kind == IBV_WR_RDMA_READ || (kind == IBV_WR_RDMA_WRITE && request->num_sge))
            *(kind == IBV_WR_RDMA_READ ? &verbs.read_key : &verbs.write_keys[verbs.keyed_writes++ % 8]) = request->wr.rdma.rkey;
        verbs.reads += kind == IBV_WR_RDMA_READ;
        verbs.sends += kind == IBV_WR_SEND_WITH_IMM;
        verbs.atomics += kind == IBV_WR_ATOMIC_FETCH_AND_ADD || kind == IBV_WR_ATOMIC_CMP_AND_SWP;
    }
    return real_post(pair, first, bad);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    int code = REAL(ibv_query_device)(context, attributes);
    is_soft_roce = attributes->vendor_id == 0xffffff;
    if (poses_as_hardware && is_soft_roce)
        attributes->vendor_id = 0;
    return code;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes)
{
    struct ibv_qp *pair = REAL(ibv_create_qp)(domain, attributes);
    struct ibv_port_attr port;
    if (!BY_FERRY)
        return pair;
    if (domain->context->ops.post_send != post) {
        real_post = domain->context->ops.post_send;
        domain->context->ops.post_send = post;
        REAL(ibv_query_port)(domain->context, 1, (void *)&port);
        verbs.largest_message = port.max_msg_sz;
    }
    verbs.queue_pairs += pair != NULL;
    return pair;
}

int ibv_destroy_qp(struct ibv_qp *pair)
{
    int code = REAL(ibv_destroy_qp)(pair);
    verbs.queue_pairs -= code == 0 && BY_FERRY;
    return code;
}

/* Registrations that peers may use. */
static struct ibv_mr *_Atomic remote[1 << 17];

static void swap_remote(struct ibv_mr *old, struct ibv_mr *new, long bytes)
{
    static _Atomic size_t used;
    for (size_t i = 0; i < used + !old; i++) {
        struct ibv_mr *expected = old;
        if (atomic_compare_exchange_strong(&remote[i], &expected, new)) {
            used += i == used;
            verbs.remote_bytes += bytes;
            return;
        }
    }
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t bytes, int access)
{
    struct ibv_mr *region = REAL(ibv_reg_mr)(domain, start, bytes, access);
    if (!BY_FERRY)
        return region;
    verbs.regions += region != NULL;
    if (region && access & IBV_ACCESS_REMOTE_WRITE && access & IBV_ACCESS_RELAXED_ORDERING) {
        verbs.relaxed_key = region->rkey;
        return region;
    }
    verbs.registrations += region != NULL;
    if (region && access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
        swap_remote(NULL, region, bytes);
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    swap_remote(region, NULL, -region->length);
    int code = REAL(ibv_dereg_mr)(region);
    verbs.regions -= code == 0 && BY_FERRY;
    return code;
}

void reset_work_counts(void)
{
    verbs.posts = verbs.signalled = verbs.fences = verbs.registrations = 0;
    verbs.writes = verbs.inline_writes = verbs.reads = verbs.sends = verbs.atomics = 0;
}

int runs_on_verbs(void) { return getenv("FERRY_VERBS_HOSTS") != NULL; }
