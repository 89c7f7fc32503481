// Preloaded, it makes Soft-RoCE answer as the device in FERRY_DEVICE does, and keeps counts for tests.
// This part has the device, its port, its memory and rdma_cm.
#include "device.h"
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

const struct profile *device;

__attribute__((constructor)) static void choose(void)
{
    const char *name = getenv("FERRY_DEVICE");
    for (size_t i = 0; i < sizeof profiles / sizeof *profiles; i++)
        if (name && strcmp(name, profiles[i].name) == 0)
            device = &profiles[i];
    if (!device)
        fprintf(stderr, "FERRY_DEVICE names no profile\n"), abort();
}

_Atomic long *count(const char *name)
{
    static struct {
        char name[32];
        _Atomic long value;
    } counts[32];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int i = 0;
    pthread_mutex_lock(&lock);
    while (*counts[i].name && strcmp(counts[i].name, name) != 0)
        i++;
    snprintf(counts[i].name, sizeof counts[i].name, "%s", name);
    pthread_mutex_unlock(&lock);
    return &counts[i].value;
}

long imitated_count(const char *name) { return *count(name); }

struct ibv_device **ibv_get_device_list(int *devices)
{
    struct ibv_device **real = REAL(ibv_get_device_list)(devices), **list;
    int times = 1 + device->has_bad_twin;
    if (!real)
        return NULL;
    /* The real list is kept, and with it the devices. */
    list = calloc(times * *devices + 1, sizeof *list);
    for (int i = 0; i < times * *devices; i++)
        list[i] = real[i % *devices];
    *devices *= times;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

static typeof(verbs_get_ctx(NULL)->query_device_ex) real_query;

static int query_with_paging(struct ibv_context *context, const struct ibv_query_device_ex_input *input, struct ibv_device_attr_ex *all, size_t size)
{
    int code = real_query(context, input, all, size);
    if (size >= offsetof(struct ibv_device_attr_ex, completion_timestamp_mask)) {
        all->odp_caps.general_caps = IBV_ODP_SUPPORT;
        all->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
    }
    return code;
}

struct ibv_context *ibv_open_device(struct ibv_device *which)
{
    struct ibv_context *context = REAL(ibv_open_device)(which);
    if (!context)
        return NULL;
    watch_work_requests(context);
    if (device->vectors)
        context->num_comp_vectors = device->vectors;
    if (device->pages_on_demand) {
        real_query = verbs_get_ctx(context)->query_device_ex;
        verbs_get_ctx(context)->query_device_ex = query_with_paging;
    }
    return context;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    static _Thread_local int tries;
    return device->has_bad_twin && tries++ % 2 == 0 ? FAIL(EIO) : REAL(ibv_create_comp_channel)(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    int code = REAL(ibv_query_device)(context, limits);
    limits->max_qp_wr = device->max_qp_wr ?: limits->max_qp_wr;
    limits->max_cqe = device->max_cqe ?: limits->max_cqe;
    limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = device->reads ?: limits->max_qp_rd_atom;
    if (device->lacks_srq)
        limits->max_srq = limits->max_srq_wr = 0;
    if (device->lacks_atomics)
        limits->atomic_cap = IBV_ATOMIC_NONE;
    return code;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *result)
{
    struct ibv_port_attr *port = (void *)result;
    int code = REAL(ibv_query_port)(context, number, result);
    port->max_msg_sz = device->longest_message ?: (int)port->max_msg_sz;
    if (device->is_infiniband)
        port->link_layer = IBV_LINK_LAYER_INFINIBAND, port->lid = 7, port->gid_tbl_len = 1, port->pkey_tbl_len = 3, port->flags = 0;
    return code;
}

/* InfiniBand's one GID is Soft-RoCE's for IPv4. */
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    int code = REAL(_ibv_query_gid_ex)(context, port, index + device->is_infiniband, entry, flags, size);
    if (device->is_infiniband)
        entry->gid_index = index, entry->gid_type = IBV_GID_TYPE_IB;
    return code;
}

/* The management partition, of which it is a limited member, and two others. */
int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
    if (!device->is_infiniband)
        return REAL(ibv_query_pkey)(context, port, index, key);
    static const uint16_t keys[] = {0x7fff, 0x8001, 0x8012};
    *key = htobe16(keys[index]);
    return 0;
}

int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *wanted, int mask)
{
    struct ibv_qp_attr path = *wanted;
    if (mask & IBV_QP_PKEY_INDEX)
        *count("partition") = path.pkey_index;
    path.pkey_index = 0;
    if (mask & IBV_QP_AV) {
        *count("class") = path.ah_attr.grh.traffic_class;
        *count("level") = path.ah_attr.sl;
    }
    if (mask & IBV_QP_AV && device->is_infiniband)
        path.ah_attr.is_global = 1, path.ah_attr.grh.sgid_index = 1;
    if (device->reads && mask & IBV_QP_MAX_QP_RD_ATOMIC)
        DEMAND(path.max_rd_atomic <= device->reads);
    if (device->lacks_atomics && mask & IBV_QP_ACCESS_FLAGS)
        DEMAND(!(path.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC));
    return REAL(ibv_modify_qp)(pair, &path, mask);
}

enum ibv_fork_status ibv_is_fork_initialized(void) { return device->needs_fork_init ? IBV_FORK_DISABLED : IBV_FORK_UNNEEDED; }

int ibv_fork_init(void)
{
    if (device->is_too_late)
        return EINVAL;
    ++*count("fork inits");
    return REAL(ibv_fork_init)();
}

/* Soft-RoCE pins on-demand memory like any other. A test may hold up the pinning of a window. */
struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t bytes, int access)
{
    DEMAND(device->pages_on_demand || !(access & IBV_ACCESS_ON_DEMAND));
    DEMAND(!device->lacks_atomics || !(access & IBV_ACCESS_REMOTE_ATOMIC));
    DEMAND(!device->needs_fork_init || *count("fork inits"));
    if (access & IBV_ACCESS_REMOTE_WRITE && *count("holds pinning"))
        for (++*count("held"); *count("holds pinning");)
            usleep(1000);
    ++*count(access & IBV_ACCESS_ON_DEMAND ? "on demand" : "pinned");
    return REAL(ibv_reg_mr)(domain, start, bytes, access & ~IBV_ACCESS_ON_DEMAND);
}

#define CM(name) FROM("librdmacm.so.1", name)

int rdma_set_option(struct rdma_cm_id *id, int level, int option, void *value, size_t bytes)
{
    if (level == RDMA_OPTION_ID && option == RDMA_OPTION_ID_TOS)
        *count("type of service") = *(uint8_t *)value;
    return CM(rdma_set_option)(id, level, option, value, bytes);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to, int timeout)
{
    ++*count("dials");
    ++*count("dialling ids");
    id->context = id;
    return CM(rdma_resolve_addr)(id, from, to, timeout);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    *count("dialling ids") -= id->context == id;
    return CM(rdma_destroy_id)(id);
}
