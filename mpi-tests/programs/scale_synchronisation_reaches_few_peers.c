// Fences, lock_all, flush_all and free connect a rank that accesses nobody only to its partners in
// the barrier: the log2(P) that it signals, and those that it awaits, if they are slow.
// ranks: 8
// needs: one host
// needs: tcp
#include "check.h"

enum { PARTNERS = 5 }; /* at distances of 1, 2 and 4, either way */

static void run(int flavor)
{
    struct window w = open_window(flavor, 8, MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    MPI_Win_lock_all(0, w.win);
    MPI_Win_flush_all(w.win);
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
    int connections = ferry_connections();
    CHECK(connections <= 2 * PARTNERS, "%d connections", connections);
    MPI_Allreduce(MPI_IN_PLACE, &connections, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(connections > 0, "the probe sees no connection at all");
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
