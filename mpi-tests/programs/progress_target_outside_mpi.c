// Lock, put, accumulate, fetch-and-add, get and unlock finish while the target makes no MPI call.
// It stays outside MPI until a later put tells it that they have.
// beyond the standard
// ranks: 2
// also: osc_ferry_single_copy=0
#include "check.h"

enum { PATIENCE_MS = 30000 };

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        volatile int *is_done = (int *)w.base + 1;
        for (int waited_ms = 0; !*is_done && waited_ms < PATIENCE_MS; waited_ms += 10)
            nap_ms(10);
        CHECK(*is_done, "the origin waits for the target to call MPI");
    } else {
        int five = 5, old = -1, last = -1;
        nap_ms(50);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Put(&five, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Accumulate(&five, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, MPI_SUM, w.win);
        MPI_Fetch_and_op(&five, &old, MPI_INT, 1, w.at[1], MPI_SUM, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Get(&last, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, w.win);
        MPI_Win_unlock(1, w.win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Put(&five, 1, MPI_INT, 1, w.at[1] + sizeof(int), 1, MPI_INT, w.win);
        MPI_Win_unlock(1, w.win);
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
