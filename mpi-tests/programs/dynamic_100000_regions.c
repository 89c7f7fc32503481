// 100,000 regions are attached while the peer's epoch is open. One put spans all the adjacent ones.
// A datatype of absolute addresses, from MPI_BOTTOM on both sides, reaches regions with gaps between.
// ranks: 2
// also: osc_ferry_single_copy=0
#include "check.h"

enum { N = 100000 };
static long pool[N], data[N];

static MPI_Datatype every_third(MPI_Aint first)
{
    static MPI_Aint addresses[N / 3];
    MPI_Datatype type;
    for (long i = 0; i < N / 3; i++) /* shuffled, so that it is not one stride */
        addresses[i] = first + i * 7919 % (N / 3) * 3 * sizeof(long);
    MPI_Type_create_hindexed_block(N / 3, 1, addresses, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

int main(void)
{
    MPI_Aint mine, source, at[2];
    MPI_Win win;
    start();
    int peer = 1 - rank;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < N; i++) {
        same("attach", i, MPI_Win_attach(win, pool + i * 7919L % N, sizeof(long)), MPI_SUCCESS);
        data[i] = i + 1;
    }
    MPI_Get_address(pool, &mine);
    MPI_Get_address(data, &source);
    MPI_Allgather(&mine, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
    same("put", 0, MPI_Put(data, N, MPI_LONG, peer, at[peer], N, MPI_LONG, win) | MPI_Win_flush(peer, win), 0);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(verbs.regions < 100, "%ld registrations", (long)verbs.regions);
    for (int i = 0; i < N; i++)
        same("detach", i, i % 3 ? MPI_Win_detach(win, pool + i) : 0, MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Datatype here = every_third(source), there = every_third(at[peer]);
    same("accumulate", 0, MPI_Accumulate(MPI_BOTTOM, 1, here, peer, 0, 1, there, MPI_SUM, win) | MPI_Win_flush(peer, win), 0);
    expect_class("put over gaps", MPI_Put(data + 1, 4, MPI_LONG, peer, at[peer], 4, MPI_LONG, win) | MPI_Win_flush(peer, win), MPI_ERR_RMA_RANGE);
    MPI_Win_unlock_all(win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < N; i++)
        same("element", i, pool[i], (i + 1) * (i % 3 == 0 && i / 3 < N / 3 ? 2 : 1));
    MPI_Type_free(&here);
    MPI_Type_free(&there);
    MPI_Win_free(&win);
    return finish();
}
