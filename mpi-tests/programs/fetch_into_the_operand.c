// One variable serves as both operand and result of a fetch-and-op or a compare-and-swap.
// beyond the standard
// ranks: 2
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, sizeof(long), MPI_COMM_WORLD);
    int peer = 1 - rank;
    long value, fifteen = 15;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w.win);
    for (int i = 0; i < 3; i++) {
        value = 5;
        MPI_Fetch_and_op(&value, &value, MPI_LONG, peer, w.at[peer], MPI_SUM, w.win);
        MPI_Win_flush(peer, w.win);
        same("fetched", i, value, 5 * i);
    }
    MPI_Compare_and_swap(&value, &fifteen, &value, MPI_LONG, peer, w.at[peer], w.win);
    MPI_Win_unlock(peer, w.win);
    same("swapped out", 0, value, 15);
    begin_local(w.win);
    same("swapped in", 0, *(long *)w.base, 10);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
