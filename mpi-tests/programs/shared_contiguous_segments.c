// By default the segments of a shared window follow each other without padding, the first is aligned
// as asked, and stores, puts and atomics all meet in them.
// ranks: 4
// needs: one host
#include "check.h"

int main(void)
{
    const MPI_Aint bytes[4] = {0, 5, 0, 70001};
    char *mine, *segment[4], one = 1, old;
    MPI_Aint got;
    MPI_Info info;
    MPI_Win win;
    int unit;
    start();
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "2097152");
    MPI_Win_allocate_shared(bytes[rank], rank + 1, info, MPI_COMM_WORLD, &mine, &win);
    MPI_Info_free(&info);
    for (int r = 0; r < size; r++) {
        MPI_Win_shared_query(win, r, &got, &unit, &segment[r]);
        same("size of rank", r, got, bytes[r]);
        same("unit of rank", r, unit, r + 1);
    }
    same("distance", 0, segment[3] - segment[1], 5);
    CHECK(mine == segment[rank], "the query disagrees with the allocation");
    same("misalignment", 0, rank == 1 ? (uintptr_t)mine % 2097152 : 0, 0);
    if (rank == 2)
        segment[1][4] = segment[3][4] = 10;
    MPI_Win_fence(0, win);
    MPI_Fetch_and_op(&one, &old, MPI_SIGNED_CHAR, 1, 2, MPI_SUM, win);
    MPI_Accumulate(&one, 1, MPI_SIGNED_CHAR, 3, 1, 1, MPI_SIGNED_CHAR, MPI_SUM, win);
    MPI_Win_fence(0, win);
    same("sum", 1, segment[1][4], 14);
    same("sum", 3, segment[3][4], 14);
    MPI_Win_free(&win);
    return finish();
}
