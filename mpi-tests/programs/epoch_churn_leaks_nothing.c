// Up to 3000 post/start/complete/wait epochs on one window, each with a fresh derived
// datatype, grow the heap by under 32 bytes per epoch (plus 64 KiB of slack). Needs glibc
// 2.33.
// beyond the standard
// ranks: 2
#include "check.h"
#include <malloc.h>

static long heap(void)
{
    struct mallinfo2 m = mallinfo2();
    return m.uordblks + m.hblkhd;
}

static int epochs(struct window *w, MPI_Group other, int most, double seconds)
{
    double until = MPI_Wtime() + seconds;
    int done = 0, peer = 1 - rank;
    for (int go = 1; go && done < most; done++) {
        int data[8];
        MPI_Datatype column;
        for (int i = 0; i < 8; i++)
            data[i] = done + i;
        MPI_Type_vector(8, 1, 4, MPI_INT, &column);
        MPI_Type_commit(&column);
        MPI_Win_post(other, 0, w->win);
        MPI_Win_start(other, 0, w->win);
        MPI_Put(data, 8, MPI_INT, peer, w->at[peer], 1, column, w->win);
        MPI_Accumulate(data, 8, MPI_INT, peer, w->at[peer] + sizeof(int), 1, column, MPI_MAX, w->win);
        MPI_Win_complete(w->win);
        MPI_Win_wait(w->win);
        MPI_Type_free(&column);
        same("last element in epoch", done, ((int *)w->base)[28], done + 7);
        go = MPI_Wtime() < until;
        MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    return done;
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 32 * sizeof(int), MPI_COMM_WORLD);
    MPI_Group all, other;
    MPI_Win_get_group(w.win, &all);
    MPI_Group_excl(all, 1, &rank, &other);
    epochs(&w, other, 200, 0.2);
    long before = heap();
    int n = epochs(&w, other, 3000, 0.4);
    long growth = heap() - before;
    CHECK(growth <= 65536 + 32L * n, "%ld more heap bytes after %d epochs", growth, n);
    MPI_Group_free(&other);
    MPI_Group_free(&all);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
