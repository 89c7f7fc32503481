// When the request of a strided get or get-accumulate completes, the data is there without a
// flush; when that of a put or accumulate completes, the origin buffer may be overwritten.
// Target offsets are odd multiples of 4.
// ranks: 2
// also: osc_ferry_checks=races
// also: osc_ferry_alloc_mem=1
#include "check.h"

enum { N = 500 };

static void fill(int *buffer, int first, int step)
{
    for (int i = 0; i < 2 * N; i++)
        buffer[i] = first + step * (i / 2);
}

static void run(int flavor)
{
    static int data[2 * N], got[2 * N], old[2 * N];
    struct window w = open_window(flavor, 4 * N * sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank;
    MPI_Aint disp = w.at[peer] + sizeof(int);
    MPI_Datatype here, there[2];
    MPI_Request request;
    MPI_Type_vector(N, 1, 2, MPI_INT, &here);
    MPI_Type_vector(N, 1, 1, MPI_INT, &there[0]); /* derived, yet without gaps */
    MPI_Type_vector(N, 1, 4, MPI_INT, &there[1]);
    MPI_Type_commit(&here);
    MPI_Win_lock_all(0, w.win);
    for (int k = 0; k < 2; k++) {
        MPI_Type_commit(&there[k]);
        fill(data, 1000 * k, 1);
        MPI_Rput(data, 1, here, peer, disp, 1, there[k], w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        fill(data, 5, 0);
        MPI_Win_flush(peer, w.win);
        MPI_Raccumulate(data, 1, here, peer, disp, 1, there[k], MPI_SUM, w.win, &request);
        for (int flag = 0; !flag;)
            MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        fill(data, 70, 0);
        fill(old, -1, 0);
        MPI_Rget_accumulate(data, 1, here, old, 1, here, peer, disp, 1, there[k], MPI_SUM, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2 * N; i++)
            same("get-accumulate result", i, old[i], i % 2 ? -1 : 1000 * k + i / 2 + 5);
        MPI_Win_flush(peer, w.win);
        fill(got, -1, 0);
        MPI_Rget(got, 1, here, peer, disp, 1, there[k], w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2 * N; i++)
            same("get result", i, got[i], i % 2 ? -1 : 1000 * k + i / 2 + 75);
        MPI_Win_flush(peer, w.win);
        MPI_Type_free(&there[k]);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Type_free(&here);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
