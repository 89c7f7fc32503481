// The imitated device's queues. They hold what was granted, and no more.
#include "device.h"
#include <pthread.h>
#include <sys/mman.h>

enum { PLACES = 1 << 12 };
/* A queue pair, a completion queue or a shared receive queue. */
static struct queue {
    void *_Atomic object;
    struct ibv_qp_cap cap;
    long entries, committed;
    /* ferry numbers a pair's requests in order. */
    _Atomic uint64_t completed;
    struct ibv_mr *pinned;
} queues[PLACES];
static struct queue *_Atomic by_number[1 << 16];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct queue *find(void *object)
{
    for (int i = 0;; i++)
        if (queues[i].object == object)
            return &queues[i];
}

/* The kernel charges them against the limit, as it would the queue. */
static int pin(struct ibv_context *context, size_t bytes, struct ibv_mr **region)
{
    static _Alignas(4096) char pages[4 << 20];
    *region = NULL;
    if (!device->pins_queues)
        return 1;
    struct ibv_pd *domain = REAL(ibv_alloc_pd)(context);
    *region = REAL(ibv_reg_mr)(domain, pages, bytes, 0);
    if (!*region)
        REAL(ibv_dealloc_pd)(domain), errno = ENOMEM;
    return *region != NULL;
}

static struct queue *add(void *object, struct ibv_mr *pinned, long entries)
{
    DEMAND(object);
    pthread_mutex_lock(&lock);
    struct queue *queue = find(NULL);
    *queue = (struct queue){object, .entries = entries, .pinned = pinned};
    pthread_mutex_unlock(&lock);
    return queue;
}

static void forget(void *object)
{
    struct queue *queue = find(object);
    if (queue->pinned) {
        struct ibv_pd *domain = queue->pinned->pd;
        REAL(ibv_dereg_mr)(queue->pinned), REAL(ibv_dealloc_pd)(domain);
    }
    queue->object = NULL;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *own, struct ibv_comp_channel *channel, int vector)
{
    struct ibv_mr *pinned;
    if (vector >= context->num_comp_vectors || (device->max_cqe && entries > device->max_cqe))
        return FAIL(EINVAL);
    if (!pin(context, 64 * power_of_two(entries + 1), &pinned))
        return NULL;
    *count("vector") = vector;
    return add(REAL(ibv_create_cq)(context, entries, own, channel, 0), pinned, entries)->object;
}

int ibv_resize_cq(struct ibv_cq *queue, int entries)
{
    return device->lacks_resize ? EOPNOTSUPP : REAL(ibv_resize_cq)(queue, find(queue)->entries = entries);
}

int ibv_destroy_cq(struct ibv_cq *queue) { return forget(queue), REAL(ibv_destroy_cq)(queue); }

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted)
{
    long entries = wanted->attr.max_wr;
    return device->lacks_srq ? FAIL(EOPNOTSUPP) : add(REAL(ibv_create_srq)(domain, wanted), NULL, entries)->object;
}

int ibv_destroy_srq(struct ibv_srq *queue) { return forget(queue), REAL(ibv_destroy_srq)(queue); }

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted)
{
    struct ibv_qp_init_attr real = *wanted;
    struct ibv_mr *pinned;
    long asked = real.cap.max_send_wr + real.cap.max_recv_wr;
    if ((errno = device->grant(&wanted->cap)) || !pin(domain->context, mlx5_queue_bytes(&real.cap), &pinned))
        return NULL;
    DEMAND(!device->max_qp_wr || (int)(real.cap.max_send_wr | real.cap.max_recv_wr) <= device->max_qp_wr);
    real.cap = wanted->cap;
    struct ibv_qp *pair = REAL(ibv_create_qp)(domain, &real);
    struct queue *queue = add(pair, pinned, asked), *completions = find(pair->send_cq);
    queue->cap = wanted->cap;
    by_number[pair->qp_num & 0xffff] = queue;
    /* When pairs fail, every request completes. */
    long committed = __atomic_add_fetch(&completions->committed, asked, __ATOMIC_SEQ_CST);
    DEMAND(committed + (pair->srq ? find(pair->srq)->entries : 0) <= completions->entries);
    ++*count("queue pairs");
    return pair;
}

int ibv_destroy_qp(struct ibv_qp *pair)
{
    __atomic_sub_fetch(&find(pair->send_cq)->committed, find(pair)->entries, __ATOMIC_SEQ_CST);
    --*count("queue pairs");
    return forget(pair), REAL(ibv_destroy_qp)(pair);
}

static struct ibv_context_ops real;

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
    struct queue *queue = by_number[pair->qp_num & 0xffff];
    for (struct ibv_send_wr *request = first; request; request = request->next) {
        uint32_t bytes = request->num_sge ? request->sg_list->length : 0;
        DEMAND(request->wr_id - queue->completed <= queue->cap.max_send_wr);
        DEMAND(request->send_flags & IBV_SEND_INLINE ? bytes <= queue->cap.max_inline_data : !bytes || request->sg_list->lkey);
        DEMAND(!device->longest_message || (int)bytes <= device->longest_message);
        DEMAND(!device->lacks_atomics || (request->opcode != IBV_WR_ATOMIC_CMP_AND_SWP && request->opcode != IBV_WR_ATOMIC_FETCH_AND_ADD));
    }
    return real.post_send(pair, first, bad);
}

static int poll_cq(struct ibv_cq *queue, int room, struct ibv_wc *found)
{
    int number = real.poll_cq(queue, room, found);
    for (int i = 0; i < number; i++)
        if (found[i].status == IBV_WC_SUCCESS && !(found[i].opcode & IBV_WC_RECV))
            by_number[found[i].qp_num & 0xffff]->completed = found[i].wr_id;
    return number;
}

void watch_work_requests(struct ibv_context *context)
{
    real.post_send = context->ops.post_send, real.poll_cq = context->ops.poll_cq;
    context->ops.post_send = post_send, context->ops.poll_cq = poll_cq;
}
