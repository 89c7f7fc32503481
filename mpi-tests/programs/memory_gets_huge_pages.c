// Shared blocks and windows get huge pages if malloc's memory does, in their owner and in a peer. That
// places no page which the program has not touched.
// ranks: 2
// needs: shm
// needs: huge pages
#include "check.h"
#include <sys/mman.h>

enum { BYTES = 64 << 20, PAGE = 4096, HUGE = 2 << 20 };

static long resident(char *start, long bytes)
{
    static unsigned char found[BYTES / PAGE];
    long count = 0;
    mincore(start, bytes, found);
    for (long i = 0; i < bytes / PAGE; i++)
        count += found[i] & 1;
    return count;
}

static void check(const char *name, char *own, MPI_Win win)
{
    long before = memory_figure("ShmemPmdMapped"), least = BYTES / 2 - 2 * HUGE, sum = 0;
    MPI_Aint bytes;
    char *theirs;
    stage = name;
    madvise(own, BYTES, MADV_HUGEPAGE);
    memset(own, 1, BYTES / 2);
    own[BYTES - 2 * HUGE] = 1;
    for (int tries = 0; tries < 400 && memory_figure("ShmemPmdMapped") < before + least; tries++)
        nap_ms(25);
    CHECK(memory_figure("ShmemPmdMapped") >= before + least, "%ld bytes are huge", memory_figure("ShmemPmdMapped") - before);
    same("pages in the untouched half", 0, resident(own + BYTES / 2, BYTES / 2), 1);
    MPI_Win_fence(0, win);
    MPI_Win_shared_query(win, 1 - rank, &bytes, &(int){0}, &theirs);
    for (long at = 0; at < BYTES / 2; at += PAGE)
        sum += theirs[at];
    same("the peer's pages", 0, sum, BYTES / 2 / PAGE);
    CHECK(memory_figure("ShmemPmdMapped") >= before + 2 * least, "the peer's pages are small here");
    MPI_Win_free(&win);
}

int main(void)
{
    MPI_Win win;
    char *base;
    start();
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    check("allocate", base, win);
    MPI_Win_create(base = alloc_mem(BYTES), BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    check("MPI_Alloc_mem", base, win);
    MPI_Free_mem(base);
    return finish();
}
