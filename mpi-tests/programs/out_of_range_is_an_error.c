// A get that runs four bytes past the end of the target window gives MPI_ERR_RMA_RANGE, from
// the call or from the unlock, and the last valid word can still be read. (The access is
// erroneous; detection is optional.)
// beyond the standard
// ranks: 2
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, 16 * sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank, got[2] = {0}, class = MPI_SUCCESS;
    MPI_Aint last = w.at[peer] + 15 * sizeof(int);
    begin_local(w.win);
    ((int *)w.base)[15] = 40 + rank;
    end_local(w.win);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win);
    int from_call = MPI_Get(got, 2, MPI_INT, peer, last, 2, MPI_INT, w.win);
    int from_unlock = MPI_Win_unlock(peer, w.win);
    MPI_Error_class(from_call != MPI_SUCCESS ? from_call : from_unlock, &class);
    same("error class", 0, class, MPI_ERR_RMA_RANGE);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_ARE_FATAL);
    got[0] = -1;
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win);
    MPI_Get(got, 1, MPI_INT, peer, last, 1, MPI_INT, w.win);
    MPI_Win_unlock(peer, w.win);
    same("last word", 0, got[0], 40 + peer);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
