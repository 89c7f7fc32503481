// A flush of the calling rank completes its operations on the other ranks of its host, which a program
// may rely on by mistake.
// ranks: 2
// needs: one host
#include "check.h"

enum { N = 200 };

static void run(int flavor)
{
    struct window w = open_window(flavor, N * sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank;
    for (int i = 0; i < N; i++)
        ((int *)w.base)[i] = N * rank + i + 1;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < N; i++) {
        static volatile int got[N];
        got[i] = 0;
        MPI_Get((int *)&got[i], 1, MPI_INT, peer, w.at[peer] + i * sizeof(int), 1, MPI_INT, w.win);
        (i % 2 ? MPI_Win_flush : MPI_Win_flush_local)(rank, w.win);
        same("entry", i, got[i], N * peer + i + 1);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
