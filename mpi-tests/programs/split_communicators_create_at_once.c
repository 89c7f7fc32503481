// The two halves of a split communicator (with reversed rank order) create windows at the same
// moment, again and again, and never see each other's data.
// ranks: 4
#include "check.h"

static void run(int flavor)
{
    MPI_Comm half;
    int me;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &me);
    double until = MPI_Wtime() + 0.4;
    for (int round = 0, go = 1; round < 60 && go; round++) {
        struct window w = open_window(flavor, 4096, half);
        int value = 10 * round + rank + 1;
        MPI_Win_fence(0, w.win);
        MPI_Put(&value, 1, MPI_INT, 1 - me, w.at[1 - me], 1, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        MPI_Barrier(MPI_COMM_WORLD);
        same("value in round", round, *(int *)w.base, 10 * round + (rank ^ 2) + 1);
        close_window(&w, half);
        go = MPI_Wtime() < until;
        MPI_Allreduce(MPI_IN_PLACE, &go, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    MPI_Comm_free(&half);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
