// Post/wait and start/complete accept empty groups, alone or next to a real epoch, and a group
// may be freed while its epoch is open.
// ranks: 3
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    for (int round = 1; round <= 4; round++) {
        int value = 10 * round + rank, flag = 0;
        MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win);
        MPI_Win_complete(w.win);
        MPI_Win_post(MPI_GROUP_EMPTY, 0, w.win);
        if (round % 2)
            MPI_Win_wait(w.win);
        else
            while (!flag)
                MPI_Win_test(w.win, &flag);
        /* An open chain: the first rank has no source and the last no destination. */
        MPI_Group from = only_rank(rank - 1), to = only_rank(rank + 1);
        MPI_Win_post(from, 0, w.win);
        MPI_Win_start(to, 0, w.win);
        if (rank > 0)
            MPI_Group_free(&from);
        if (rank + 1 < size) {
            MPI_Group_free(&to);
            MPI_Put(&value, 1, MPI_INT, rank + 1, w.at[rank + 1], 1, MPI_INT, w.win);
        }
        MPI_Win_complete(w.win);
        MPI_Win_wait(w.win);
        same("value in round", round, *(int *)w.base, rank ? value - 1 : 0);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
