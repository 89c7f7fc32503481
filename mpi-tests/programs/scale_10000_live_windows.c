// 10,000 windows of all kinds are alive with 1,024 descriptors allowed, and keep their data apart.
// ranks: 2
#include "check.h"
#include <sys/resource.h>

enum { N = 10000, USED_EVERY = 7 };
static struct window w[N];

int main(void)
{
    same("setrlimit", 0, setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}), 0);
    start();
    int peer = 1 - rank;
    for (int i = 0; i < N; i++)
        w[i] = open_window(i % FLAVORS, sizeof(int), MPI_COMM_WORLD);
    for (int i = 0; i < N; i += USED_EVERY) {
        int value = 2 * i + rank + 1;
        MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w[i].win);
        MPI_Put(&value, 1, MPI_INT, peer, w[i].at[peer], 1, MPI_INT, w[i].win);
        MPI_Win_unlock(peer, w[i].win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < N; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w[i].win);
        same("window", i, *(int *)w[i].base, i % USED_EVERY ? 0 : 2 * i + peer + 1);
        MPI_Win_unlock(rank, w[i].win);
        close_window(&w[i], MPI_COMM_WORLD);
    }
    return finish();
}
