// Calls made outside the epoch they need give MPI_ERR_RMA_SYNC, a lock on a rank that does not
// exist gives MPI_ERR_RANK, and the window works afterwards. (The calls are erroneous;
// detection is optional.)
// beyond the standard
// ranks: 2
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank, value = 7;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    expect_class("put outside an epoch", MPI_Put(&value, 1, MPI_INT, peer, w.at[peer], 1, MPI_INT, w.win), MPI_ERR_RMA_SYNC);
    expect_class("flush without lock", MPI_Win_flush(peer, w.win), MPI_ERR_RMA_SYNC);
    expect_class("unlock without lock", MPI_Win_unlock(peer, w.win), MPI_ERR_RMA_SYNC);
    expect_class("complete without start", MPI_Win_complete(w.win), MPI_ERR_RMA_SYNC);
    expect_class("wait without post", MPI_Win_wait(w.win), MPI_ERR_RMA_SYNC);
    expect_class("lock on rank -17", MPI_Win_lock(MPI_LOCK_SHARED, -17, 0, w.win), MPI_ERR_RANK);
    expect_class("lock on rank 2", MPI_Win_lock(MPI_LOCK_SHARED, size, 0, w.win), MPI_ERR_RANK);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(MPI_COMM_WORLD);
    value = 8;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w.win);
    MPI_Put(&value, 1, MPI_INT, peer, w.at[peer], 1, MPI_INT, w.win);
    MPI_Win_unlock(peer, w.win);
    begin_local(w.win);
    same("value", 0, *(int *)w.base, 8);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
