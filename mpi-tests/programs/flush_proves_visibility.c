// A message that leaves after a flush, an unlock or a fence never overtakes the puts before it, and
// operations on one place keep their order whichever way each travels. It needs a slow link to bite.
// ranks: 2
#include "check.h"

enum { ROUNDS = 24, N = 1 << 15 };

static void run(int flavor)
{
    static long data[N];
    struct window w = open_window(flavor, sizeof data, MPI_COMM_WORLD);
    for (long round = 1; round <= ROUNDS; round++) {
        int count = (int[]){1, 500, N}[round % 3], how = round % 4;
        long before = -1, after = -1;
        for (int i = 0; i < count; i++)
            data[i] = round;
        how == 3 ? MPI_Win_fence(0, w.win) : MPI_Win_lock_all(how == 2 ? MPI_MODE_NOCHECK : 0, w.win);
        if (rank == 0) {
            MPI_Get(&before, 1, MPI_LONG, 1, w.at[1], 1, MPI_LONG, w.win);
            if (round > ROUNDS / 2)
                MPI_Accumulate(&(long){99}, 1, MPI_LONG, 1, w.at[1], 1, MPI_LONG, MPI_SUM, w.win);
            MPI_Put(data, count, MPI_LONG, 1, w.at[1], count, MPI_LONG, w.win);
        }
        how == 0 ? MPI_Win_flush(1, w.win) : how == 1 ? MPI_Win_flush_all(w.win)
        : how == 2 ? MPI_Win_unlock_all(w.win) : MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_sync(w.win);
        after = ((volatile long *)w.base)[count - 1];
        same("the last value", round, rank ? after : before, rank ? round : round - 1);
        if (how < 2)
            MPI_Win_unlock_all(w.win);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
