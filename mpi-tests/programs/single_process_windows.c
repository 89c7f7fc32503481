// A job of one process can create windows on MPI_COMM_WORLD and MPI_COMM_SELF and access
// itself under fence and lock_all.
// ranks: 1
#include "check.h"

static void run(int flavor)
{
    MPI_Comm comms[2] = {MPI_COMM_WORLD, MPI_COMM_SELF};
    for (int c = 0; c < 2; c++) {
        struct window w = open_window(flavor, sizeof(long), comms[c]);
        long five = 5, ten = 10, old = -1, last = -1;
        MPI_Win_fence(0, w.win);
        MPI_Put(&five, 1, MPI_LONG, 0, w.at[0], 1, MPI_LONG, w.win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
        MPI_Accumulate(&five, 1, MPI_LONG, 0, w.at[0], 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_flush_all(w.win);
        MPI_Compare_and_swap(&five, &ten, &old, MPI_LONG, 0, w.at[0], w.win);
        MPI_Win_flush(0, w.win);
        MPI_Get(&last, 1, MPI_LONG, 0, w.at[0], 1, MPI_LONG, w.win);
        MPI_Win_unlock_all(w.win);
        same("swapped out, communicator", c, old, 10);
        same("final value, communicator", c, last, 5);
        close_window(&w, comms[c]);
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
