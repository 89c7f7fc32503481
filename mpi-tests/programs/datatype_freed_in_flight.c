// Strided datatypes are freed straight after put, accumulate and get are issued, and other
// types are built in their place before the epoch ends; the data still arrives in the original
// layout.
// ranks: 2
// also: osc_ferry_checks=races
#include "check.h"

enum { N = 3000 };

static MPI_Datatype strided(int stride)
{
    MPI_Datatype type;
    MPI_Type_vector(N, 1, stride, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 3 * N * sizeof(int), MPI_COMM_WORLD);
    int *base = w.base, *data = calloc(2 * N, sizeof(int)), *got = calloc(2 * N, sizeof(int)), peer = 1 - rank;
    MPI_Datatype decoy[6];
    begin_local(w.win);
    for (int i = 0; i < N; i++) {
        base[3 * i + 1] = 7;
        base[3 * i + 2] = -i;
        data[2 * i] = i + 1;
    }
    end_local(w.win);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win);
    for (int op = 0; op < 3; op++) {
        MPI_Datatype here = strided(2), there = strided(3);
        MPI_Aint disp = w.at[peer] + op * sizeof(int);
        if (op == 0)
            MPI_Put(data, 1, here, peer, disp, 1, there, w.win);
        else if (op == 1)
            MPI_Accumulate(data, 1, here, peer, disp, 1, there, MPI_SUM, w.win);
        else
            MPI_Get(got, 1, here, peer, disp, 1, there, w.win);
        MPI_Type_free(&here);
        MPI_Type_free(&there);
        decoy[2 * op] = strided(1);
        decoy[2 * op + 1] = strided(1);
    }
    MPI_Win_unlock(peer, w.win);
    begin_local(w.win);
    for (int i = 0; i < N; i++) {
        same("put", i, base[3 * i], i + 1);
        same("accumulate", i, base[3 * i + 1], i + 8);
        same("get", i, got[2 * i], -i);
        same("gap in get buffer", i, got[2 * i + 1], 0);
    }
    end_local(w.win);
    for (int i = 0; i < 6; i++)
        MPI_Type_free(&decoy[i]);
    free(data);
    free(got);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
