// All ranks advance one 64-bit word with compare-and-swap loops, in steps that change both
// halves; the word ends up counting exactly the successful swaps.
// ranks: 3
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, 2 * sizeof(int64_t), MPI_COMM_WORLD);
    const int64_t step = (1L << 32) + 1;
    int64_t guess = 0, successes = 0;
    MPI_Win_lock_all(0, w.win);
    double until = MPI_Wtime() + 0.2;
    while (successes < 2 || MPI_Wtime() < until) {
        int64_t next = guess + step, old = -1;
        MPI_Compare_and_swap(&next, &guess, &old, MPI_INT64_T, 0, w.at[0], w.win);
        MPI_Win_flush(0, w.win);
        CHECK(old % step == 0 && old >= guess, "read %lld after %lld", (long long)old, (long long)guess);
        if (failures)
            break;
        successes += old == guess;
        guess = old == guess ? next : old;
    }
    MPI_Win_unlock_all(w.win);
    MPI_Allreduce(MPI_IN_PLACE, &successes, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    begin_local(w.win);
    if (rank == 0)
        same("word", 0, *(int64_t *)w.base, successes * step);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
