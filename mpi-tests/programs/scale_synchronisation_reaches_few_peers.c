// Fences, lock_all, flush_all and free connect a rank to no more than log2(P) others, in each
// direction, if it accesses nobody.
// ranks: 8
// needs: one host
// needs: tcp
#include "check.h"

enum { LOG_OF_RANKS = 3 };

static void run(int flavor)
{
    struct socket_list sockets;
    int connections = 0;
    struct window w = open_window(flavor, 8, MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    MPI_Win_lock_all(0, w.win);
    MPI_Win_flush_all(w.win);
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
    ferry_sockets(&sockets);
    for (int i = 0; i < sockets.count; i++)
        connections += !sockets.entries[i].listens;
    CHECK(connections <= 2 * LOG_OF_RANKS, "%d connections", connections);
    MPI_Allreduce(MPI_IN_PLACE, &connections, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(connections > 0, "the probe sees no connection at all");
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
