// The imitation's sends, receives, reads and writes. It holds them back, and lets later ones overtake.
#include "provider.h"
#include <pthread.h>

enum { MOST = 1024, MARK = 0xa5 };

static struct transfer {
    uint64_t kind, flags;
    struct iovec local;
    struct fi_rma_iov remote;
    fi_addr_t peer;
    void *context;
    struct region *region;
    int is_held;
} transfers[MOST];
static int count, transmits;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fid_ep *endpoint;
static struct fi_ops_msg real_msg, own_msg;
static struct fi_ops_rma real_rma, own_rma;
static struct fi_ops_cq real_cq, own_cq;

static ssize_t start(struct transfer *it)
{
    struct fi_msg message = {&it->local, NULL, 1, it->peer, it->context, 0};
    struct fi_msg_rma access = {&it->local, NULL, 1, it->peer, &it->remote, 1, it->context, 0};
    if (it->kind & (FI_SEND | FI_RECV))
        return (it->kind == FI_SEND ? real_msg.sendmsg : real_msg.recvmsg)(endpoint, &message, it->flags);
    return (it->kind == FI_READ ? real_rma.readmsg : real_rma.writemsg)(endpoint, &access, it->flags);
}

static void check(const struct transfer *it)
{
    const char *first = it->local.iov_base;
    const struct region *region = it->region;
    REQUIRE(!(it->flags & FI_FENCE), "FI_FENCE");
    REQUIRE(it->kind != FI_WRITE || it->flags & FI_DELIVERY_COMPLETE, "to say when that write is visible");
    REQUIRE(it->remote.key != FI_KEY_NOTAVAIL, "the key of a region that is not enabled");
    REQUIRE(!(profile.mr_mode & FI_MR_LOCAL) || (region && region->access & it->kind && first >= region->start &&
                                                 first + it->local.iov_len <= region->start + region->bytes),
            "a buffer that is not registered for that");
    for (int i = 0; i < count; i++)
        REQUIRE(transfers[i].context != it->context, "a context that is in use");
}

static ssize_t post(struct transfer it)
{
    static unsigned calls;
    ssize_t code = -FI_EAGAIN;
    pthread_mutex_lock(&lock);
    check(&it);
    it.is_held = it.kind & (FI_READ | FI_WRITE) || (it.kind == FI_SEND && profile.reorders_sends);
    if (++calls % 7 && (it.kind == FI_RECV || transmits < DEPTH))
        code = it.is_held ? 0 : start(&it);
    if (!code) {
        if (profile.mode & FI_CONTEXT2)
            memset(it.context, MARK, sizeof(struct fi_context2));
        if (it.region)
            it.region->users++;
        transfers[count++] = it, transmits += it.kind != FI_RECV;
    }
    pthread_mutex_unlock(&lock);
    return code;
}

#define POST(name, kind, message, remote)                                                              \
    static ssize_t name(struct fid_ep *ep, const struct message *it, uint64_t flags)                   \
    {                                                                                                  \
        REQUIRE(ep == endpoint && it->iov_count == 1, "that message");                                 \
        return post((struct transfer){kind, flags, *it->msg_iov, remote, it->addr, it->context, *it->desc, 0}); \
    }
POST(post_send, FI_SEND, fi_msg, {0})
POST(post_receive, FI_RECV, fi_msg, {0})
POST(post_read, FI_READ, fi_msg_rma, *it->rma_iov)
POST(post_write, FI_WRITE, fi_msg_rma, *it->rma_iov)

static void finish(void *context)
{
    for (struct transfer *it = transfers; it < transfers + count; it++) {
        if (it->context != context)
            continue;
        for (size_t i = 0; profile.mode & FI_CONTEXT2 && i < sizeof(struct fi_context2); i++)
            REQUIRE(((unsigned char *)context)[i] == MARK, "a context that was written meanwhile");
        if (it->region)
            it->region->users--;
        transmits -= it->kind != FI_RECV;
        memmove(it, it + 1, (transfers + --count - it) * sizeof *it);
        return;
    }
}

static ssize_t read_queue(struct fid_cq *cq, void *room, size_t most)
{
    pthread_mutex_lock(&lock);
    for (int i = count - 1; i >= 0; i--)
        transfers[i].is_held = transfers[i].is_held && start(&transfers[i]) != 0;
    ssize_t done = real_cq.read(cq, room, most);
    for (ssize_t i = 0; i < done; i++)
        finish(((struct fi_cq_msg_entry *)room)[i].op_context);
    pthread_mutex_unlock(&lock);
    return done;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    pthread_mutex_lock(&lock);
    ssize_t done = real_cq.readerr(cq, entry, flags);
    if (done == 1)
        finish(entry->op_context);
    pthread_mutex_unlock(&lock);
    return done;
}

void imitate_queue(struct fid_cq *cq)
{
    REPLACE(cq->ops, real_cq, own_cq);
    own_cq.read = read_queue, own_cq.readerr = read_error;
}

void imitate_transfers(struct fid_ep *ep)
{
    endpoint = ep;
    REPLACE(ep->msg, real_msg, own_msg), REPLACE(ep->rma, real_rma, own_rma);
    own_msg.sendmsg = post_send, own_msg.recvmsg = post_receive;
    own_rma.readmsg = post_read, own_rma.writemsg = post_write;
}

void forget_transfers(void)
{
    while (count)
        finish(transfers[0].context);
}
