// Windows that are empty on some or all ranks can be created, locked and fenced; empty ranks
// can reach the others; transfers of no elements or to MPI_PROC_NULL do nothing.
// ranks: 3
#include "check.h"

static void run(int flavor)
{
    for (int owner = -1; owner < size; owner++) { /* -1: nobody has memory */
        MPI_Aint bytes = rank == owner ? sizeof(int) : 0;
        int *base = NULL, value = rank + 1, untouched = 77;
        MPI_Win win;
        if (flavor == ALLOCATE) {
            MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        } else {
            if (bytes)
                MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base);
            MPI_Win_create(base, bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        }
        begin_local(win);
        if (bytes)
            *base = 100;
        end_local(win);
        MPI_Win_lock_all(0, win);
        for (int t = 0; t < size; t++) {
            MPI_Put(&value, 0, MPI_INT, t, 0, 0, MPI_INT, win);
            MPI_Get(&untouched, 0, MPI_INT, t, 0, 0, MPI_INT, win);
            MPI_Accumulate(&value, 0, MPI_INT, t, 0, 0, MPI_INT, MPI_SUM, win);
            MPI_Win_flush(t, win);
        }
        MPI_Get(&untouched, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
        MPI_Win_unlock_all(win);
        same("unused get buffer, owner", owner, untouched, 77);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_fence(0, win);
        MPI_Accumulate(&value, 1, MPI_INT, owner < 0 ? MPI_PROC_NULL : owner, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        if (bytes)
            same("sum at owner", owner, *base, 106);
        MPI_Win_free(&win);
        if (flavor == CREATE && bytes)
            MPI_Free_mem(base);
    }
}

int main(void)
{
    start();
    for_each_flavor(DYNAMIC, run);
    return finish();
}
