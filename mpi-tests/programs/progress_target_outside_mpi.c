// Lock, put, accumulate, fetch-and-add, get and unlock finish within 0.3 s while the target
// makes no MPI call for 0.6 s.
// beyond the standard
// ranks: 2
// also: osc_ferry_single_copy=0
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        nap_ms(600);
    } else {
        int five = 5, old = -1, last = -1;
        nap_ms(50);
        double t0 = MPI_Wtime();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Put(&five, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, w.win);
        MPI_Win_flush(1, w.win);
        double t1 = MPI_Wtime();
        MPI_Accumulate(&five, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, MPI_SUM, w.win);
        MPI_Fetch_and_op(&five, &old, MPI_INT, 1, w.at[1], MPI_SUM, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Get(&last, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, w.win);
        MPI_Win_unlock(1, w.win);
        double t2 = MPI_Wtime();
        CHECK(t2 - t0 < 0.3, "lock and put took %.2f s, the rest %.2f s", t1 - t0, t2 - t1);
        same("fetched", 0, old, 10);
        same("final", 0, last, 15);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
