// Buffers in ferry's shared memory are registered once, and not for longer than they live. Others are
// copied, up to a length. A first put leaves most of a large window untouched.
// ranks: 3
// needs: verbs
// with: osc_ferry_verbs_register_from=3m
#include "check.h"
#include <sys/mman.h>

enum { BYTES = 256 << 10, LONG = 3 << 20, HUGE = 200 << 20 };
static struct window w;

/* Returns the registrations that three puts and three gets have taken. */
static long use(char *buffer, int bytes)
{
    static int value;
    reset_work_counts();
    for (int round = 0; round < 3 && rank == 0; round++) {
        memset(buffer, ++value, bytes);
        MPI_Put(buffer, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, w.win), MPI_Win_flush(1, w.win);
        memset(buffer, 0, bytes);
        MPI_Get(buffer, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, w.win), MPI_Win_flush(1, w.win);
        CHECK(buffer[0] == value && memcmp(buffer, buffer + 1, bytes - 1) == 0, "wrong bytes");
    }
    return verbs.registrations;
}

static void in_a_window(int flavor)
{
    long regions = verbs.regions;
    struct window other = open_window(flavor, 2 * BYTES, MPI_COMM_WORLD);
    long first = use(other.base, BYTES), later = use((char *)other.base + BYTES, BYTES);
    close_window(&other, MPI_COMM_WORLD);
    if (rank == 0)
        same("first", flavor, first, flavor == ALLOCATE), same("later", flavor, later, 0), same("left", flavor, verbs.regions, regions);
}

static long resident_bytes(char *start)
{
    static unsigned char found[HUGE / 4096];
    long pages = 0;
    mincore(start, HUGE, found);
    for (size_t i = 0; i < sizeof found; i++)
        pages += found[i] & 1;
    return 4096 * pages;
}

static void first_put(void)
{
    char byte = 1;
    w = open_window(ALLOCATE, HUGE, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < 2 && rank == 0; i++)
        MPI_Put(&byte, 1, MPI_BYTE, 1, 0, 1, MPI_BYTE, w.win), MPI_Win_flush(1, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1)
        CHECK(verbs.remote_bytes > 0 && resident_bytes(w.base) <= 4 << 20, "%ld bytes faulted in", resident_bytes(w.base));
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    first_put();
    w = open_window(ALLOCATE, LONG, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    for_each_flavor(FLAVORS, in_a_window);
    if (rank == 0) {
        long regions = verbs.regions;
        /* The later blocks have new pages, most likely at the same address. */
        for (int i = 0; i < 4; i++) {
            char *block = alloc_mem(i < 2 ? BYTES : 40 << 20);
            same("MPI_Alloc_mem", i, use(block, BYTES), 1);
            MPI_Free_mem(block);
            same("left after MPI_Free_mem", i, verbs.regions, regions);
        }
        char *ordinary = malloc(LONG);
        same("copied", 0, use(ordinary, LONG - 1), 0);
        same("registered each time", 0, use(ordinary, LONG), 6);
        same("left after them", 0, verbs.regions, regions);
        free(ordinary);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
