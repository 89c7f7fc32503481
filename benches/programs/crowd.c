// Every rank waits for others, which is slow with more ranks than cores unless the waits yield.
//
// usage: crowd FLAVOUR
// Prints nanoseconds per step for a put to the next rank and a fence, for an addition on rank 0
// under its exclusive lock, and for creating and freeing a window.
#include "bench.h"
#include <stddef.h>

static const double BATCH_SECONDS = 0.01;

/* Each rank's window holds these. */
struct words {
    long from_previous, total;
};

static struct window window;
static MPI_Aint next_rank, first_rank;
static long fences, additions;

static void fence(void)
{
    fences++;
    MPI_Put(&fences, 1, MPI_LONG, (rank + 1) % size, next_rank, 1, MPI_LONG, window.win);
    MPI_Win_fence(0, window.win);
}

static void lock(void)
{
    long one = 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, first_rank + offsetof(struct words, total), 1, MPI_LONG, MPI_SUM, window.win);
    MPI_Win_unlock(0, window.win);
    additions++;
}

static void cycle(void)
{
    struct window w = open_window(window.flavour, 4096);
    close_window(&w);
}

int main(int argc, char **argv)
{
    start(MPI_THREAD_SINGLE);
    require(argc == 2, "usage: crowd FLAVOUR");
    window = open_window(flavour_named(argv[1]), sizeof(struct words));
    next_rank = first_byte(&window, (rank + 1) % size), first_rank = first_byte(&window, 0);
    struct words *own = window.base;
    *own = (struct words){0};

    MPI_Win_fence(0, window.win);
    double seconds = time_step(fence, BATCH_SECONDS, MPI_COMM_WORLD);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    require(!largest(own->from_previous != fences), "wrong data after the fences");
    report(1e9 * seconds, "fence");

    seconds = time_step(lock, BATCH_SECONDS, MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
    require(rank != 0 || own->total == size * additions, "wrong data after the locks");
    MPI_Win_unlock(rank, window.win);
    report(1e9 * seconds, "lock");

    report(1e9 * time_step(cycle, BATCH_SECONDS, MPI_COMM_WORLD), "window");
    close_window(&window);
    return MPI_Finalize();
}
