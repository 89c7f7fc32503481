// Prints the bytes that one more small window of each kind costs a process, as a mean over the ranks.
// They include Open MPI's own object and the window's 8 bytes.
#include "bench.h"

enum { WARM_UP_WINDOWS = 20, WINDOWS = 64 };

static struct window windows[WARM_UP_WINDOWS + FLAVOURS * WINDOWS];
static int live;

/* Shared pages only count once they are touched, so each window is used. */
static void add_window(enum flavour flavour)
{
    struct window w = windows[live++] = open_window(flavour, sizeof(long));
    int next = (rank + 1) % size;
    MPI_Aint target = first_byte(&w, next);
    MPI_Win_fence(0, w.win);
    MPI_Put(&target, 1, MPI_AINT, next, target, 1, MPI_AINT, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
}

/* A process's share of a page changes when another touches it, so all hold still. */
static struct usage settled_usage(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    struct usage used = usage();
    MPI_Barrier(MPI_COMM_WORLD);
    return used;
}

int main(void)
{
    start(MPI_THREAD_SINGLE);
    /* What ferry and Open MPI set up once for a process or a pair is no window's cost. */
    for (int i = 0; i < WARM_UP_WINDOWS; i++)
        add_window(i % FLAVOURS);
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        struct usage before = settled_usage();
        for (int i = 0; i < WINDOWS; i++)
            add_window(flavour);
        struct usage after = settled_usage();
        double grown[] = {after.heap - before.heap, after.shared - before.shared};
        MPI_Allreduce(MPI_IN_PLACE, grown, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        report(grown[0] / size / WINDOWS, "%s/heap", flavour_names[flavour]);
        report(grown[1] / size / WINDOWS, "%s/shared", flavour_names[flavour]);
    }
    while (live > 0)
        close_window(&windows[--live]);
    return MPI_Finalize();
}
