// A preloaded library that makes libfabric's tcp provider answer ferry as cxi, efa or opx would, by FERRY_FABRIC.
// It aborts where the real one would refuse or misbehave. This part has the objects and the registrations.
#include "provider.h"
#include <dlfcn.h>

static const struct profile PROFILES[] = {
    {"cxi", 0, FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, 8, HAS_FD, 0, 0},
    {"efa", 0, FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY, 4, REFUSES_FD, 1, 0},
    {"opx", FI_CONTEXT2, 0, 2, IGNORES_FD, 0, 0},
    {"hasty", 0, 0, 8, HAS_FD, 0, 1},
};
struct profile profile;

static struct fi_info *tcp;
static struct fid_ep *endpoint;
static _Atomic int regions, bound_regions;
static struct fi_ops_fabric real_fabric, own_fabric;
static struct fi_ops_domain real_domain, own_domain;
static struct fi_ops_mr real_mr, own_mr;
static struct fi_ops real_ep_fid, own_ep_fid, real_cq_fid, own_cq_fid, real_domain_fid, own_domain_fid;

/* The tests name no provider that exists, so they fail without this library. */
__attribute__((constructor)) static void choose_profile(void)
{
    unsetenv("FI_PROVIDER");
    for (size_t i = 0; i < sizeof PROFILES / sizeof *PROFILES; i++)
        if (strcmp(getenv("FERRY_FABRIC"), PROFILES[i].name) == 0)
            profile = PROFILES[i];
}

#define LIBFABRIC(name) ((__typeof__(name) *)dlsym(dlopen("libfabric.so.1", RTLD_LAZY), #name))

/* libfabric calls its own functions too. */
static int is_ferry(void *caller)
{
    Dl_info place;
    return dladdr(caller, &place) && strstr(place.dli_fname, "mca_osc_ferry");
}

static int keep_nic(struct fid *fid) { return (void)fid, 0; }
static int share_nic(struct fid *fid, int command, void *copy) { return (void)command, *(struct fid **)copy = fid, 0; }

static struct fi_info *offer(const char *fabric, int nic, struct fi_info *next)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = keep_nic, .control = share_nic};
    static struct fi_bus_attr buses[2] = {{FI_BUS_PCI, .attr.pci = {0xfff, 0, 0, 0}}, {FI_BUS_PCI, .attr.pci = {0xfff, 1, 0, 0}}};
    static struct fid_nic nics[2] = {{.fid.ops = &ops, .bus_attr = buses}, {.fid.ops = &ops, .bus_attr = buses + 1}};
    struct fi_info *info = LIBFABRIC(fi_dupinfo)(tcp);
    info->next = next, info->mode = profile.mode, info->tx_attr->size = DEPTH + 4;
    info->domain_attr->mr_mode = profile.mr_mode, info->domain_attr->mr_key_size = profile.key_bytes;
    info->fabric_attr->prov_name = strdup(profile.name), info->fabric_attr->name = strdup(fabric);
    REQUIRE(asprintf(&info->domain_attr->name, "%s%d", profile.name, nic) > 0, "to start");
    info->nic = &nics[nic];
    return info;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **list)
{
    if (!is_ferry(__builtin_return_address(0)))
        return LIBFABRIC(fi_getinfo)(version, node, service, flags, hints, list);
    if ((profile.mode & ~hints->mode) || (profile.mr_mode & ~hints->domain_attr->mr_mode) ||
        (profile.lacks_delivery && (hints->tx_attr->op_flags & FI_DELIVERY_COMPLETE)))
        return -FI_ENODATA;
    struct fi_info *wanted = LIBFABRIC(fi_dupinfo)(hints);
    wanted->fabric_attr->prov_name = strdup("tcp"), wanted->ep_attr->type = FI_EP_RDM;
    wanted->mode = 0, wanted->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    wanted->domain_attr->mr_mode = profile.mr_mode & FI_MR_VIRT_ADDR ? FI_MR_BASIC : 0;
    int code = LIBFABRIC(fi_getinfo)(version, NULL, NULL, 0, wanted, &tcp);
    LIBFABRIC(fi_freeinfo)(wanted);
    if (code)
        return code;
    *list = offer(profile.name, 0, offer(profile.name, 1, NULL));
    if (strcmp(profile.name, "efa") == 0)
        *list = offer("efa-direct", 0, *list);
    return 0;
}

static int close_region(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    REQUIRE(!region->users, "to close a region that an operation uses");
    int code = fi_close(&region->real->fid);
    regions--;
    bound_regions -= region->is_bound;
    free(region);
    return code;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags)
{
    REQUIRE(profile.mr_mode & FI_MR_ENDPOINT && to == &endpoint->fid && !flags, "that binding of a region");
    ((struct region *)fid)->is_bound = 1;
    bound_regions++;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *unused)
{
    struct region *region = (struct region *)fid;
    REQUIRE(command == FI_ENABLE && !unused && region->is_bound, "to enable a region that is not bound");
    return region->mr.key = region->real->key, 0;
}

static int open_region(struct fid *domain, const void *start, size_t bytes, uint64_t access, uint64_t offset,
                       uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = close_region, .bind = bind_region, .control = enable_region};
    static _Atomic uint64_t next_key = 1ULL << 40;
    if (profile.mr_mode & FI_MR_PROV_KEY)
        key = next_key++;
    else if (profile.key_bytes < 8 && key >> 8 * profile.key_bytes)
        return -FI_EKEYREJECTED;
    struct region region = {.mr.fid.ops = &ops, .start = start, .bytes = bytes, .access = access};
    int code = real_mr.reg(domain, start, bytes, access, offset, key, flags, &region.real, context);
    if (code)
        return code;
    region.mr.key = profile.mr_mode & FI_MR_ENDPOINT ? FI_KEY_NOTAVAIL : region.real->key;
    *mr = memcpy(malloc(sizeof region), &region, sizeof region);
    (*mr)->mem_desc = *mr;
    regions++;
    return 0;
}

static struct fi_ops_av real_av, own_av;

static int insert_peer(struct fid_av *av, const void *name, size_t count, fi_addr_t *address, uint64_t flags, void *context)
{
    static int peers;
    const char *most = getenv("FERRY_FABRIC_PEERS");
    REQUIRE(!most || (peers += count) <= atoi(most), "more peers");
    return real_av.insert(av, name, count, address, flags, context);
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attributes, struct fid_av **av, void *context)
{
    int code = real_domain.av_open(domain, attributes, av, context);
    if (!code)
        REPLACE((*av)->ops, real_av, own_av)->insert = insert_peer;
    return code;
}

static int ignore_control(struct fid *fid, int command, void *argument) { return (void)fid, (void)command, (void)argument, 0; }

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *given, struct fid_cq **cq, void *context)
{
    struct fi_cq_attr attributes = *given;
    if (profile.wait == REFUSES_FD && attributes.wait_obj != FI_WAIT_NONE)
        return -FI_ENOSYS;
    attributes.wait_obj = profile.wait == HAS_FD ? attributes.wait_obj : FI_WAIT_NONE;
    int code = real_domain.cq_open(domain, &attributes, cq, context);
    if (!code && profile.wait == IGNORES_FD)
        REPLACE((*cq)->fid.ops, real_cq_fid, own_cq_fid)->control = ignore_control;
    return code ? code : (imitate_queue(*cq), 0);
}

static int close_endpoint(struct fid *fid)
{
    REQUIRE(!bound_regions, "to close an endpoint that has regions");
    forget_transfers();
    return real_ep_fid.close(fid);
}

static int control_endpoint(struct fid *fid, int command, void *argument)
{
    int code = real_ep_fid.control(fid, command, argument);
    if (command == FI_ENABLE)
        imitate_transfers(endpoint);
    return code;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context)
{
    tcp->tx_attr->op_flags = info->tx_attr->op_flags;
    int code = real_domain.endpoint(domain, tcp, ep, context);
    if (code)
        return code;
    endpoint = *ep;
    REPLACE(endpoint->fid.ops, real_ep_fid, own_ep_fid);
    return own_ep_fid.close = close_endpoint, own_ep_fid.control = control_endpoint, 0;
}

static int close_domain(struct fid *fid)
{
    REQUIRE(!regions, "to close a domain that has regions");
    return real_domain_fid.close(fid);
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context)
{
    (void)info;
    int code = real_fabric.domain(fabric, tcp, domain, context);
    if (code)
        return code;
    REPLACE((*domain)->fid.ops, real_domain_fid, own_domain_fid)->close = close_domain;
    REPLACE((*domain)->mr, real_mr, own_mr)->reg = open_region;
    REPLACE((*domain)->ops, real_domain, own_domain)->av_open = open_addresses;
    return own_domain.cq_open = open_queue, own_domain.endpoint = open_endpoint, 0;
}

int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context)
{
    if (!is_ferry(__builtin_return_address(0)))
        return LIBFABRIC(fi_fabric)(attributes, fabric, context);
    REQUIRE(strcmp(attributes->name, "efa-direct") != 0, "messages of 16 KiB on efa-direct");
    REQUIRE(!getenv("FERRY_FABRIC_IS_TAKEN"), "a second user of its context");
    int code = LIBFABRIC(fi_fabric)(tcp->fabric_attr, fabric, context);
    if (code)
        return code;
    REPLACE((*fabric)->ops, real_fabric, own_fabric)->domain = open_domain;
    if (profile.wait == IGNORES_FD)
        own_fabric.trywait = NULL;
    return 0;
}
