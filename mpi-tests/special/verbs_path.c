// On one host with an imitated device: prints how each rank's queue pair was set up.
#include "check.h"

int main(void)
{
    start();
    struct window w = open_window(ALLOCATE, sizeof(int), MPI_COMM_WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    if (rank == 0)
        MPI_Put(&size, 1, MPI_INT, 1, 0, 1, MPI_INT, w.win);
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("class %ld, level %ld, partition %ld, type of service %ld, vector %ld, %ld by rdma_cm\n", device_count("class"),
           device_count("level"), device_count("partition"), device_count("type of service"), device_count("vector"), device_count("dials"));
    fflush(stdout);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
