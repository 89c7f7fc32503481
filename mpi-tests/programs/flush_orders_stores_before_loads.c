// Two ranks each set a flag, flush, and read the other's flag. At least one must see the other's,
// which a processor guarantees only if the flush has a fence.
// ranks: 2
// also: osc_ferry_alloc_mem=1
// needs: shm
#include "check.h"

enum { ROUNDS = 200000 };

static void run(int is_atomic)
{
    static int seen[ROUNDS], seen_by_other[ROUNDS];
    struct window w = open_window(ALLOCATE, ROUNDS * sizeof(int), MPI_COMM_WORLD);
    int one = 1, other = 1 - rank;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 100 == 0)
            MPI_Barrier(MPI_COMM_WORLD);
        if (is_atomic)
            MPI_Accumulate(&one, 1, MPI_INT, rank, i * sizeof(int), 1, MPI_INT, MPI_REPLACE, w.win);
        else
            MPI_Put(&one, 1, MPI_INT, rank, i * sizeof(int), 1, MPI_INT, w.win);
        i % 2 ? MPI_Win_flush(rank, w.win) : MPI_Win_flush_all(w.win);
        MPI_Get(&seen[i], 1, MPI_INT, other, i * sizeof(int), 1, MPI_INT, w.win);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Sendrecv(seen, ROUNDS, MPI_INT, other, 0, seen_by_other, ROUNDS, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < ROUNDS; i++)
        CHECK(seen[i] || seen_by_other[i], "neither rank saw the other in round %d", i);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    run(0);
    run(1);
    return finish();
}
