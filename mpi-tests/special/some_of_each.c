// Rank 0 makes a few operations of each kind, on a created and an allocated window.
#include "check.h"

static void run(int flavor)
{
    static int data[250000], result[3];
    struct window w = open_window(flavor, sizeof data, MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    if (rank == 0) {
        for (int i = 0; i < 4; i++)
            MPI_Put(data, i ? 2 : 250000, MPI_INT, 1, 0, i ? 2 : 250000, MPI_INT, w.win);
        MPI_Get(result, 1, MPI_INT, 1, 0, 1, MPI_INT, w.win);
        MPI_Fetch_and_op(data, result + 1, MPI_INT, 1, 0, MPI_SUM, w.win);
        MPI_Compare_and_swap(data, data, result + 2, MPI_INT, 1, 0, w.win);
    }
    MPI_Win_fence(0, w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(DYNAMIC, run);
    return finish();
}
