// Each rank makes every kind of operation on another, in a window whose ranks are not the world's.
#include "check.h"

int main(void)
{
    long data[8] = {0}, result[8], *base;
    MPI_Request requests[4];
    MPI_Comm reversed;
    MPI_Win win;
    start();
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    PMPI_Win_allocate(sizeof data, 8, MPI_INFO_NULL, reversed, &base, &win);
    if (rank == 0)
        printf("%s\n", hint_of(win, "ferry_transports"));
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < 2; i++) {
        MPI_Put(data, 1, MPI_LONG, rank, 0, 1, MPI_LONG, win);
        MPI_Get(result, 2, MPI_LONG, rank, 0, 2, MPI_LONG, win);
        MPI_Accumulate(data, 3, MPI_LONG, rank, 0, 3, MPI_LONG, MPI_SUM, win);
        MPI_Get_accumulate(data, 4, MPI_LONG, result, 4, MPI_LONG, rank, 0, 4, MPI_LONG, MPI_SUM, win);
        MPI_Fetch_and_op(data, result, MPI_LONG, rank, 0, MPI_SUM, win);
        MPI_Compare_and_swap(data, data, result, MPI_LONG, rank, 0, win);
        MPI_Rput(data, 5, MPI_LONG, rank, 0, 5, MPI_LONG, win, requests);
        MPI_Rget(result, 6, MPI_LONG, rank, 0, 6, MPI_LONG, win, requests + 1);
        MPI_Raccumulate(data, 7, MPI_LONG, rank, 0, 7, MPI_LONG, MPI_SUM, win, requests + 2);
        MPI_Rget_accumulate(data, 8, MPI_LONG, result, 8, MPI_LONG, rank, 0, 8, MPI_LONG, MPI_SUM, win, requests + 3);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Comm_free(&reversed);
    return finish();
}
