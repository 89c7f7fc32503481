// Large, single-element and strided accumulate calls from one origin to overlapping words take
// effect in program order with no flush between them, towards a peer and towards itself, under
// shared and exclusive locks.
// ranks: 2
// also: osc_ferry_checks=races
// also: osc_ferry_alloc_mem=1
#include "check.h"

enum { N = 20000 };

static void run(int flavor)
{
    static long large[N], whole[N];
    struct window w = open_window(flavor, sizeof large, MPI_COMM_WORLD);
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, N - 1, MPI_LONG, &ends);
    MPI_Type_commit(&ends);
    for (int round = 0; round < 8; round++) {
        int target = round % 2 ? rank : 1 - rank;
        long a = 10 * round + 1, b = a + 1, c[2] = {a + 2, a + 3}, d = a + 4, saw_a = -1, saw_c = -1;
        MPI_Aint first = w.at[target], last = first + (N - 1) * sizeof(long);
        for (int i = 0; i < N; i++)
            large[i] = a;
        MPI_Win_lock(round & 2 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, w.win);
        MPI_Accumulate(large, N, MPI_LONG, target, first, N, MPI_LONG, MPI_REPLACE, w.win);
        MPI_Fetch_and_op(&b, &saw_a, MPI_LONG, target, last, MPI_REPLACE, w.win);
        MPI_Accumulate(c, 2, MPI_LONG, target, first, 1, ends, MPI_REPLACE, w.win);
        MPI_Fetch_and_op(&b, &saw_c, MPI_LONG, target, last, MPI_NO_OP, w.win);
        MPI_Get_accumulate(large, N, MPI_LONG, whole, N, MPI_LONG, target, first, N, MPI_LONG, MPI_NO_OP, w.win);
        MPI_Accumulate(&d, 1, MPI_LONG, target, last, 1, MPI_LONG, MPI_REPLACE, w.win);
        MPI_Win_unlock(target, w.win);
        same("small after large, round", round, saw_a, a);
        same("read after strided, round", round, saw_c, c[1]);
        for (int i = 0; i < N; i++)
            same("large read before small write", i, whole[i], i == 0 ? c[0] : i == N - 1 ? c[1] : a);
        begin_local(w.win);
        same("final word, round", round, ((long *)w.base)[N - 1], d);
        end_local(w.win);
    }
    MPI_Type_free(&ends);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
