// Two readers keep taking overlapping shared locks; a rank that asks for the exclusive lock
// gets it within twenty of their turns. (The standard promises no fairness.)
// beyond the standard
// ranks: 4
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    int flag = 0;
    /* Connecting to the target is no part of the writer's wait. */
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    MPI_Get(&flag, 1, MPI_INT, 0, w.at[0], 1, MPI_INT, w.win);
    MPI_Win_unlock(0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 3) {
        nap_ms(100);
        flag = 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Put(&flag, 1, MPI_INT, 0, w.at[0], 1, MPI_INT, w.win);
        MPI_Win_unlock(0, w.win);
    } else if (rank != 0) {
        for (int turn = 0; !flag && turn < 25; turn++) {
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
            MPI_Get(&flag, 1, MPI_INT, 0, w.at[0], 1, MPI_INT, w.win);
            MPI_Win_flush(0, w.win);
            nap_ms(rank == 1 ? 23 : 37); /* unequal, so that the two rarely let go together */
            MPI_Win_unlock(0, w.win);
        }
        CHECK(flag, "the writer was still waiting after twenty turns");
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
