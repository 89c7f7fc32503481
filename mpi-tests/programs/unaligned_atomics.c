// Accumulate, fetch-and-add and compare-and-swap on 8-byte integers at addresses that are not
// multiples of 8, one of them across a cache line, give the right values. (The standard is
// silent on misaligned elements.)
// beyond the standard
// ranks: 2
#include "check.h"

enum { ROUNDS = 20 };

static void run(int flavor)
{
    struct window w = open_window(flavor, 256, MPI_COMM_WORLD);
    MPI_Aint line = -(uintptr_t)w.base % 64, offset[3] = {1, 20, 61};
    MPI_Bcast(&line, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    for (int k = 0; k < 3; k++) {
        MPI_Aint disp = w.at[0] + line + offset[k];
        int64_t step = 0x0001000100010001, sum = 4 * ROUNDS * step, old[ROUNDS], seen = 0, fresh = -3;
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < ROUNDS; i++) {
            MPI_Accumulate(&step, 1, MPI_INT64_T, 0, disp, 1, MPI_INT64_T, MPI_SUM, w.win);
            MPI_Fetch_and_op(&step, &old[i], MPI_INT64_T, 0, disp, MPI_SUM, w.win);
        }
        MPI_Win_flush_all(w.win);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1)
            MPI_Compare_and_swap(&fresh, &sum, &seen, MPI_INT64_T, 0, disp, w.win);
        MPI_Win_unlock_all(w.win);
        begin_local(w.win);
        if (rank == 0)
            memcpy(&seen, (char *)w.base + line + offset[k], sizeof seen);
        same(rank ? "sum at offset" : "swapped in at offset", offset[k], seen, rank ? sum : fresh);
        end_local(w.win);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
