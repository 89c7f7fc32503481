// Rank 0 polls a flag in its own window, by atomic read or by MPI_Win_sync and a load; rank 1
// sets it only after an update through a second window has completed at rank 0. The flag must
// show. (The standard does not say which local calls drive progress.)
// beyond the standard
// ranks: 2
// also: osc_ferry_checks=races
#include "check.h"
#include <sched.h>

static void run(int flavor)
{
    for (int by_sync = 0; by_sync < 2; by_sync++) {
        struct window flags = open_window(ALLOCATE, 4 * sizeof(int), MPI_COMM_WORLD);
        struct window data = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
        int one = 1, seen = 0;
        MPI_Win_lock_all(0, flags.win);
        MPI_Win_lock_all(0, data.win);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) {
            nap_ms(20);
            MPI_Fetch_and_op(&one, &seen, MPI_INT, 0, data.at[0], MPI_SUM, data.win);
            MPI_Win_flush(0, data.win);
            MPI_Accumulate(&one, 1, MPI_INT, 0, flags.at[0], 1, MPI_INT, MPI_SUM, flags.win);
            MPI_Win_flush(0, flags.win);
        } else {
            for (double until = MPI_Wtime() + 20; !seen && MPI_Wtime() < until; sched_yield()) {
                if (by_sync) {
                    MPI_Win_sync(flags.win);
                    seen = *(volatile int *)flags.base;
                } else {
                    MPI_Fetch_and_op(&one, &seen, MPI_INT, 0, flags.at[0], MPI_NO_OP, flags.win);
                    MPI_Win_flush_local(0, flags.win);
                }
            }
            CHECK(seen, "no flag while polling by %s", by_sync ? "MPI_Win_sync" : "atomic read");
        }
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_unlock_all(data.win);
        MPI_Win_unlock_all(flags.win);
        close_window(&data, MPI_COMM_WORLD);
        close_window(&flags, MPI_COMM_WORLD);
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
