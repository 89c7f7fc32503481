// A passive-target epoch completes while the target, which has never used the window itself,
// waits in MPI_Recv, MPI_Barrier or MPI_Win_free.
// ranks: 2
#include "check.h"

enum { N = 50000 };

static void run(int flavor)
{
    static int data[N], old[N];
    for (int how = 0; how < 3; how++) {
        struct window w = open_window(flavor, sizeof data, MPI_COMM_WORLD);
        if (how == 2 && flavor == DYNAMIC) { /* detaching first would take the memory away */
            close_window(&w, MPI_COMM_WORLD);
            break;
        }
        if (rank == 0) {
            nap_ms(30);
            for (int i = 0; i < N; i++)
                data[i] = i + how;
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
            MPI_Put(data, N, MPI_INT, 1, w.at[1], N, MPI_INT, w.win);
            MPI_Win_unlock(1, w.win);
            MPI_Win_lock_all(0, w.win);
            MPI_Get_accumulate(data, N, MPI_INT, old, N, MPI_INT, 1, w.at[1], N, MPI_INT, MPI_SUM, w.win);
            MPI_Win_unlock_all(w.win);
            for (int i = 0; i < N; i++)
                same("element", i, old[i], i + how);
        }
        if (how == 0 && rank == 0)
            MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
        if (how == 0 && rank == 1)
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (how < 2) {
            close_window(&w, MPI_COMM_WORLD); /* begins with a barrier */
        } else {
            MPI_Win_free(&w.win);
            if (flavor == CREATE)
                MPI_Free_mem(w.base);
        }
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
