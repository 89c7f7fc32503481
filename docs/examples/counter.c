// Every rank draws a ticket from a counter on rank 0, without rank 0's help.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int rank, found, counter = 0, one = 1, ticket;
    char transports[32];
    MPI_Info info;
    MPI_Win win;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(&counter, sizeof counter, sizeof counter, MPI_INFO_NULL, MPI_COMM_WORLD, &win);

    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 0, MPI_SUM, win);
    MPI_Win_unlock(0, win);

    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "ferry_transports", sizeof transports - 1, transports, &found);
    printf("rank %d drew ticket %d (ferry: %s)\n", rank, ticket, found ? transports : "not in use");

    MPI_Info_free(&info);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
