// Sixty-four windows are alive and locked at once, keep their data apart, and are freed in an
// order unlike that of their creation.
// ranks: 2
#include "check.h"

enum { N = 64 };

static void run(int flavor)
{
    struct window w[N];
    int value[N], peer = 1 - rank;
    for (int i = 0; i < N; i++)
        w[i] = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    for (int i = 0; i < N; i++) {
        value[i] = 10 * i + rank + 1;
        MPI_Win_lock_all(0, w[i].win);
        MPI_Put(&value[i], 1, MPI_INT, peer, w[i].at[peer], 1, MPI_INT, w[i].win);
    }
    for (int i = N - 1; i >= 0; i--)
        MPI_Win_unlock_all(w[i].win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int k = 0; k < N; k++) {
        int i = k * 27 % N;
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w[i].win);
        same("window", i, *(int *)w[i].base, 10 * i + peer + 1);
        MPI_Win_unlock(rank, w[i].win);
        close_window(&w[i], MPI_COMM_WORLD);
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
