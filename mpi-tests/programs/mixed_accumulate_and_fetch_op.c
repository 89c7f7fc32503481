// Whole-array accumulates and single-element fetch-and-adds, all MPI_SUM, hit the same ints at
// the same time, from the owner too, and no update is lost.
// ranks: 3
// also: osc_ferry_alloc_mem=1
#include "check.h"

enum { N = 512 };

static void run(int flavor)
{
    struct window w = open_window(flavor, N * sizeof(int), MPI_COMM_WORLD);
    int ones[N], added[N] = {0}, old[16];
    for (int i = 0; i < N; i++)
        ones[i] = 1;
    MPI_Win_lock_all(0, w.win);
    double until = MPI_Wtime() + 0.3;
    for (int round = 0; round < 2 || MPI_Wtime() < until; round++) {
        if ((round + rank) % 2) {
            MPI_Accumulate(ones, N, MPI_INT, 0, w.at[0], N, MPI_INT, MPI_SUM, w.win);
            for (int i = 0; i < N; i++)
                added[i]++;
        } else {
            for (int k = 0; k < 16; k++) {
                MPI_Fetch_and_op(ones, &old[k], MPI_INT, 0, w.at[0] + k * 33 * sizeof(int), MPI_SUM, w.win);
                added[k * 33]++;
            }
        }
        MPI_Win_flush(0, w.win);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Allreduce(MPI_IN_PLACE, added, N, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    begin_local(w.win);
    for (int i = 0; rank == 0 && i < N; i++)
        same("element", i, ((int *)w.base)[i], added[i]);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
