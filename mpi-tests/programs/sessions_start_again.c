// A program without MPI_COMM_WORLD uses windows, finalizes its session with one still alive, and
// does it all again. Between hosts Open MPI itself cannot: its btl/tcp fails in a second session,
// with or without windows. The loopback rig restarts ferry's network instead.
// ranks: 2
// needs: sessions
// needs: one host
#include "sessions.h"

static void run_session(int round)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session);
    for (int flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, 8, comm);
        int value = 10 * round + rank + 1, old;
        MPI_Request request;
        MPI_Win_lock_all(0, w.win);
        MPI_Rget_accumulate(&value, 1, MPI_INT, &old, 1, MPI_INT, 1 - rank, w.at[1 - rank], 1, MPI_INT, MPI_SUM, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Win_unlock_all(w.win);
        MPI_Win_fence(0, w.win);
        same("value in round", round, *(int *)w.base, 10 * round + 2 - rank);
        if (flavor != CREATE)
            close_window(&w, comm);
    }
    close_session(&session, &comm);
    same("threads after round", round, ferry_threads(), 0);
    same("segments after round", round, ferry_segments(), 0);
}

int main(void)
{
    for (int round = 0; round < 3; round++)
        run_session(round);
    if (rank == 0 && !failures)
        printf("ok\n");
    return failures != 0;
}
