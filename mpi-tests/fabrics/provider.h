// What the parts of the imitation share.
#define _GNU_SOURCE
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* From each provider's manual and source. */
struct profile {
    const char *name;
    uint64_t mode;
    int mr_mode;
    size_t key_bytes;
    enum { HAS_FD, REFUSES_FD, IGNORES_FD } wait;
    int reorders_sends, lacks_delivery;
};
extern struct profile profile;

/* Far fewer than any provider takes, so that every test meets a full queue. */
enum { DEPTH = 12 };

struct region {
    struct fid_mr mr, *real;
    const char *start;
    size_t bytes;
    uint64_t access;
    int is_bound;
    _Atomic int users;
};

#define REQUIRE(condition, what) ((condition) ? (void)0 : (fprintf(stderr, "%s refuses %s\n", profile.name, what), abort()))

/* Gives an object a copy of its table, `own`, and keeps the original as `real`. */
#define REPLACE(table, real, own) ((real) = *(table), (own) = (real), (table) = &(own))

void imitate_queue(struct fid_cq *cq);
void imitate_transfers(struct fid_ep *ep);
void forget_transfers(void);
