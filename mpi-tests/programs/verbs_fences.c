// A put behind a get is fenced on hardware. On Soft-RoCE, where a fence stops the queue for good
// once a packet is resent, it waits for the get instead.
// ranks: 2
// needs: verbs
// also: -- hardware
#include "check.h"

/* A get that the helper thread completes first needs no fence, so there are several rounds. */
static void count_fences(MPI_Win win, int waits)
{
    long value = 7, fences = 0;
    MPI_Put(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win), MPI_Win_flush(1, win);
    for (int round = 0; round < 20; round++) {
        long got = 0;
        reset_work_counts();
        MPI_Get(&got, 1, MPI_LONG, 1, 0, 1, MPI_LONG, win);
        for (int i = 0; i < 3; i++)
            MPI_Put(&value, 1, MPI_LONG, 1, sizeof(long), 1, MPI_LONG, win);
        if (waits)
            same("fetched before the puts", round, got, value);
        MPI_Win_flush(1, win);
        same("fetched", round, got, value);
        CHECK(verbs.fences <= 1, "%ld fences behind one get", verbs.fences);
        fences += verbs.fences;
    }
    same("any fence", 0, fences > 0, !waits);
}

int main(int argc, char **argv)
{
    poses_as_hardware = argc > 1 && !strcmp(argv[1], "hardware");
    start();
    struct window w = open_window(CREATE, 2 * sizeof(long), MPI_COMM_WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    if (rank == 0)
        count_fences(w.win, is_soft_roce && !poses_as_hardware);
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
